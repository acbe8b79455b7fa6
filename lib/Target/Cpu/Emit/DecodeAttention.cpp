// A task is one split of one team. For each tile of keys it finds the scores, updates a running
// softmax, and adds the weighted values, up to the last key that the mask lets any head see.
#include "Kernels.h"
#include "Math.h"
#include "kernel/Decoding.h"

using namespace mlir;
using tcc::kernel::DecodeSizes;
using tcc::kernel::placeIn;

namespace tcc::cpu {
namespace {

/// The same on every instruction set, and so are the sums.
constexpr int64_t lanes = 8;
constexpr int64_t keysPerTile = DecodeSizes::keysPerTile;
constexpr double infinity = std::numeric_limits<double>::infinity();

class DecodeEmitter {
public:
  DecodeEmitter(Worker &worker, kernel::DecodeAttentionOp op)
      : worker(worker), b(worker.b), op(op), sizes(op.getSizes()),
        queries(worker.scratch(b.getF32Type(), sizes.headsPerTeam * sizes.headSize)),
        scores(worker.scratch(b.getF32Type(), sizes.headsPerTeam * keysPerTile)),
        partials(op.getPartials() ? worker.arrayOf(op.getPartials())
                                  : worker.scratch(b.getF32Type(), floatsPerTask())) {}

  void emit() {
    int64_t splits = op.getSplits();
    Expr cycles =
        ceilDiv(sizes.keys, splits) * sizes.headsPerTeam * (sizes.headSize + sizes.valueSize);
    worker.forEachTask(sizes.teams() * splits, floorDiv(cycles, 8) + 100, [&](const Expr &task) {
      team = worker.name(floorDiv(task, splits), sizes.teams());
      Expr teamsPerBatch = floorDiv(sizes.heads, sizes.headsPerTeam);
      batch = worker.name(floorDiv(team, teamsPerBatch), sizes.batch);
      firstHead = worker.name(mod(team, teamsPerBatch), teamsPerBatch) * sizes.headsPerTeam;
      keyHead = worker.name(floorDiv(firstHead, sizes.headsPerKey), sizes.heads);
      own = worker.offset(partials, splits > 1 ? task * floatsPerTask() : 0);
      worker.forEach(sizes.headsPerTeam, [&](const Expr &head) { start(head); });
      worker.loop(mod(task, splits), sizes.tiles(), splits, {},
                  [&](const Expr &tile, const Values &) {
                    worker.when(isSetForAnyHead(op.getTiles(), op.getTilesLayout(), tile),
                                [&] { attend(tile * keysPerTile); });
                    return Values();
                  });
      worker.when(splits > 1 ? worker.isLastOf(splits, team) : Value(), [&] {
        worker.forEach(sizes.headsPerTeam, [&](const Expr &head) { finish(head); });
      });
    });
  }

private:
  int64_t floatsPerTask() const { return sizes.headsPerTeam * sizes.floatsPerPartial(); }
  Expr sumsAt(const Expr &head) const { return head * sizes.floatsPerPartial(); }
  Expr largestAt(const Expr &head) const { return sumsAt(head) + sizes.valueSize; }
  Expr totalAt(const Expr &head) const { return largestAt(head) + 1; }
  static Expr vectorAt(const Expr &number) { return number * lanes + Worker::lane(lanes); }
  Lanes number(double value) { return worker.zeros(b.getF32Type(), 1).like(value); }

  Lanes load(Value buffer, ShapeRef layout, const Expr &head, const Expr &row, const Expr &column) {
    Array array = worker.arrayOf(buffer);
    Lanes x = worker.load(array, placeIn(layout, {batch, head, row, column}),
                          worker.varies(column) ? lanes : 1);
    return isa<FloatType>(array.element) ? widen(worker.isa, x, array.element) : x;
  }

  /// Null, which is true, if there is no buffer.
  Value isSetForAnyHead(Value buffer, ShapeRef layout, const Expr &column) {
    if (!buffer)
      return {};
    Lanes any = load(buffer, layout, firstHead, 0, column);
    for (int64_t head = 1; head < sizes.headsPerTeam; ++head)
      any = any | load(buffer, layout, firstHead + head, 0, column);
    return any.equals(0) ^ 1;
  }

  /// It is 0 for -inf, even if that is the largest.
  Lanes weightOf(Lanes score, Lanes largest) {
    return softmaxWeight(worker.isa, score - select(largest.equals(-infinity), 0, largest));
  }

  void start(const Expr &head) {
    worker.forEach(sizes.headSize / lanes, [&](const Expr &part) {
      worker.store(load(op.getQuery(), op.getQueryLayout(), firstHead + head, 0, vectorAt(part)),
                   queries, head * sizes.headSize + vectorAt(part), lanes);
    });
    worker.forEach(sizes.valueSize / lanes, [&](const Expr &part) {
      worker.store(number(0), own, sumsAt(head) + vectorAt(part), lanes);
    });
    worker.store(number(-infinity), own, largestAt(head));
    worker.store(number(0), own, totalAt(head));
  }

  void score(const Expr &firstKey, const Expr &place) {
    constexpr int64_t keysAhead = 8, lineBytes = 64;
    Expr key = firstKey + place;
    auto prefetch = [&](Value buffer, ShapeRef layout, const Expr &row, int64_t length) {
      Array array = worker.arrayOf(buffer);
      for (int64_t at = 0; at < length; at += lineBytes / emit::storedBytes(array.element))
        worker.prefetch(array, placeIn(layout, {batch, keyHead, row, at}));
    };
    prefetch(op.getKey(), op.getKeyLayout(), key + keysAhead, sizes.headSize);
    prefetch(op.getValue(), op.getValueLayout(), key, sizes.valueSize);
    SmallVector<Lanes> products(sizes.headsPerTeam, worker.zeros(b.getF32Type(), lanes));
    for (int64_t part : llvm::seq(sizes.headSize / lanes)) {
      Lanes x = load(op.getKey(), op.getKeyLayout(), keyHead, key, vectorAt(part));
      for (int64_t head : llvm::seq(sizes.headsPerTeam))
        products[head] = multiplyAdd(
            worker.isa, x, worker.load(queries, head * sizes.headSize + vectorAt(part), lanes),
            products[head]);
    }
    for (int64_t head : llvm::seq(sizes.headsPerTeam)) {
      Lanes result = sumOfLanes(products[head]) * op.getScale().convertToDouble();
      if (op.getBias())
        result = result + load(op.getBias(), op.getBiasLayout(), firstHead + head, 0, key);
      if (op.getMask())
        result = select(load(op.getMask(), op.getMaskLayout(), firstHead + head, 0, key), result,
                        -infinity);
      worker.store(result, scores, head * keysPerTile + place);
    }
  }

  /// Turns a head's scores into weights. Returns the factor for its earlier sums.
  Lanes weigh(const Expr &head) {
    auto placeOf = [&](const Expr &part) { return head * keysPerTile + vectorAt(part); };
    Lanes before = worker.load(own, largestAt(head)), largest = before;
    for (int64_t part : llvm::seq(keysPerTile / lanes))
      largest = larger(worker.load(scores, placeOf(part), lanes), largest);
    largest = foldLanes(largest, larger);
    Values total = worker.forEach(0, keysPerTile / lanes, {worker.zeros(b.getF32Type(), lanes)},
                                  [&](const Expr &part, const Values &sum) -> Values {
                                    Lanes weights = weightOf(
                                        worker.load(scores, placeOf(part), lanes), largest);
                                    worker.store(weights, scores, placeOf(part), lanes);
                                    return {weights + Lanes(b, sum[0])};
                                  });
    Lanes factor = weightOf(before, largest);
    worker.store(largest, own, largestAt(head));
    worker.store(worker.load(own, totalAt(head)) * factor + sumOfLanes({b, total[0]}), own,
                 totalAt(head));
    return factor;
  }

  void addValues(const Expr &head, const Expr &firstKey, const Expr &count) {
    constexpr int64_t mostVectors = 8;
    Lanes factor = weigh(head);
    for (int64_t first = 0, all = sizes.valueSize / lanes; first < all; first += mostVectors) {
      auto parts = llvm::seq(first, std::min(first + mostVectors, all));
      Values sums = llvm::map_to_vector<8>(parts, [&](int64_t part) -> Value {
        return worker.load(own, sumsAt(head) + vectorAt(part), lanes) * factor;
      });
      sums = worker.forEach(0, count, sums, [&](const Expr &place, Values next) {
        Lanes weight = worker.load(scores, head * keysPerTile + place);
        for (auto [part, sum] : llvm::zip_equal(parts, next))
          sum = multiplyAdd(
              worker.isa,
              load(op.getValue(), op.getValueLayout(), keyHead, firstKey + place, vectorAt(part)),
              weight, {b, sum});
        return next;
      });
      for (auto [part, sum] : llvm::zip_equal(parts, sums))
        worker.store(sum, own, sumsAt(head) + vectorAt(part), lanes);
    }
  }

  void attend(const Expr &firstKey) {
    worker.forEach(sizes.headsPerTeam * keysPerTile / lanes, [&](const Expr &part) {
      worker.store(number(-infinity), scores, vectorAt(part), lanes);
    });
    Values end = worker.forEach(
        0, worker.name(min(sizes.keys - firstKey, keysPerTile), keysPerTile + 1), {worker.value(0)},
        [&](const Expr &place, const Values &before) {
          return worker.orElse(isSetForAnyHead(op.getMask(), op.getMaskLayout(), firstKey + place),
                               before, [&]() -> Values {
                                 score(firstKey, place);
                                 return {worker.value(place + 1)};
                               });
        });
    Expr count = worker.variable(end[0], keysPerTile + 1);
    worker.forEach(sizes.headsPerTeam, [&](const Expr &head) { addValues(head, firstKey, count); });
  }

  void finish(const Expr &head) {
    int64_t splits = op.getSplits();
    auto ofSplit = [&](int64_t split) {
      return worker.offset(partials, splits > 1 ? (team * splits + split) * floatsPerTask() : 0);
    };
    Lanes largest = number(-infinity), total = number(0);
    for (int64_t split : llvm::seq(splits))
      largest = larger(largest, worker.load(ofSplit(split), largestAt(head)));
    SmallVector<Lanes> factors;
    for (int64_t split : llvm::seq(splits)) {
      factors.push_back(weightOf(worker.load(ofSplit(split), largestAt(head)), largest));
      total = total + factors.back() * worker.load(ofSplit(split), totalAt(head));
    }
    Array output = worker.arrayOf(op.getOutput());
    worker.forEach(sizes.valueSize / lanes, [&](const Expr &part) {
      Lanes sum = worker.zeros(b.getF32Type(), lanes);
      for (int64_t split : llvm::seq(splits))
        sum = sum +
              worker.load(ofSplit(split), sumsAt(head) + vectorAt(part), lanes) * factors[split];
      worker.store(narrow(worker.isa, sum / select(total.equals(0), 1, total), output.element),
                   output, (team * sizes.headsPerTeam + head) * sizes.valueSize + vectorAt(part),
                   lanes);
    });
  }

  Worker &worker;
  ImplicitLocOpBuilder &b;
  kernel::DecodeAttentionOp op;
  DecodeSizes sizes;
  /// In f32: the team's queries, the scores of the tile at hand, and the sums of all tasks.
  Array queries, scores, partials;
  /// Of the task at hand.
  Array own;
  Expr team, batch, firstHead, keyHead;
};

} // namespace

void emitDecodeAttention(Worker &worker, kernel::DecodeAttentionOp op) {
  DecodeEmitter(worker, op).emit();
}

} // namespace tcc::cpu
