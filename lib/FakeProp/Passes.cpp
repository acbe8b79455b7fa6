#include "tcc/FakeProp/Passes.h"

#include "Interpreter.h"
#include "Verify.h"
#include "aten/Aten.h"
#include "prim/Guards.h"
#include "prim/Port.h"
#include "prim/Stage.h"

using namespace mlir;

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

struct FakeProp : Stage<FakeProp> {
  static constexpr StringLiteral flag = "tcc-fake-prop";
  static constexpr StringLiteral summary = "Check each ATen op against the recorded metadata";

  void run(ModuleOp module) {
    func::FuncOp program = forwardOf(module);
    if (Functions loopBodies; isAten(program) && !interpret(program, loopBodies))
      signalPassFailure();
    markAllAnalysesPreserved();
  }
};

/// A program that is functional already stays as it is.
struct Functionalize : Stage<Functionalize> {
  static constexpr StringLiteral flag = "tcc-functionalize";
  static constexpr StringLiteral summary = "Turn ATen ops into a pure function of primitives";

  void run(ModuleOp module) {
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

struct VerifyFunctional : Stage<VerifyFunctional> {
  static constexpr StringLiteral flag = "tcc-verify-functional";
  static constexpr StringLiteral summary = "Check that the program is pure and its ports agree";

  void run(ModuleOp module) { verifyFunctional(forwardOf(module)); }
};

} // namespace tcc::fakeprop

namespace tcc {

std::unique_ptr<Pass> createFakePropPass() { return std::make_unique<fakeprop::FakeProp>(); }

std::unique_ptr<Pass> createFunctionalizePass() {
  return std::make_unique<fakeprop::Functionalize>();
}

std::unique_ptr<Pass> createVerifyFunctionalPass() {
  return std::make_unique<fakeprop::VerifyFunctional>();
}

void registerFrontEndDialects(DialectRegistry &registry) {
  registry.insert<aten::AtenDialect, prim::PrimDialect, func::FuncDialect>();
}

void registerFrontEndPasses() {
  registerPass(createFakePropPass);
  registerPass(createFunctionalizePass);
  registerPass(createVerifyFunctionalPass);
}

} // namespace tcc
