#include "Weights.h"

#include "prim/Rewrite.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

std::optional<WeightOfLayer> WeightOfLayer::of(MatmulOp op) {
  if (op.getType().getRank() != 2)
    return std::nullopt;
  WeightOfLayer weight{op.getRhs()};
  while (isa_and_nonnull<TransposeOp, ConvertOp, DetachOp>(weight.source.getDefiningOp())) {
    Operation *step = weight.source.getDefiningOp();
    weight.source = step->getOperand(0);
    if (auto turn = dyn_cast<TransposeOp>(step); turn && turn.getOrder()[0] == 1)
      weight.hasRowForEachOutput = !weight.hasRowForEachOutput;
    if (isa<ConvertOp>(step) && !isFree(step))
      weight.isExact &= typeOf(weight.source).getDtype() == DType::I8 &&
                        isFloat(typeOf(step->getResult(0)).getDtype()) &&
                        !isFloat8(typeOf(step->getResult(0)).getDtype());
  }
  return weight;
}

} // namespace tcc
