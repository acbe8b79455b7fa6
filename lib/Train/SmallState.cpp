#include "SmallState.h"

#include "tcc/Train/Names.h"

using namespace tcc::prim;

namespace tcc::train {
namespace {

constexpr int64_t blockLength = 256;
constexpr double signedLevels = 127, unsignedLevels = 255, signedZero = 128;

/// The value of each element's block.
Tensor spread(Tensor ofBlocks, Tensor like) {
  Expr blocks = ofBlocks.numElements();
  Tensor repeated = broadcast(reshape(ofBlocks, {blocks, 1}), {blocks, blockLength});
  return reshape(slice(reshape(repeated, blocks * blockLength), 0, 0, like.numElements()),
                 like.sizes());
}

/// The share of the scale that a level stands for.
Tensor shareOf(Tensor level, Tensor isSigned) {
  Tensor t = select(isSigned, level * (1 / signedLevels), level * (1 / unsignedLevels));
  Tensor square = t * t;
  return select(isSigned, square, square * square);
}

} // namespace

Tensor roundToBF16(Tensor x, Tensor chance) {
  constexpr int64_t dropped = 1 << 16;
  Tensor bits = (bitcast(x, DType::I32) + convert(chance * dropped, DType::I32)) & -dropped;
  return convert(select(isFinite(x), bitcast(bits, DType::F32), x), DType::BF16);
}

Expr countBlocks(const Expr &elements) { return ceilDiv(elements, blockLength); }

Tensor scalesFor(Tensor x) {
  Expr count = x.numElements(), blocks = countBlocks(count);
  Tensor rows =
      reshape(pad(reshape(x, count), 0, 0, blocks * blockLength - count), {blocks, blockLength});
  Tensor least = reduce(Reduction::Min, rows, {1}), most = reduce(Reduction::Max, rows, {1});
  return materialize(reshape(select(least < 0, minimum(least, -most), most), blocks));
}

Tensor encode(Tensor x, Tensor scales, Tensor chance) {
  Tensor scale = spread(scales, x), isSigned = scale < 0;
  Tensor share = abs(x) / abs(scale);
  share = select(share > 0, share, 0); // A block of zeros gives NaN.
  Tensor root = sqrt(share);
  Tensor below = select(isSigned, minimum(floor(root * signedLevels), signedLevels - 1),
                        minimum(floor(sqrt(root) * unsignedLevels), unsignedLevels - 1));
  Tensor low = shareOf(below, isSigned), high = shareOf(below + 1, isSigned);
  Tensor level = select(chance * (high - low) < share - low, below + 1, below);
  Tensor code = select(isSigned, select(x < 0, -level, level) + signedZero,
                       select(x > 0, maximum(level, 1), 0));
  return convert(code, DType::U8);
}

Tensor decode(const BlockCodes &stored) {
  Tensor scale = spread(stored.scales, stored.codes), isSigned = scale < 0;
  Tensor code = convert(stored.codes, DType::F32);
  Tensor level = select(isSigned, code - signedZero, code);
  return shareOf(level, isSigned) * select(level < 0, scale, abs(scale));
}

} // namespace tcc::train
