#include "Schedule.h"

#include "Threads.h"

#include <numeric>

using namespace mlir;
using namespace tcc::prim;

namespace tcc::cuda {
namespace {

using fusion::flatPosition;
using fusion::Node;
using fusion::Read;

int64_t widthOf(Value value) { return byteWidth(typeOf(value).getDtype()); }

TargetAttr targetOf(const fusion::KernelPlan &plan) {
  return prim::targetOf(plan.members().front()->op);
}

class Scheduler {
public:
  explicit Scheduler(const fusion::KernelPlan &plan)
      : plan(plan), nodes(plan.members()), numPoints(plan.points()), target(targetOf(plan)) {
    if (plan.reduction())
      space.emplace(*plan.reduction(), target);
  }

  bool rowTileFitsInRegisters() const;
  fusion::Schedule schedule() const;

private:
  std::optional<Shape> findTransposition() const;
  int64_t maxLoopVectorWidth() const;
  std::optional<ThreadLayout> findRaggedRows() const;
  std::optional<int64_t> findUnrollDistance(int64_t vectorWidth) const;

  const fusion::KernelPlan &plan;
  ArrayRef<Node *> nodes;
  const Expr &numPoints;
  TargetAttr target;
  std::optional<ThreadLayout> space;
};

/// For each of its elements a thread holds the totals, all that it loads, and two values that wait
/// for the row's reductions. The estimate was fitted to what ptxas reports for norms.
bool Scheduler::rowTileFitsInRegisters() const {
  // A row that leaves some threads short has more addresses and conditions to keep.
  int64_t elements = space->elementsPerThread();
  int64_t wordsOfTheRest = space->length == elements * space->threadsPerReduction() ? 24 : 40;
  int64_t totals = llvm::count_if(nodes, [](Node *n) { return n->rowTile().has_value(); });
  bool reducesRows = llvm::any_of(nodes, [](Node *n) { return n->space && !n->rowTile(); });
  int64_t bytes = 4 * totals + (reducesRows ? 8 : 0);
  for (const Read *read : plan.distinctReads()) {
    if (read->elements == numPoints)
      bytes += widthOf(read->source);
    else if (read->elements == space->length) // It is loaded and widened once, for all rows.
      bytes += std::max<int64_t>(widthOf(read->source), 4);
  }
  int64_t threads = kernel::SpaceOp::threadsFor(space->threadsPerReduction(), 1);
  return elements * bytes / 4 + wordsOfTheRest <= target.getRegistersPerCore() / threads;
}

/// Looks for a read whose neighbours in memory are far apart in the result: its address has the
/// terms `(i floordiv s) mod across` and `k * (i mod along)`, where `along` divides `s`.
std::optional<Shape> Scheduler::findTransposition() const {
  constexpr int64_t shortestSide = kernel::SpaceOp::tileSize / 2;
  for (const Node *member : nodes) {
    for (const Read &read : member->reads) {
      if (!read.address)
        continue;
      std::optional<Expr> stride, across, along;
      for (const Term &term : read.address->terms()) {
        const Atom *atom = term.factors.back().get();
        bool isMod = atom->kind == Atom::Kind::Mod;
        if (isMod && atom->lhs == flatPosition(numPoints) &&
            (term.coefficient > 1 || term.factors.size() > 1))
          along = atom->rhs;
        if (term.coefficient != 1 || term.factors.size() != 1 || (isMod && atom->lhs.isConstant()))
          continue;
        const Atom *quotient = isMod ? atom->lhs.terms().front().factors.back().get() : atom;
        if (quotient->kind == Atom::Kind::FloorDiv && quotient->lhs == flatPosition(numPoints)) {
          stride = quotient->rhs;
          across = isMod ? atom->rhs : floorDiv(numPoints, *stride);
        }
      }
      if (!stride || !across || !along || across->hint() < shortestSide ||
          along->hint() < shortestSide)
        continue;
      Shape sizes = {floorDiv(numPoints, *stride * *across), *across, floorDiv(*stride, *along),
                     *along};
      if (product(sizes) == numPoints)
        return sizes;
    }
  }
  return std::nullopt;
}

/// Enough lanes for one vector of the widest buffer that is as large as the loop. With more, each
/// of its accesses would skip every other half of a sector.
int64_t Scheduler::maxLoopVectorWidth() const {
  int64_t narrowest = 8, widest = 2;
  auto consider = [&](Value buffer, bool isLarge) {
    narrowest = std::min(narrowest, widthOf(buffer));
    widest = std::max(widest, isLarge ? widthOf(buffer) : 0);
  };
  for (const Node *member : nodes) {
    // These loop, or write apart, for each element; vectors would only serialize that.
    if (isa<SearchOp, PlaceOp>(member->op))
      return 1;
    if (plan.stores(member))
      consider(member->result(), true);
  }
  for (const Read *read : plan.distinctReads())
    consider(read->source, read->address && read->elements == numPoints);
  return target.getVectorBytes() / (narrowest < 8 ? std::min<int64_t>(widest, 4) : 8);
}

/// Where vectors would straddle long rows that each have a value of their own, as in the gradient
/// of a cross entropy, a loop would load that value, and compute from it, once for each lane.
std::optional<ThreadLayout> Scheduler::findRaggedRows() const {
  constexpr int64_t fewestRows = 64;
  if (llvm::any_of(nodes, std::mem_fn(&Node::worksInPlace)))
    return std::nullopt;
  int64_t vectorWidth = maxLoopVectorWidth();
  for (const Read *read : plan.distinctReads()) {
    if (!read->address || !numPoints.isConstant() || read->elements.hint() < fewestRows)
      continue;
    Expr length = floorDiv(numPoints, read->elements);
    if (length * read->elements == numPoints && mod(length, vectorWidth) != 0 &&
        length.hint() >= ThreadLayout::shortestRagged &&
        *read->address == floorDiv(flatPosition(numPoints), length))
      return ThreadLayout({read->elements, length, 1,
                           kernel::OrderAttr::get(target.getContext(), vectorWidth, /*peeled=*/true,
                                                  /*threads=*/0)},
                          target);
  }
  return std::nullopt;
}

/// A thread takes both halves of a concatenation, which then needs no branch and, in a rotary
/// embedding, no second load. Otherwise it takes two vectors if too few bytes would be under
/// way.
std::optional<int64_t> Scheduler::findUnrollDistance(int64_t vectorWidth) const {
  constexpr int64_t mostToDouble = 64;
  int64_t operations = 0;
  for (const Node *member : nodes) {
    if (isa<SearchOp, PlaceOp, SegmentSumOp>(member->op))
      return std::nullopt;
    operations += member->operations;
  }
  if (operations > mostToDouble)
    return std::nullopt;

  for (const Node *member : nodes) {
    for (const Expr &condition : member->conditions) {
      int64_t half = -condition.constantTerm();
      if (half >= 2 * vectorWidth && half % (2 * vectorWidth) == 0 &&
          mod(numPoints, 2 * half) == 0 &&
          condition == mod(flatPosition(numPoints), 2 * half) - half)
        return half;
    }
  }

  int64_t enoughBytes = target.getBytesInFlightPerCore() / target.getThreadsPerCore();
  int64_t fewestThreads = 4 * target.getThreadsToFill();
  int64_t bytes = 0;
  for (const Read *read : plan.distinctReads())
    bytes += read->elements == numPoints ? vectorWidth * widthOf(read->source) : 0;
  int64_t ofWarp = warpSize * vectorWidth;
  if (bytes > 0 && bytes < enoughBytes && numPoints.hint() / vectorWidth >= fewestThreads &&
      mod(numPoints, 2 * ofWarp) == 0)
    return ofWarp;
  return std::nullopt;
}

fusion::Schedule Scheduler::schedule() const {
  using kernel::Kind;
  fusion::Schedule result;
  if (space) {
    Shape sizes = {space->outer, space->length, space->columns};
    if (isa<CumulativeOp>(nodes.front()->op))
      result = {Kind::Scan, sizes, 1,
                space->isRow() ? std::min(space->threadsPerReduction(), warpSize) : 1};
    else if (space->isRow())
      result = {Kind::Row,
                {space->outer, space->length},
                space->vectorWidth,
                space->threadsPerReduction()};
    else
      result = {Kind::Column, sizes, space->vectorWidth, space->threadsPerReduction()};
    result.rowTile = plan.rowTile();
    result.peeled = space->peeled;
  } else if (std::optional<ShapeRef> matrix = plan.transposedSizes()) {
    result = {Kind::Tile, Shape(*matrix), /*vectorWidth=*/8};
  } else if (std::optional<Shape> sizes = findTransposition()) {
    result = {Kind::Transpose, *sizes};
  } else if (std::optional<ThreadLayout> rows = findRaggedRows()) {
    result = {
        Kind::Row, {rows->outer, rows->length}, rows->vectorWidth, rows->threadsPerReduction()};
    result.peeled = true;
  } else {
    result = {Kind::Loop, {numPoints}, std::gcd(maxLoopVectorWidth(), numPoints.knownDivisor())};
    result.unrollDistance = findUnrollDistance(result.vectorWidth);
    result.seldom = nodes.front()->isSeldom();
  }
  if (!result.sizes.back().isConstant() && !result.unrollDistance &&
      (result.kind == Kind::Loop || result.kind == Kind::Column))
    result.maxVectorWidth = maxLoopVectorWidth();
  return result;
}

} // namespace

const char *whyTooLarge(const fusion::KernelPlan &plan) {
  return plan.rowTile() && !Scheduler(plan).rowTileFitsInRegisters()
             ? "the totals of so many columns would not fit in registers"
             : nullptr;
}

bool canRunInLastBlock(const fusion::KernelPlan &first, const fusion::KernelPlan &second) {
  ThreadLayout main(*first.reduction(), targetOf(first)), last(*second.reduction(), main.target);
  Expr groups = last.isRow() ? last.outer : floorDiv(last.numResults(), last.vectorWidth);
  // A wider block would multiply a column kernel's shared memory.
  int64_t threads = kernel::SpaceOp::threadsFor(main.threadsPerReduction(),
                                                main.isRow() ? last.threadsPerReduction() : 1);
  bool isTooWide =
      !last.isRow() && last.threadsPerReduction() > 1 && threads > kernel::SpaceOp::usualBlockSize;
  return !isTooWide && provablyLessOrEqual(groups * last.threadsPerReduction(), threads);
}

fusion::Schedule schedule(const fusion::KernelPlan &plan) { return Scheduler(plan).schedule(); }

} // namespace tcc::cuda
