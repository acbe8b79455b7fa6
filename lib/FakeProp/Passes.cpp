#include "tcc/FakeProp/Passes.h"

#include "Interpreter.h"
#include "Verify.h"
#include "aten/Aten.h"
#include "prim/Port.h"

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
    if (!isWhole)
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
