#pragma once

#include "tcc/Driver/Compile.h"
#include "tcc/Target/Target.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Support/Timing.h"
#include "llvm/Support/ThreadPool.h"

namespace tcc {

/// What one compile owns: its context, threads, diagnostics and clocks.
class Session : public StageRunner {
public:
  Session(const CompileOptions &options, std::ostream &messages);

  mlir::MLIRContext &context() { return mlirContext; }

  void stage(llvm::StringRef name, llvm::function_ref<void()> work) override;
  /// Throws AlreadyReported if a pass fails.
  void runPasses(mlir::ModuleOp module, llvm::function_ref<void(mlir::PassManager &)> populate,
                 llvm::StringRef name) override;
  /// After a failure that came as a diagnostic.
  [[noreturn]] void giveUp() const;

  /// What a message starts with if it has no source line.
  std::string subject;

private:
  void report(const mlir::Diagnostic &diagnostic);
  void finishStage(llvm::StringRef name);

  const CompileOptions &options;
  std::ostream &messages;
  /// What a verifier first found wrong with IR that tcc made.
  std::string brokenInvariant;
  std::set<std::string> warnings;
  llvm::DefaultThreadPool threads;
  mlir::MLIRContext mlirContext;
  mlir::DefaultTimingManager timing;
  mlir::TimingScope total;
  std::chrono::steady_clock::time_point stageStart = std::chrono::steady_clock::now();
};

} // namespace tcc
