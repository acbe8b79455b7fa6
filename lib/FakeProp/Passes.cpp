#include "tcc/FakeProp/Passes.h"

#include "Interpreter.h"
#include "Verify.h"
#include "aten/Aten.h"
#include "prim/Port.h"
#include "tcc/Train/TracedUpdate.h"

using namespace mlir;

namespace tcc {
#define GEN_PASS_DEF_FAKEPROPPASS
#define GEN_PASS_DEF_FUNCTIONALIZEPASS
#define GEN_PASS_DEF_VERIFYFUNCTIONALPASS
#include "tcc/FakeProp/Passes.h.inc"
} // namespace tcc

namespace tcc::fakeprop {

static prim::Entries forwardsOf(ModuleOp module) {
  prim::Entries entries = prim::entriesOfKind(module, prim::EntryKind::Forward);
  require(
      !entries.empty() &&
          llvm::all_of(entries, [](func::FuncOp entry) { return entry.getBody().hasOneBlock(); }),
      "expected a public function, and one block in each");
  return entries;
}

static bool isAten(func::FuncOp function) {
  return llvm::any_of(function.getArgumentTypes(), llvm::IsaPred<aten::TensorType>) ||
         llvm::any_of(function.front(), [](Operation &op) {
           return isa_and_nonnull<aten::AtenDialect>(op.getDialect());
         });
}

/// A fault in one update of an optimizer is likely in all, so this stops at the first.
static LogicalResult forEachTracedUpdate(ModuleOp module,
                                         function_ref<LogicalResult(func::FuncOp)> visit) {
  return success(llvm::all_of(train::tracedUpdatesOf(module), [&](func::FuncOp update) {
    require(update.getBody().hasOneBlock(), "expected one block in each traced update");
    return !isAten(update) || succeeded(visit(update));
  }));
}

static LogicalResult functionalize(func::FuncOp program) {
  OwningOpRef<func::FuncOp> function = interpret(program);
  if (!function)
    return failure();
  OpBuilder(program).insert(function.release());
  program.erase();
  return success();
}

struct FakeProp : impl::FakePropPassBase<FakeProp> {
  void run(ModuleOp module) override {
    prim::forEachEntry(forwardsOf(module), [&](func::FuncOp program) {
      if (isAten(program) && !interpret(program))
        signalPassFailure();
    });
    auto check = [](func::FuncOp update) { return success(static_cast<bool>(interpret(update))); };
    if (failed(forEachTracedUpdate(module, check)))
      signalPassFailure();
    markAllAnalysesPreserved();
  }
};

/// A program that is functional already stays as it is.
struct Functionalize : impl::FunctionalizePassBase<Functionalize> {
  void run(ModuleOp module) override {
    bool isWhole = true;
    prim::forEachEntry(forwardsOf(module), [&](func::FuncOp program) {
      isWhole &= !isAten(program) || succeeded(functionalize(program));
    });
    if (failed(forEachTracedUpdate(module, functionalize)) || !isWhole)
      return signalPassFailure();
    prim::forEachEntry(forwardsOf(module), verifyFunctional);
  }
};

struct VerifyFunctional : impl::VerifyFunctionalPassBase<VerifyFunctional> {
  void run(ModuleOp module) override { prim::forEachEntry(forwardsOf(module), verifyFunctional); }
};

} // namespace tcc::fakeprop

namespace tcc {

void registerFrontEndDialects(DialectRegistry &registry) {
  registry.insert<aten::AtenDialect, prim::PrimDialect, func::FuncDialect>();
}

} // namespace tcc
