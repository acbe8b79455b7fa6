// A few neighbouring threads share each key, 8 elements to a thread, and keep a running softmax
// over their keys for every head of the team. Those sums are joined within each warp, then through
// shared memory, and last among the team's blocks.
#include "Cuda/Emit/Spaces.h"
#include "Cuda/Emit/ThreadGroup.h"
#include "Emit/Lanes.h"
#include "kernel/Decoding.h"

#include <numbers>

using namespace mlir;
using tcc::kernel::Combiner;
using tcc::kernel::DecodeSizes;
using tcc::kernel::placeIn;

namespace tcc::emit {
namespace {

constexpr int64_t elementsPerThread = 8;
constexpr double infinity = std::numeric_limits<double>::infinity();

/// For one head, a thread holds its part of the weighted sum, and then these.
constexpr int64_t largestAt = elementsPerThread, totalAt = largestAt + 1,
                  valuesPerHead = totalAt + 1;

int64_t threadsPerKey(const DecodeSizes &sizes) {
  auto needed = llvm::PowerOf2Ceil(std::max(sizes.headSize, sizes.valueSize) / elementsPerThread);
  return std::max(static_cast<int64_t>(needed), DecodeSizes::threads / DecodeSizes::keysPerTile);
}

class DecodeEmitter {
public:
  DecodeEmitter(Thread &thread, kernel::DecodeAttentionOp op)
      : thread(thread), b(thread.b), op(op), sizes(op.getSizes()),
        group(thread, threadsPerKey(sizes), /*interleaved=*/false),
        // Neighbouring blocks read the same keys of different heads, which may be neighbours too.
        team(thread.variable(thread.value(mod(thread.blockId(), sizes.teams())), sizes.teams())),
        split(thread.variable(thread.value(floorDiv(thread.blockId(), sizes.teams())),
                              op.getSplits())) {
    Expr teamsPerBatch = floorDiv(sizes.heads, sizes.headsPerTeam);
    batch = floorDiv(team, teamsPerBatch);
    firstHead = mod(team, teamsPerBatch) * sizes.headsPerTeam;
    keyHead = floorDiv(firstHead, sizes.headsPerKey);
  }

  void emit() {
    Values state;
    for (int64_t head : llvm::seq(sizes.headsPerTeam)) {
      queries.push_back(
          widen(loadPart(op.getQuery(), op.getQueryLayout(), firstHead + head, 0, sizes.headSize)));
      state.append(elementsPerThread, number(0));
      state.append({number(-infinity), number(0)});
    }
    state = thread.loop(
        split, sizes.tiles(), op.getSplits(), state, [&](const Expr &tile, const Values &before) {
          return thread.orElse(isLive(tile), before, [&] { return attend(tile, before); });
        });

    Value ofWarps = thread.dynamicSharedMemory();
    for (int64_t head : llvm::seq(sizes.headsPerTeam))
      shareWarpSums(ArrayRef(state).slice(head * valuesPerHead, valuesPerHead), head, ofWarps);
    thread.barrier();
    auto finish = [&](const Expr &head, const Expr &element, Lanes sum, Lanes, Lanes total) {
      Lanes result = select(total.equals(0), 0, sum / total);
      if (Type type = elementOf(op.getOutput()); !type.isF32())
        result = result.to<arith::TruncFOp>(type);
      thread.store(Value(result), thread.pointerTo(op.getOutput()),
                   (team * sizes.headsPerTeam + head) * sizes.valueSize + element);
    };
    if (op.getSplits() == 1)
      return join(ofWarps, 0, DecodeSizes::warps, finish);

    Value ofBlocks = thread.pointerTo(op.getPartials());
    join(ofWarps, 0, DecodeSizes::warps,
         [&](const Expr &head, const Expr &element, Lanes sum, Lanes largest, Lanes total) {
           Expr start = startOf(team * op.getSplits() + split, head);
           thread.store(Value(sum), ofBlocks, start + element);
           thread.when(thread.holds(-element),
                       [&] { thread.store({largest, total}, ofBlocks, start + sizes.valueSize); });
         });
    thread.when(thread.isLastOf(op.getSplits(), team),
                [&] { join(ofBlocks, team * op.getSplits(), op.getSplits(), finish); });
  }

private:
  Lanes number(double value) {
    return {b, arith::ConstantOp::create(b, b.getF32FloatAttr(static_cast<float>(value)))};
  }
  Values widen(Values elements) {
    for (Value &x : elements)
      if (!x.getType().isF32())
        x = arith::ExtFOp::create(b, b.getF32Type(), x);
    return elements;
  }
  Lanes larger(Value x, Value y) { return {b, combine(b, Combiner::Max, x, y)}; }
  /// It is 0 for -inf, even if that is the largest.
  Lanes weightOf(Value score, Lanes largest) {
    return ((Lanes(b, score) - select(largest.equals(-infinity), 0, largest)) * std::numbers::log2e)
        .apply<math::Exp2Op>();
  }

  /// This thread's elements of a row, or zeros if the row is too short to have any.
  Values loadPart(Value buffer, ShapeRef layout, const Expr &head, const Expr &row,
                  int64_t length) {
    Type element = elementOf(buffer);
    Expr first = group.member() * elementsPerThread;
    return thread.orZeros(
        thread.holds(length - 1 - first), SmallVector<Type>(elementsPerThread, element), [&] {
          Values part;
          for (int64_t atOnce = 16 / storedBytes(element); std::ssize(part) < elementsPerThread;)
            part.append(thread.load(thread.pointerTo(buffer), element,
                                    placeIn(layout, {batch, head, row, first + std::ssize(part)}),
                                    atOnce));
          return part;
        });
  }

  Value loadForScore(Value buffer, ShapeRef layout, int64_t head, const Expr &column) {
    return thread.load(thread.pointerTo(buffer), elementOf(buffer),
                       placeIn(layout, {batch, firstHead + head, 0, column}))[0];
  }

  Value isLive(const Expr &tile) {
    if (!op.getTiles())
      return {};
    Lanes bits(b, loadForScore(op.getTiles(), op.getTilesLayout(), 0, tile));
    for (int64_t head = 1; head < sizes.headsPerTeam; ++head)
      bits = bits | Lanes(b, loadForScore(op.getTiles(), op.getTilesLayout(), head, tile));
    return bits > 0;
  }

  Lanes scoreOf(int64_t head, const Values &key, const Expr &wanted) {
    Partial product{Combiner::Sum, number(0)};
    for (auto [x, y] : llvm::zip_equal(queries[head], key))
      product.value = math::FmaOp::create(b, x, y, product.value);
    group.reduce(product);
    Lanes score = Lanes(b, product.value) * op.getScale().convertToDouble();
    Expr column = thread.clamp(wanted, sizes.keys);
    if (op.getBias())
      score = score +
              Lanes(b, widen({loadForScore(op.getBias(), op.getBiasLayout(), head, column)})[0]);
    Value isVisible = thread.holds(sizes.keys - 1 - wanted);
    if (op.getMask())
      isVisible =
          thread.both(isVisible, loadForScore(op.getMask(), op.getMaskLayout(), head, column));
    return {b, thread.choose(isVisible, score, number(-infinity))};
  }

  Values attend(const Expr &tile, Values state) {
    Shape wanted;
    SmallVector<Values> keys, values;
    for (int64_t first = 0; first < DecodeSizes::keysPerTile; first += group.groupsPerBlock()) {
      wanted.push_back(tile * DecodeSizes::keysPerTile + first + group.number());
      Expr row = thread.clamp(wanted.back(), sizes.keys);
      keys.push_back(loadPart(op.getKey(), op.getKeyLayout(), keyHead, row, sizes.headSize));
      values.push_back(loadPart(op.getValue(), op.getValueLayout(), keyHead, row, sizes.valueSize));
    }
    for (int64_t head : llvm::seq(sizes.headsPerTeam)) {
      auto own = MutableArrayRef(state).slice(head * valuesPerHead, valuesPerHead);
      Values scores;
      Lanes largest(b, own[largestAt]);
      for (auto [key, column] : llvm::zip_equal(keys, wanted))
        largest = larger(largest, scores.emplace_back(scoreOf(head, widen(key), column)));
      rescale(own, largest);
      for (auto [score, value] : llvm::zip_equal(scores, values)) {
        Lanes weight = weightOf(score, largest);
        own[totalAt] = weight + Lanes(b, own[totalAt]);
        for (auto [sum, x] : llvm::zip(own, widen(value)))
          sum = math::FmaOp::create(b, weight, x, sum);
      }
    }
    return state;
  }

  void rescale(MutableArrayRef<Value> own, Lanes largest) {
    Lanes factor = weightOf(own[largestAt], largest);
    for (Value &sum : own)
      sum = Lanes(b, sum) * factor;
    own[largestAt] = largest;
  }

  Expr startOf(const Expr &part, const Expr &head) const {
    return (part * sizes.headsPerTeam + head) * sizes.floatsPerPartial();
  }

  void shareWarpSums(ArrayRef<Value> ofThread, int64_t head, Value memory) {
    Values own(ofThread);
    Partial largest{Combiner::Max, own[largestAt]};
    group.reduceAcrossWarp(largest);
    rescale(own, {b, largest.value});
    for (auto [place, value] : llvm::enumerate(own)) {
      if (place == largestAt)
        continue;
      Partial sum{Combiner::Sum, value};
      group.reduceAcrossWarp(sum);
      value = sum.value;
    }
    Expr lane = mod(thread.threadId(), warpSize), first = lane * elementsPerThread;
    Expr start = startOf(floorDiv(thread.threadId(), warpSize), head);
    thread.when(thread.holds(sizes.valueSize - 1 - first), [&] {
      for (int64_t half : {0, 4})
        thread.store(ArrayRef(own).slice(half, 4), memory, start + first + half);
    });
    thread.when(thread.holds(-lane), [&] {
      thread.store(ArrayRef(own).drop_front(largestAt), memory, start + sizes.valueSize);
    });
  }

  using Joined = function_ref<void(const Expr &head, const Expr &element, Lanes sum, Lanes largest,
                                   Lanes total)>;
  /// Joins `count` partial results from `first` on. Each thread takes some elements of the output.
  void join(Value memory, const Expr &first, int64_t count, Joined use) {
    thread.loop(thread.threadId(), sizes.headsPerTeam * sizes.valueSize, DecodeSizes::threads, {},
                [&](const Expr &position, const Values &) {
                  Expr head = floorDiv(position, sizes.valueSize);
                  Expr element = mod(position, sizes.valueSize);
                  SmallVector<Values> parts;
                  Lanes largest = number(-infinity), sum = number(0), total = sum;
                  for (int64_t part : llvm::seq(count)) {
                    Expr start = startOf(first + part, head);
                    parts.push_back(
                        thread.load(memory, b.getF32Type(), start + sizes.valueSize, 2));
                    parts.back().append(thread.load(memory, b.getF32Type(), start + element));
                    largest = larger(largest, parts.back()[0]);
                  }
                  for (const Values &part : parts) {
                    Lanes factor = weightOf(part[0], largest);
                    total = factor.apply<math::FmaOp>(Lanes(b, part[1]), total);
                    sum = factor.apply<math::FmaOp>(Lanes(b, part[2]), sum);
                  }
                  use(head, element, sum, largest, total);
                  return Values();
                });
  }

  Thread &thread;
  ImplicitLocOpBuilder &b;
  kernel::DecodeAttentionOp op;
  DecodeSizes sizes;
  /// The threads of one key.
  ThreadGroup group;
  Expr team, split, batch, firstHead, keyHead;
  /// This thread's part of each head's.
  SmallVector<Values> queries;
};

} // namespace

void emitDecodeAttention(Thread &thread, kernel::DecodeAttentionOp op) {
  DecodeEmitter(thread, op).emit();
}

} // namespace tcc::emit
