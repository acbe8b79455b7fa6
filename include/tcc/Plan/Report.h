// What a step writes its part of the report with. Sizes are reported at their hints.
#pragma once

#include "plan/Plan.h"

#include "llvm/Support/JSON.h"

namespace tcc::plan {

/// Whether a step has work, as 0 or 1: the runtime skips one that has none.
inline int64_t runs(const Expr &work) { return work.hint() > 0 ? 1 : 0; }

/// The sums over all steps.
struct Totals {
  Expr launches, libraryCalls, copies, kernelBytes, libraryBytes, copyBytes, matmulFlops;
  Expr float8Matmuls, collectives, collectiveBytes, bytesToDevice, bytesToHost;

  void addCalls(int64_t calls, const Expr &bytes, const Expr &flops) {
    libraryCalls = libraryCalls + calls;
    libraryBytes = libraryBytes + bytes;
    matmulFlops = matmulFlops + flops;
  }
};

class ReportStream : public llvm::json::OStream {
public:
  using OStream::OStream;

  /// For a name from the model, which may hold any bytes.
  static llvm::json::Value text(llvm::StringRef bytes) {
    return llvm::json::isUTF8(bytes) ? bytes.str() : llvm::json::fixUTF8(bytes);
  }

  void number(llvm::StringRef key, const Expr &value) { attribute(key, value.hint()); }

  /// On one line, since these are short and many.
  void numbers(llvm::StringRef key, ShapeRef values) {
    attributeBegin(key);
    rawValue(toString(llvm::map_to_vector(values, [](const Expr &e) -> Expr { return e.hint(); })));
    attributeEnd();
  }

  void dtype(llvm::StringRef key, mlir::Value tensor) {
    attribute(key, llvm::StringRef(nameOf(prim::typeOf(tensor).getDtype())));
  }
};

} // namespace tcc::plan
