#include "PruneLoops.h"
#include "prim/Attributes.h"
#include "prim/CustomVjp.h"
#include "prim/Rewrite.h"
#include "tcc/Transforms/Passes.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

#define GEN_PASS_DEF_DECOMPOSEPASS
#include "tcc/Transforms/Passes.h.inc"

struct Decompose : impl::DecomposePassBase<Decompose> {
  void run(ModuleOp program) override {
    inlineCustomVjps(program);
    rewriteEachOp(program, [](prim::Builder &b, Operation *op) {
      divisorAttribute.remove(op);
      if (auto composite = dyn_cast<Composite>(op))
        return composite.decompose(b);
      return isa<DetachOp>(op) ? b.use(op->getOperand(0)) : Tensor();
    });
    pruneLoops(program);
    markReached(program, Stage::Decomposed);
  }
};

} // namespace tcc
