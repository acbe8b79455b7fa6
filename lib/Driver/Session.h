#pragma once

#include "tcc/Driver/Compile.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Support/Timing.h"
#include "llvm/Support/ThreadPool.h"

namespace tcc {

/// What one compile owns: its context, threads, diagnostics and clocks.
class Session {
public:
  Session(const CompileOptions &options, std::ostream &messages);

  mlir::MLIRContext &context() { return mlirContext; }

  /// Runs and times work that is not a pass.
  void stage(llvm::StringRef name, llvm::function_ref<void()> work);
  /// Runs the passes that `populate` adds, and throws AlreadyReported if one fails. They are timed
  /// together if they have a name, and otherwise each under its own.
  void runPasses(mlir::ModuleOp module, llvm::function_ref<void(mlir::PassManager &)> populate,
                 llvm::StringRef name = "");
  /// After a failure that came as a diagnostic.
  [[noreturn]] void giveUp() const;

private:
  void report(const mlir::Diagnostic &diagnostic);
  void finishStage(llvm::StringRef name);

  const CompileOptions &options;
  std::ostream &messages;
  /// What a verifier first found wrong with IR that tcc made.
  std::string brokenInvariant;
  llvm::DefaultThreadPool threads;
  mlir::MLIRContext mlirContext;
  mlir::DefaultTimingManager timing;
  mlir::TimingScope total;
  std::chrono::steady_clock::time_point stageStart = std::chrono::steady_clock::now();
};

} // namespace tcc
