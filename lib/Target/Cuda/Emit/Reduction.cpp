// Row and column kernels.
//
// A body is a sequence of stages, and each is one pass along `r`. If a thread's share is small, the
// passes are unrolled over the same points, so that values stay in registers; otherwise each is a
// loop that computes what it needs anew. The arithmetic and its order are the same either way.
//
// A thread past the end of the space works on the last point again, with its stores and its
// contributions turned off. That keeps the loads free of branches and every thread at the barriers.
#include "ColumnTotals.h"
#include "Emit/Stages.h"
#include "OnePass.h"
#include "Placement.h"
#include "Spaces.h"
#include "tcc/Support/Error.h"

#include <deque>

using namespace mlir;
using tcc::kernel::Combiner;

namespace tcc::emit {
namespace {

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
  struct Reducer {
    kernel::ReduceOp op;
    /// Null unless the combiner is of that kind.
    std::unique_ptr<OnePass> onePass;
    /// Where its totals are among those of the pass.
    size_t first = 0, count = 0;
  };
  struct Pass {
    SmallVector<Operation *> loads, effects;
    SmallVector<Reducer, 0> reductions;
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
        pass.reductions.push_back(
            {reduction, OnePass::of(thread, reduction, resultsPerThread(), length)});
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
    for (auto &[op, onePass, first, count] : pass.reductions) {
      first = totals.size();
      totals.append(
          onePass ? onePass->start()
                  : Values(resultsPerThread(), identityOf(b, op.getCombiner(), op.getType())));
      count = totals.size() - first;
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
      for (Reducer &reduction : pass.reductions)
        reduce(reduction, chunk, MutableArrayRef(totals).slice(reduction.first, reduction.count));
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

  void reduce(Reducer &reduction, Chunk &chunk, MutableArrayRef<Value> totals) {
    Combiner combiner = reduction.op.getCombiner();
    Values terms = chunk.point.get(reduction.op.getValue());
    terms.resize(chunk.point.numLanes(), Value(terms.front()));
    if (reduction.onePass) {
      terms = reduction.onePass->add(totals, terms);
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
    SmallVector<Partial> proposals;
    for (auto &[op, onePass, first, count] : pass.reductions)
      for (int64_t result : llvm::seq(onePass ? resultsPerThread() : 0))
        proposals.push_back(onePass->proposal(totals.slice(first, count), result));
    place.group.reduce(proposals);

    SmallVector<Partial> partials;
    const Partial *next = proposals.begin();
    for (auto &[op, onePass, first, count] : pass.reductions)
      for (int64_t result : llvm::seq(resultsPerThread()))
        partials.push_back(onePass
                               ? Partial{Combiner::Sum, onePass->share(totals.slice(first, count),
                                                                       result, (next++)->value)}
                               : Partial{op.getCombiner(), totals[first + result]});
    place.group.reduce(partials);

    next = partials.begin();
    for (Reducer &reduction : pass.reductions) {
      PerLane<Value> results;
      for (; std::ssize(results) < resultsPerThread(); ++next)
        results.push_back(reduction.onePass ? reduction.onePass->finish(next->value) : next->value);
      place.outer.set(reduction.op, std::move(results));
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

} // namespace tcc::emit
