#include "tcc/FakeProp/Passes.h"

#include "Interpreter.h"
#include "Verify.h"
#include "aten/Aten.h"
#include "prim/Guards.h"
#include "prim/Port.h"

using namespace mlir;

namespace tcc {
#define GEN_PASS_DEF_FAKEPROPPASS
#define GEN_PASS_DEF_FUNCTIONALIZEPASS
#define GEN_PASS_DEF_VERIFYFUNCTIONALPASS
#include "tcc/FakeProp/Passes.h.inc"
} // namespace tcc

namespace tcc::fakeprop {

static func::FuncOp forwardOf(ModuleOp module) {
  auto function = module.lookupSymbol<func::FuncOp>(prim::forwardName);
  require(function && function.getBody().hasOneBlock(),
          "expected a function @forward with one block");
  return function;
}

static bool isAten(func::FuncOp function) {
  return llvm::any_of(function.getArgumentTypes(), llvm::IsaPred<aten::TensorType>) ||
         llvm::any_of(function.front(), [](Operation &op) {
           return isa_and_nonnull<aten::AtenDialect>(op.getDialect());
         });
}

struct FakeProp : impl::FakePropPassBase<FakeProp> {
  void run(ModuleOp module) override {
    func::FuncOp program = forwardOf(module);
    if (Functions loopBodies; isAten(program) && !interpret(program, loopBodies))
      signalPassFailure();
    markAllAnalysesPreserved();
  }
};

/// A program that is functional already stays as it is.
struct Functionalize : impl::FunctionalizePassBase<Functionalize> {
  void run(ModuleOp module) override {
    if (func::FuncOp program = forwardOf(module); isAten(program)) {
      Functions loopBodies;
      OwningOpRef<func::FuncOp> function = interpret(program, loopBodies);
      if (!function)
        return signalPassFailure();
      if (Attribute guards = (*function)->removeAttr(prim::guardsAttribute))
        module->setAttr(prim::guardsAttribute, guards);
      OpBuilder(program).insert(function.release());
      for (OwningOpRef<func::FuncOp> &body : loopBodies)
        module.push_back(body.release());
      program.erase();
    }
    verifyFunctional(forwardOf(module));
  }
};

struct VerifyFunctional : impl::VerifyFunctionalPassBase<VerifyFunctional> {
  void run(ModuleOp module) override { verifyFunctional(forwardOf(module)); }
};

} // namespace tcc::fakeprop

namespace tcc {

void registerFrontEndDialects(DialectRegistry &registry) {
  registry.insert<aten::AtenDialect, prim::PrimDialect, func::FuncDialect>();
}

} // namespace tcc
