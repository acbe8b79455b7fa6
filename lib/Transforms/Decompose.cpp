#include "prim/Marks.h"
#include "prim/Rewrite.h"
#include "prim/Stage.h"
#include "tcc/Transforms/Passes.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

struct Decompose : Stage<Decompose> {
  static constexpr llvm::StringLiteral flag = "tcc-decompose";
  static constexpr llvm::StringLiteral summary = "Replace composites with smaller primitives";

  void run(ModuleOp program) {
    rewriteEachOp(program, [](prim::Builder &b, Operation *op) {
      op->removeAttr(divisorAttribute);
      if (auto composite = dyn_cast<Composite>(op))
        return composite.decompose(b);
      return isa<DetachOp>(op) ? b.use(op->getOperand(0)) : Tensor();
    });
    program->setAttr(decomposedAttribute, UnitAttr::get(&getContext()));
  }
};

std::unique_ptr<Pass> createDecomposePass() { return std::make_unique<Decompose>(); }

} // namespace tcc
