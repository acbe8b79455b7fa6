#include "Tiles.h"

#include "Masks.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr int64_t side = AttentionTile::size;
/// A bias that stays below this is taken for one of positions, with no tile to skip.
constexpr double leastMask = 4096;
/// For fewer queries, the launches that bound the products are estimated to cost more than they
/// save.
constexpr int64_t fewestQueriesToBound = 1024;

/// For each row, a bias that some visible key has, or -inf. The row's maximum would take a second
/// kernel. Padding on either side, windows and packed sequences all keep one of these two keys.
Tensor biasOfSomeKey(Tensor bias, Tensor mask, const std::optional<Expr> &diagonal) {
  ShapeRef own = bias.sizes();
  Shape sizes = mask ? broadcastShapes(own, mask.sizes()) : Shape(own);
  Expr queries = sizes[2], keys = sizes[3];
  auto along = [&](const Expr &firstKey, int64_t keysPerRow) {
    auto pick = [&](Tensor x) {
      Shape whole = {x.size(0), x.size(1), queries, keys};
      Tensor flat = reshape(broadcast(x, whole), {whole[0], whole[1], queries * keys, 1});
      if (keys.isConstant())
        return slice(flat, 2, firstKey, queries, keys.constantTerm() + keysPerRow);
      prim::Builder &b = x.builder(); // The step of a slice is a constant.
      Tensor rowStarts = b.iota({queries}, 0) * b.size(keys + keysPerRow, DType::I64);
      return gather(flat, rowStarts + b.size(firstKey, DType::I64), 2);
    };
    return mask ? select(pick(mask), widen(pick(bias)), -infinity) : widen(pick(bias));
  };
  // The diagonal never hides the first key from a row that sees any, nor the key that lies on it.
  Expr offset = diagonal.value_or(keys - queries);
  bool isInside = provablyLessOrEqual(0, offset) && provablyLessOrEqual(offset, keys - queries);
  return isInside ? maximum(along(0, 0), along(offset, 1)) : along(0, 0);
}

/// Reduces each square of the last two dimensions.
Tensor reduceTiles(Reduction kind, Tensor x) {
  Shape split = {x.size(0), x.size(1)};
  for (int64_t axis : {2, 3}) {
    Expr length = x.size(axis) == 1 ? 1 : side;
    Expr count = ceilDiv(x.size(axis), length);
    x = pad(x, axis, 0, count * length - x.size(axis), identityOf(kind, x.dtype()));
    split.append({count, length});
  }
  Shape tiles = {split[0], split[1], split[2], split[4]};
  Tensor squares = transpose(reshape(x, split), {0, 1, 2, 4, 3, 5});
  return reshape(reduce(kind, reshape(squares, {product(tiles), split[3] * split[5]}), {1}), tiles);
}

Tensor largestMagnitude(Tensor x) { return reduce(Reduction::Max, abs(detach(x)), {0, 1, 2, 3}); }

/// The gap that this call's products cannot close. With a NaN or an infinity among the operands, no
/// gap exceeds it.
Tensor gapBeyondProducts(prim::Builder &b, AttentionOp op) {
  Tensor query = b.use(op.getQuery());
  Tensor product = widen(largestMagnitude(query)) * widen(largestMagnitude(b.use(op.getKey()))) *
                   query.size(3).hint();
  Tensor gap = product * (boundsInGap * std::abs(op.getScale().convertToDouble())) + underflowGap;
  return select(largestMagnitude(b.use(op.getValue())) < infinity, gap, infinity);
}

} // namespace

Tensor buildTiles(prim::Builder &b, AttentionOp op) {
  Tensor mask = b.use(op.getMask()), bias = b.use(op.getBias());
  double magnitude = bias ? magnitudeOf(bias.value(), /*trustLearned=*/true) : 0;
  bool readsBias = bias && bias.size(3) != 1 && magnitude >= leastMask;
  if ((!mask && !readsBias) || provablyLessOrEqual(op.getKey().getType().getSizes()[2], side))
    return {};

  Tensor visible = op.getMasksProducts() ? Tensor() : mask;
  Tensor live = visible ? visible : b.constant(1, DType::Bool, Shape(4, 1));
  if (readsBias)
    live = live & notEqual(bias, -infinity);
  // One sum counts all three kinds of score, each in a field of its own.
  constexpr int64_t field = 2 * side * side;
  Tensor fields = convert(live, DType::I64);
  if (mask)
    fields = fields + convert(~mask, DType::I64) * field;
  if (readsBias)
    fields = fields + convert(notEqual(bias, 0), DType::I64) * (field * field);
  Tensor totals = reduceTiles(Reduction::Sum, fields);

  auto any = [&](int64_t unit) { return notEqual(totals & (unit * (field - 1)), 0); };
  auto bit = [&](int64_t value) { return b.constant(value, DType::U8); };
  Tensor bits = bit(AttentionTile::live | (bias && !readsBias ? AttentionTile::biased : 0));
  if (mask)
    bits = bits | select(any(field), bit(AttentionTile::masked), 0);
  if (readsBias)
    bits = bits | select(any(field * field), bit(AttentionTile::biased), 0);
  bits = select(any(1), bits, 0);
  if (!readsBias || !provablyLess(0, bias.size(3)))
    return bits;

  Tensor query = b.use(op.getQuery());
  double anyGap = gapBeyondAnyProduct(query, op.getScale().convertToDouble());
  bool mayExceedAny = anyGap < std::min(magnitude, largestFinite(bias.dtype()));
  bool boundsProducts =
      (!mayExceedAny || magnitude == infinity) && query.size(2).hint() >= fewestQueriesToBound;
  if (!mayExceedAny && !boundsProducts)
    return bits;
  // All that is large here depends on the masks alone, so layers share it.
  bias = detach(bias);
  Tensor gaps =
      select(live, biasOfSomeKey(bias, visible, op.getDiagonal()) - widen(bias), infinity);
  Tensor leastGaps = reduceTiles(Reduction::Min, gaps);
  if (mayExceedAny)
    bits = select(leastGaps > anyGap, 0, bits);
  return boundsProducts ? select(leastGaps > gapBeyondProducts(b, op), 0, bits) : bits;
}

} // namespace tcc
