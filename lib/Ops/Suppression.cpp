// torchvision's non-maximum suppression: in order of score, a box is kept unless it overlaps one
// that was kept before it.
//
// A loop settles a tile of boxes at a time, whose survivors then suppress all the later boxes. So
// memory is linear in the boxes, and the loop ends with the last real one.
#include "Families.h"
#include "Ordering.h"
#include "Pointwise.h"
#include "Repeat.h"
#include "prim/Sorting.h"
#include "tcc/Ops/DeviceValues.h"
#include "tcc/Ops/Ensure.h"

#include <cmath>

namespace tcc::ops {
namespace {

using prim::Reduction;

/// A tile compares all its pairs several times, and each tile costs a few trips to the host.
constexpr int64_t largestTile = 128;

/// The tensors have one shape.
struct Boxes {
  Boxes map(llvm::function_ref<Tensor(Tensor)> f) const {
    return {f(left), f(top), f(right), f(bottom), group ? f(group) : group};
  }
  Tensor area() const { return (right - left) * (bottom - top); }

  Tensor left, top, right, bottom;
  /// If not null, only boxes of one group suppress each other.
  Tensor group;
};

Tensor overlap(const Boxes &a, const Boxes &b, double threshold) {
  Tensor shared = maximum(minimum(a.right, b.right) - maximum(a.left, b.left), 0) *
                  maximum(minimum(a.bottom, b.bottom) - maximum(a.top, b.top), 0);
  Tensor isOver = shared / (a.area() + b.area() - shared) > threshold;
  return a.group ? isOver & equal(a.group, b.group) : isOver;
}

/// Whether any of the `kept` rows of `pairs` suppresses each column.
Tensor suppressedBy(Tensor kept, Tensor pairs) {
  return flatten(reduce(Reduction::Max, unsqueeze(kept, 1) & pairs, {0}));
}

/// After n rounds the first n boxes are right, but it takes only as many as the longest chain of
/// boxes that each suppress the next.
Tensor settleTile(Tensor candidates, Tensor overlaps) {
  Tensor pairs = overlaps & (coordinates(overlaps, 0) < coordinates(overlaps, 1));
  auto round = [&](const Tensors &state) {
    Tensor kept = candidates & ~suppressedBy(state[0], pairs);
    return Tensors{kept, reshape(reduce(Reduction::Max, notEqual(kept, state[0]), {0}), {})};
  };
  return repeatWhile(
             {candidates, candidates.builder().constant(1, DType::Bool)},
             [](const Tensors &state) { return state[1]; }, round)
      .front();
}

/// Whether each of the boxes, which are in order of score, is kept.
Tensor findSurvivors(const Boxes &sorted, double threshold) {
  prim::Builder &b = sorted.left.builder();
  Expr count = sorted.left.size(0), bound = padToBounds(sorted.left).size(0);
  int64_t tile = std::clamp<int64_t>(bound.range().max, 1, largestTile);
  Expr tiles = max(ceilDiv(bound, tile), 1), padded = tiles * tile;
  Boxes all = sorted.map([&](Tensor x) { return padTo(padToBounds(x), 0, 0, padded); });

  auto settle = [&](Tensor number, const Tensors &state) {
    Tensor places = number * tile + b.iota({tile}, 0), alive = state[0];
    Boxes own = all.map([&](Tensor x) { return gather(x, places, 0); });
    Boxes asRows = own.map([](Tensor x) { return unsqueeze(x, 1); });
    Tensor kept = settleTile(gather(alive, places, 0), overlap(asRows, own, threshold));
    Tensor inTile = coordinates(alive, 0) - number * tile;
    Tensor ofLater = alive & ~suppressedBy(kept, overlap(asRows, all, threshold));
    return Tensors{
        select(inTile < 0, alive, select(inTile < tile, gather(kept, inTile, 0), ofLater))};
  };
  Tensor isReal = b.iota({padded}, 0) < b.size(count, DType::I64);
  return cutTo(repeat(b.size(ceilDiv(count, tile), DType::I64), {isReal}, settle).front(), {count});
}

/// On the CPU, torchvision compares an f32 ratio with an f64 threshold.
double thresholdFor(const OpContext &ctx, DType dtype, double threshold) {
  auto rounded = static_cast<float>(threshold);
  if (dtype == DType::F32 && ctx.ranOnCpu() && rounded > threshold)
    return std::nextafter(rounded, -std::numeric_limits<float>::infinity());
  return threshold;
}

/// batched_nms keeps the groups of a few boxes apart by moving each group, which rounds their
/// corners. Returns the groups that are still to be told apart.
Tensor moveGroupsApart(const OpContext &ctx, Tensor &corners, Tensor groups) {
  int64_t mostMoved = ctx.ranOnCpu() ? 1000 : 25000;
  Tensor isMoved = ctx.builder().size(corners.size(0), DType::I64) <= mostMoved;
  Tensor distance = reduce(Reduction::Max, corners, {0, 1}) + 1;
  corners =
      select(isMoved, corners + unsqueeze(convert(groups, corners.dtype()), 1) * distance, corners);
  return select(isMoved, 0, groups);
}

Tensor suppress(OpContext &ctx, Tensor boxes, Tensor scores, double threshold, Tensor groups) {
  prim::Builder &b = ctx.builder();
  require(boxes.rank() == 2 && ensureEqual(b, boxes.size(1), 4),
          "each box must be a row of 4 numbers");
  Expr count = boxes.size(0);
  auto oneForEachBox = [&](llvm::StringRef name, Tensor x) {
    Tensor same = x.rank() == 1 ? ensureSizes(x, {count}) : Tensor();
    require(static_cast<bool>(same), name.str(), " must have one element for each box");
    return same;
  };
  Tensor corners = widenFloat(detach(boxes));
  if (groups)
    groups = moveGroupsApart(ctx, corners, oneForEachBox("idxs", detach(groups)));
  Tensor keys = ~orderKeys(oneForEachBox("scores", scores));
  Tensor order = flatten(prim::sortRows(unsqueeze(keys, 0)).order);

  auto side = [&](int64_t column) { return flatten(slice(corners, 1, column, 1)); };
  Boxes sorted = Boxes{side(0), side(1), side(2), side(3), groups}.map(
      [&](Tensor x) { return gather(x, order, 0); });
  Tensor isKept = findSurvivors(sorted, thresholdFor(ctx, corners.dtype(), threshold));
  Tensor places = positionsOfNonzero(isKept, ctx.recordedSize(0));
  return count == 0 ? places : gather(order, places, 0);
}

} // namespace

void addSuppression(OpTable &ops) {
  ops.add("torchvision::nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor",
          [](OpContext &ctx, Tensor boxes, Tensor scores, double threshold) {
            return suppress(ctx, boxes, scores, threshold, {});
          });
  // tcc.export records this for nms and batched_nms.
  ops.add("tcc::nms(Tensor boxes, Tensor scores, float iou_threshold, Tensor? idxs) -> Tensor",
          suppress);
}

} // namespace tcc::ops
