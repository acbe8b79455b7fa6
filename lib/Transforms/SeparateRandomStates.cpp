// A draw's number is a constant in its kernel, so no two layers with dropout would share code.
// Giving each draw a state of its own, already advanced, moves that number into memory.
#include "prim/Rewrite.h"
#include "tcc/Transforms/Passes.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

#define GEN_PASS_DEF_SEPARATERANDOMSTATESPASS
#include "tcc/Transforms/Passes.h.inc"

struct SeparateRandomStates : impl::SeparateRandomStatesPassBase<SeparateRandomStates> {
  void run(ModuleOp program) override {
    constexpr size_t fewestDraws = 4; // Fewer are not worth the launch that makes the states.
    for (Block *block : blocksOf(program)) {
      auto draws = llvm::filter_to_vector(
          block->getOps<RandomOp>(), [](RandomOp op) { return isa<BlockArgument>(op.getState()); });
      if (draws.size() < fewestDraws)
        continue;
      // Side by side at the start, the states fuse into few launches.
      prim::Builder b(block->getParentOp()->getLoc(), &block->front());
      for (RandomOp op : draws) {
        op.getStateMutable().assign(
            materialize(advance(b.use(op.getState()), op.getDraw())).value());
        op.setDraw(0);
      }
    }
  }
};

} // namespace tcc
