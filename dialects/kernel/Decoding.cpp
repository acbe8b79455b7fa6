#include "kernel/Decoding.h"

#include "prim/Target.h"

#include <numeric>

using namespace mlir;

namespace tcc::kernel {

MatvecSizes::MatvecSizes(MatvecOp op)
    : rows(op.getRows()), depth(op.getDepth()), bits(op.getBits()), hasScales(bits != 0) {
  if (!hasScales)
    bits = cast<BufferType>(op.getWeights()[0].getType()).getElementType().getIntOrFloatBitWidth();
  for (int64_t outputs : op.getOutputs())
    units = std::gcd(units, outputs);
  for (auto [weight, outputs] : llvm::zip_equal(op.getWeights(), op.getOutputs()))
    for (int64_t first = 0; first < outputs; first += units)
      products.push_back({weight, first, {op.getBits(), outputs, depth}});
}

MatvecTiling::MatvecTiling(MatvecOp op) : MatvecSizes(op), threadsPerGroup(32) {
  // Each element of the left operand is loaded and widened once for this many rows of weights.
  int64_t weightRows = bits <= 8 || rows > 1 ? 4 : 2;
  unitsPerGroup = std::clamp<int64_t>(weightRows / std::ssize(products), 1, units);
  constexpr int64_t threadsOfCore = 512, loadsAtOnce = 8;
  int64_t enoughThreads = prim::targetOf(op).getCores() * threadsOfCore;
  while (groups() * threadsPerGroup < enoughThreads && 2 * threadsPerGroup <= chunks() &&
         threadsPerGroup < SpaceOp::usualBlockSize)
    threadsPerGroup *= 2;
  unroll = std::max<int64_t>(loadsAtOnce / (unitsPerGroup * std::ssize(products)), 1);
}

LogicalResult MatvecOp::verify() {
  if (getRows() < 1 || getDepth() < 1 || getDepth() % QuantizedMatrix::groupSize != 0 ||
      getWeights().empty() || getWeights().size() != getOutputs().size() ||
      *llvm::min_element(getOutputs()) < 1 || !llvm::all_equal(getWeights().getTypes()) ||
      !llvm::is_contained({0, 4, 8}, getBits()))
    return emitOpError("needs the sizes and types of prim.matvec");
  if (static_cast<bool>(getLhs()) == static_cast<bool>(getStaged()))
    return emitOpError("needs either a left operand or a buffer to stage it in");
  return success();
}

Kind MatvecOp::getKind() { return Kind::Matvec; }
int64_t MatvecOp::getSharedBytes() { return 0; }
Expr MatvecOp::getFlops() { return 2 * getRows() * getDepth() * llvm::sum_of(getOutputs()); }

Expr MatvecOp::getNumBlocks() {
  MatvecTiling tiling(*this);
  return llvm::divideCeilSigned(tiling.groups() * tiling.threadsPerGroup, getNumThreads());
}

int64_t MatvecOp::getNumThreads() {
  SpaceOp prologue = cast<FuncOp>((*this)->getParentOp()).getPrologue();
  return SpaceOp::threadsFor(prologue ? prologue.getThreadsPerReduction() : 1, 1);
}

DecodeSizes::DecodeSizes(ShapeRef sizes)
    : batch(sizes[0]), heads(sizes[1]), keys(sizes[3]), headsPerKey(floorDiv(heads, sizes[2])),
      headSize(sizes[4].hint()), valueSize(sizes[5].hint()) {
  // Each takes 18 registers of a GPU's thread.
  constexpr int64_t mostHeads = 8;
  for (int64_t count = 2; count <= mostHeads; ++count)
    if (mod(headsPerKey, count) == 0)
      headsPerTeam = count;
}

LogicalResult DecodeAttentionOp::verify() {
  if (getSizes().size() != 6 || !getSizes()[4].isConstant() || !getSizes()[5].isConstant())
    return emitOpError("needs six sizes, the last two constant");
  for (ShapeRef layout : {getQueryLayout(), getKeyLayout(), getValueLayout(), getMaskLayout(),
                          getBiasLayout(), getTilesLayout()})
    if (layout.size() != 5)
      return emitOpError("needs an offset and four strides in each layout");
  if (getSplits() < 1 || (getSplits() > 1) != static_cast<bool>(getPartials()))
    return emitOpError("needs `partials` exactly when it has several splits");
  return success();
}

Kind DecodeAttentionOp::getKind() { return Kind::Attention; }
Expr DecodeAttentionOp::getNumBlocks() { return DecodeSizes(getSizes()).teams() * getSplits(); }
int64_t DecodeAttentionOp::getNumThreads() { return DecodeSizes::threads; }

int64_t DecodeAttentionOp::getSharedBytes() {
  DecodeSizes sizes(getSizes());
  return 4 * DecodeSizes::warps * sizes.headsPerTeam * sizes.floatsPerPartial();
}

Expr DecodeAttentionOp::getFlops() {
  DecodeSizes sizes(getSizes());
  return 2 * sizes.batch * sizes.heads * sizes.keys * (sizes.headSize + sizes.valueSize);
}

} // namespace tcc::kernel
