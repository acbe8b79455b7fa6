#pragma once

#include "tcc/Support/Error.h"

#include "mlir/IR/Threading.h"

#include <exception>

namespace tcc {

/// Runs task(0) to task(count - 1) on the context's threads. An exception must not cross LLVM's
/// frames, so it is carried over them; if several tasks throw, the first of them wins.
inline void runTasks(mlir::MLIRContext &context, size_t count,
                     llvm::function_ref<void(size_t)> task) {
  std::vector<std::exception_ptr> failures(count);
  mlir::parallelFor(&context, 0, count, [&](size_t index) {
    try {
      task(index);
    } catch (...) {
      failures[index] = std::current_exception();
    }
  });
  for (const std::exception_ptr &failure : failures)
    if (failure)
      std::rethrow_exception(failure);
}

} // namespace tcc
