// Row, column and scan kernels.
//
// A body is a sequence of stages, and each is one pass along `r`. If a thread's share is small, the
// passes are unrolled over the same points, so that values stay in registers; otherwise each is a
// loop that computes what it needs anew. The arithmetic and its order are the same either way.
//
// A thread past the end of the space works on the last point again, with its stores and its
// contributions turned off. That keeps the loads free of branches and every thread at the barriers.
#include "ColumnTotals.h"
#include "Spaces.h"
#include "Stages.h"
#include "tcc/Support/Error.h"

#include <deque>
#include <numbers>

using namespace mlir;
using tcc::kernel::Combiner;

namespace tcc::emit {
namespace {

ThreadGroup threadGroupOf(Thread &thread, kernel::SpaceOp space) {
  return {thread, space.getThreadsPerReduction(), space.getKind() == kernel::Kind::Column};
}

/// A thread group's place in a space of [outer, length] or [outer, length, columns].
struct Placement {
  /// The block's thread groups take neighbouring places, from `first`.
  Placement(Thread &thread, kernel::SpaceOp space, const Expr &first)
      : group(threadGroupOf(thread, space)), outer(thread, space.getVectorWidth()),
        number(first + group.number()) {
    exists = thread.holds(space.getNumThreadGroups() - 1 - number);
    number = thread.clamp(number, space.getNumThreadGroups());
    if (space.getKind() == kernel::Kind::Row) {
      outer.bind("o", number);
      return;
    }
    ShapeRef sizes = space.getSizes();
    Index index = delinearize(number, {sizes[0], floorDiv(sizes[2], space.getVectorWidth())});
    outer.bind("o", index[0]);
    outer.bindAcrossLanes("c", index[1]);
  }

  ThreadGroup group;
  /// Holds what does not depend on `r`.
  Point outer;
  Expr number;
  Value exists;
};

/// An `exp_sum` keeps two totals: the largest value so far, and the sum of exp(value - largest).
class ExpSum {
public:
  explicit ExpSum(ImplicitLocOpBuilder &b) : b(b) {}

  /// The largest starts finite, so that terms of -inf give zero and not NaN.
  Values start(Type type) {
    APFloat least = APFloat::getLargest(cast<FloatType>(type).getFloatSemantics(), true);
    return {arith::ConstantOp::create(b, b.getFloatAttr(type, least)),
            identityOf(b, Combiner::Sum, type)};
  }

  Values add(ArrayRef<Value> totals, Values terms) {
    Value largest = combine(b, Combiner::Max, totals[0], combinePairwise(b, Combiner::Max, terms));
    for (Value &term : terms)
      term = exponential(term, largest);
    return {largest, math::FmaOp::create(b, totals[1], exponential(totals[0], largest),
                                         combinePairwise(b, Combiner::Sum, terms))};
  }

  /// A thread's part of the result, once the largest of the row is known.
  Value share(ArrayRef<Value> totals, Value largest) {
    return arith::MulFOp::create(b, totals[1], exponential(totals[0], largest));
  }

  /// Only a row of nothing but -inf sums to zero, and there x - max(x) is NaN.
  Value finish(Value sum) {
    Value isZero = arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, sum,
                                         identityOf(b, Combiner::Sum, sum.getType()));
    FloatAttr nan = b.getFloatAttr(sum.getType(), std::numeric_limits<double>::quiet_NaN());
    return arith::SelectOp::create(b, isZero, arith::ConstantOp::create(b, nan), sum);
  }

private:
  /// A third of the instructions of `exp`. Rounding the exponent costs a term about an ulp for each
  /// unit that it lies below the largest, by when it hardly counts.
  Value exponential(Value x, Value shift) {
    Value scale = arith::ConstantOp::create(b, b.getFloatAttr(x.getType(), std::numbers::log2e));
    return math::Exp2Op::create(
        b, arith::MulFOp::create(b, arith::SubFOp::create(b, x, shift), scale));
  }

  ImplicitLocOpBuilder &b;
};

/// Emits the body for one place of each thread group.
class ReductionEmitter {
public:
  ReductionEmitter(Thread &thread, kernel::SpaceOp space, const Expr &first,
                   ColumnTotals *columns = nullptr)
      : thread(thread), b(thread.b), space(space), stages(*space.getBody()),
        place(thread, space, first), columns(columns), vectorWidth(space.getVectorWidth()),
        isRow(space.getKind() == kernel::Kind::Row), length(space.getSizes()[1]),
        chunks(isRow ? floorDiv(length - (space.getPeeled() ? vectorWidth - 1 : 0), vectorWidth)
                     : length) {
    if (space.getPeeled()) {
      rowStart = length * place.number;
      firstChunk = thread.variable(thread.value(ceilDiv(rowStart, vectorWidth)),
                                   ceilDiv(length * space.getNumThreadGroups(), vectorWidth));
    }
    if (isRow && length.isConstant() && chunks * vectorWidth != length)
      leftOver.push_back(chunkOfLeftOver());
    if (!columns && !fitsInRegisters())
      return;
    for (int64_t first = 0; first < chunks.range().max; first += place.group.size()) {
      Expr chunk = place.group.member() + first;
      unrolled.push_back({pointAt(thread.clamp(chunk, chunks)), thread.holds(chunks - 1 - chunk)});
    }
  }

  void emit() {
    // Few blocks of a row tile fit on a multiprocessor, so each must have a whole row under way.
    if (columns)
      for (Operation *op : stages.select(0, /*varies=*/true))
        if (isa<kernel::LoadOp>(op))
          for (Chunk &chunk : unrolled)
            chunk.point.emit(op);
    Value isLeader = thread.both(place.exists, thread.holds(-place.group.member()));
    for (int64_t stage : llvm::seq(stages.count())) {
      for (Operation *op : stages.select(stage, /*varies=*/false))
        place.outer.emit(op, isLeader);
      if (Pass pass = passOf(stage); !pass.effects.empty() || !pass.reductions.empty())
        finish(pass, run(pass));
    }
  }

private:
  struct Pass {
    SmallVector<Operation *> loads, effects;
    SmallVector<kernel::ReduceOp> reductions;
  };
  struct Chunk {
    Point point;
    Value exists;
  };
  using Chunks = std::deque<Chunk>;

  Pass passOf(int64_t stage) const {
    Pass pass;
    for (Operation *op : stages.select(stage, /*varies=*/true))
      if (op->getNumResults() == 0)
        pass.effects.push_back(op);
    SmallVector<Operation *> roots = pass.effects;
    for (Operation *op : stages.select(stage + 1, /*varies=*/false)) {
      if (auto reduction = dyn_cast<kernel::ReduceOp>(op)) {
        pass.reductions.push_back(reduction);
        roots.push_back(op);
      }
    }
    pass.loads = stages.loadsFor(roots);
    return pass;
  }

  bool fitsInRegisters() const {
    if (chunks.range().min < 1 || chunks.range().max > mostInRegisters * place.group.size())
      return false;
    int64_t elements = llvm::divideCeilSigned(chunks.range().max, place.group.size()) * vectorWidth;
    // More than half of a thread's registers are left for temporaries.
    int64_t budget =
        std::min((thread.target.getRegistersPerThread() + 1) * 3 / 8,
                 thread.target.getRegistersPerCore() * 7 / 16 / thread.threadsPerBlock());
    return elements <= mostInRegisters && elements * stages.mostWordsKept() <= budget;
  }

  Point pointAt(const Expr &chunk) const {
    Point point(thread, vectorWidth, &place.outer);
    // In a peeled row `rowStart` cancels in a dense address, and leaves a multiple of the vector
    // width.
    if (isRow)
      point.bindAcrossLanes("r", firstChunk + chunk, -rowStart);
    else
      point.bind("r", chunk);
    return point;
  }

  /// The elements before a row's first chunk and after its last: one for each of the first members.
  Chunk chunkOfLeftOver() {
    Expr count = length - chunks * vectorWidth;
    Expr own = thread.clamp(place.group.member(), count);
    Type word = b.getI64Type();
    Value position =
        thread.choose(thread.holds(own - (firstChunk * vectorWidth - rowStart)),
                      thread.value(own + chunks * vectorWidth, word), thread.value(own, word));
    Point point(thread, 1, &place.outer);
    point.bind("r", thread.variable(position, length));
    return {std::move(point), thread.holds(count - 1 - place.group.member())};
  }

  /// A row's lanes belong to one result, and a column's each to their own.
  int64_t resultsPerThread() const { return isRow ? 1 : vectorWidth; }
  int64_t totalsOf(kernel::ReduceOp reduction) const {
    return reduction.getCombiner() == Combiner::ExpSum ? 2 : resultsPerThread();
  }

  /// How many chunks a turn of the loop takes, so that enough loads are under way.
  int64_t chunksPerTurn(const Pass &pass) {
    constexpr size_t mostOperations = 64;
    constexpr int64_t enoughBytes = 32;
    int64_t bytes = 0;
    for (Operation *load : pass.loads)
      bytes += vectorWidth * storedBytes(load->getResult(0).getType());
    int64_t count = bytes > enoughBytes ? 1 : 4 * bytes <= enoughBytes ? 4 : 2;
    bool pays = bytes > 0 && chunks.hint() >= 2 * count * place.group.size() &&
                llvm::hasNItemsOrLess(*space.getBody(), mostOperations);
    return pays ? count : 1;
  }

  Values run(Pass &pass) {
    Values totals;
    for (kernel::ReduceOp reduction : pass.reductions) {
      if (reduction.getCombiner() == Combiner::ExpSum)
        totals.append(ExpSum(b).start(reduction.getType()));
      else
        totals.append(resultsPerThread(),
                      identityOf(b, reduction.getCombiner(), reduction.getType()));
    }
    if (unrolled.empty()) {
      int64_t count = chunksPerTurn(pass);
      Expr inWholeTurns = count == 1 ? chunks : chunks - mod(chunks, count * place.group.size());
      totals = runLoop(pass, 0, inWholeTurns, count, totals);
      if (inWholeTurns != chunks)
        totals = runLoop(pass, inWholeTurns, chunks, 1, totals);
    }
    totals = visit(pass, leftOver, visit(pass, unrolled, std::move(totals)));
    return isRow && !length.isConstant() && mod(length, vectorWidth) != 0 ? runRest(pass, totals)
                                                                          : totals;
  }

  /// What the vectors leave over of a row whose length is known only at run time.
  Values runRest(Pass &pass, const Values &totals) {
    return thread.loop(chunks * vectorWidth + place.group.member(), length, place.group.size(),
                       totals, [&](const Expr &position, Values before) {
                         Chunks one = {{Point(thread, 1, &place.outer), Value()}};
                         one.front().point.bind("r", position);
                         return visit(pass, one, std::move(before));
                       });
  }

  Values runLoop(Pass &pass, const Expr &begin, const Expr &end, int64_t count,
                 const Values &totals) {
    int64_t step = place.group.size();
    return thread.loop(begin + place.group.member(), end, count * step, totals,
                       [&](const Expr &position, Values before) {
                         Chunks turn;
                         for (int64_t k : llvm::seq(count))
                           turn.push_back({pointAt(position + k * step), Value()});
                         return visit(pass, turn, std::move(before));
                       });
  }

  Values visit(Pass &pass, Chunks &some, Values totals) {
    for (Chunk &chunk : some)
      for (Operation *load : pass.loads)
        chunk.point.emit(load);
    for (auto [number, chunk] : llvm::enumerate(some)) {
      MutableArrayRef<Value> rest = totals;
      for (kernel::ReduceOp reduction : pass.reductions) {
        reduce(reduction, chunk, rest.take_front(totalsOf(reduction)));
        rest = rest.drop_front(totalsOf(reduction));
      }
      for (Operation *effect : pass.effects) {
        if (auto sum = dyn_cast<kernel::AccumulateOp>(effect))
          columns->add(sum, static_cast<int64_t>(number), chunk.point.get(sum.getValue()),
                       place.exists);
        else
          chunk.point.emit(effect, thread.both(place.exists, chunk.exists));
      }
    }
    return totals;
  }

  void reduce(kernel::ReduceOp reduction, Chunk &chunk, MutableArrayRef<Value> totals) {
    Combiner combiner = reduction.getCombiner();
    Values terms = chunk.point.get(reduction.getValue());
    terms.resize(chunk.point.numLanes(), Value(terms.front()));
    if (combiner == Combiner::ExpSum) {
      terms = ExpSum(b).add(totals, terms);
    } else {
      if (isRow)
        terms = {combinePairwise(b, combiner, terms)};
      for (auto [total, term] : llvm::zip_equal(totals, terms))
        term = combine(b, combiner, total, term);
    }
    for (auto [total, next] : llvm::zip_equal(totals, terms))
      total = thread.choose(chunk.exists, next, total);
  }

  void finish(Pass &pass, ArrayRef<Value> totals) {
    SmallVector<Partial> largest;
    ArrayRef<Value> rest = totals;
    for (kernel::ReduceOp reduction : pass.reductions) {
      if (reduction.getCombiner() == Combiner::ExpSum)
        largest.push_back({Combiner::Max, rest.front()});
      rest = rest.drop_front(totalsOf(reduction));
    }
    place.group.reduce(largest);

    SmallVector<Partial> partials;
    const Partial *next = largest.begin();
    for (kernel::ReduceOp reduction : pass.reductions) {
      if (reduction.getCombiner() == Combiner::ExpSum)
        partials.push_back({Combiner::Sum, ExpSum(b).share(totals, (next++)->value)});
      else
        for (Value total : totals.take_front(resultsPerThread()))
          partials.push_back({reduction.getCombiner(), total});
      totals = totals.drop_front(totalsOf(reduction));
    }
    place.group.reduce(partials);

    next = partials.begin();
    for (kernel::ReduceOp reduction : pass.reductions) {
      PerLane<Value> results;
      while (std::ssize(results) < resultsPerThread())
        results.push_back((next++)->value);
      if (reduction.getCombiner() == Combiner::ExpSum)
        results = {ExpSum(b).finish(results.front())};
      place.outer.set(reduction, std::move(results));
    }
  }

  Thread &thread;
  ImplicitLocOpBuilder &b;
  kernel::SpaceOp space;
  Stages stages;
  Placement place;
  ColumnTotals *columns;
  int64_t vectorWidth;
  bool isRow;
  Expr length;
  /// How many steps of whole vectors one thread alone would take along `r`.
  Expr chunks;
  /// Of a peeled row, in the whole space: its first element, and its first whole chunk.
  Expr rowStart, firstChunk;
  Chunks unrolled, leftOver;
};

void emitRowTile(Thread &thread, kernel::SpaceOp space, int64_t rows, const Expr &block) {
  ThreadGroup group = threadGroupOf(thread, space);
  require(rows % group.groupsPerBlock() == 0,
          "a row tile must have as many rows for each thread group");
  ColumnTotals columns(thread, space, group);
  bool sharesMemory = group.size() > warpSize && !space.getOps<kernel::ReduceOp>().empty();
  columns.totals = thread.loop(
      Expr(0), rows / group.groupsPerBlock(), 1, columns.totals,
      [&](const Expr &turn, Values before) {
        columns.totals = std::move(before);
        ReductionEmitter(thread, space, block * rows + turn * group.groupsPerBlock(), &columns)
            .emit();
        if (sharesMemory) // The next row's reductions write where this one's read.
          thread.barrier();
        return columns.totals;
      });
  columns.store(block);
}

} // namespace

void emitReduction(Thread &thread, kernel::SpaceOp space, const Expr &block) {
  thread.when(thread.holds(space.getNumThreadGroups() - 1), [&] {
    if (std::optional<int64_t> rows = space.getRowTile())
      emitRowTile(thread, space, *rows, block);
    else
      ReductionEmitter(thread, space, block * threadGroupOf(thread, space).groupsPerBlock()).emit();
  });
}

void emitScan(Thread &thread, kernel::SpaceOp space, const Expr &block) {
  auto scans = space.getOps<kernel::ScanOp>();
  require(llvm::hasSingleElement(scans) && space.getThreadsPerReduction() <= warpSize,
          "a scan kernel holds one scan, by a warp at most");
  kernel::ScanOp scan = *scans.begin();
  ImplicitLocOpBuilder &b = thread.b;
  Placement place(thread, space, block * threadGroupOf(thread, space).groupsPerBlock());
  Expr length = space.getSizes()[1];
  Value zero = identityOf(b, Combiner::Sum, scan.getType());
  thread.loop(Expr(0), length, place.group.size(), {zero},
              [&](const Expr &first, Values carry) -> Values {
                Expr position = first + place.group.member();
                Value exists = thread.both(place.exists, thread.holds(length - 1 - position));
                Point point(thread, 1, &place.outer);
                point.bind("r", thread.clamp(position, length));
                // What a thread past the end adds reaches only others past the end.
                auto [upToHere, all] = place.group.scan(point.get(scan.getValue()).front());
                point.set(scan, {combine(b, Combiner::Sum, carry[0], upToHere)});
                for (Operation &op : *space.getBody())
                  point.emit(&op, exists);
                return {combine(b, Combiner::Sum, carry[0], all)};
              });
}

} // namespace tcc::emit
