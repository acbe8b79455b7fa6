#include "KernelPlan.h"

#include "plan/Plan.h"
#include "tcc/Analysis/CallLowering.h"

#include <numeric>

using namespace mlir;
using namespace tcc::prim;

namespace tcc::fusion {
namespace {

// These bound the registers, the shared memory and the compile time of one kernel.
constexpr int64_t mostOperations = 320;
constexpr size_t mostMembers = 32;
constexpr size_t mostBuffers = 48;
constexpr int64_t mostReductions = 8;

int64_t widthOf(Value value) { return byteWidth(typeOf(value).getDtype()); }

Expr flatPosition(const Expr &points) { return Expr::index("i", points); }

} // namespace

Node::Node(Operation *op, const Anchors &anchors) : op(op), space(reductionSpaceOf(op)) {
  if (isLibraryCall()) {
    for (OpOperand &operand : op->getOpOperands())
      reads.push_back({storedValueOf(operand)});
    return;
  }
  points = product(domainOf(op));
  Block scratch;
  DenseMap<Value, Value> buffers;
  BodyBuilder body(anchors, &scratch, op->getContext(), [&](Value stored) {
    Value &buffer = buffers[stored];
    return buffer ? buffer : buffer = scratch.addArgument(stored.getType(), stored.getLoc());
  });
  body.compute(op, flatPosition(points));
  llvm::append_range(reads, body.reads());
  llvm::append_range(conditions, body.conditions());
  operations = llvm::count_if(scratch, [](Operation &op) { return !isa<arith::ConstantOp>(op); });
}

void Node::updates(Value state) {
  auto ofState = llvm::make_filter_range(reads, [&](const Read &r) { return r.source == state; });
  if (!isLibraryCall() && !space && !ofState.empty() &&
      llvm::all_of(ofState, [&](const Read &r) { return r.address == flatPosition(points); }))
    overwritten = state;
}

std::variant<KernelPlan, const char *> KernelPlan::of(SmallVector<Node *> members) {
  KernelPlan plan;
  plan.nodes = std::move(members);
  for (const Node *member : plan.nodes) {
    if (member->space && plan.space && *member->space != *plan.space)
      return "the two reduce over different dimensions";
    if (member->space)
      plan.space = member->space;
  }
  plan.numPoints = plan.space ? plan.space->numElements() : plan.nodes.front()->points;
  if (const char *reason = plan.nodes.size() > 1 ? plan.whyIllegal() : nullptr)
    return reason;
  return plan;
}

const char *KernelPlan::whyIllegal() const {
  int64_t operations = 0;
  int64_t reductions = 0;
  llvm::SmallDenseSet<Value, 16> buffers;
  for (const Node *member : nodes) {
    if (auto call = dyn_cast<CallLowering>(member->op))
      return call.whyUnfused();
    if (isa<WhileOp>(member->op))
      return "a loop runs its own kernels";
    if (isa<CallOp>(member->op))
      return "a function, such as a parameter's update, runs its own kernels";
    if (member->worksInPlace() && (space || transposedSizes()))
      return "state is updated in place, which only an elementwise kernel can do";
    if (isa<TransposedCopyOp>(member->op) && (space || domainOf(member->op) != *transposedSizes()))
      return "a transposed copy is written in tiles of its own shape";
    if (isa<CumsumOp>(member->op))
      return "a scan is a kernel of its own";
    if (member->points != numPoints && (!space || member->points != space->numResults()))
      return "the two have different numbers of elements";
    operations += member->operations;
    reductions += member->space.has_value();
    buffers.insert(member->result());
    for (const Read &read : member->reads)
      buffers.insert(read.source);
  }
  if (operations > mostOperations || nodes.size() > mostMembers || buffers.size() > mostBuffers ||
      reductions > mostReductions)
    return "the kernel would be too large";
  if (llvm::any_of(nodes, [&](Node *n) { return bandOf(n->op) && bandOf(n->op) != band(); }))
    return "the two reduce over different dimensions";
  if (band() && !bandFitsInRegisters())
    return "the totals of so many columns would not fit in registers";

  for (const Node *member : nodes) {
    Expr position = flatPosition(member->points);
    for (const Read &read : member->reads) {
      const Node *producer = memberWith(read.source);
      if (!producer)
        continue;
      if (bandOf(producer->op))
        return "it is complete only after the block's last row";
      if (isa<TransposedCopyOp, UpdateSliceOp>(producer->op))
        return "its reader needs other elements than the one at hand";
      if (!read.address || isa<PlaceOp>(producer->op))
        return "it is read at places that depend on data";
      bool isKept = isa<ReduceOp>(producer->op) || producer->points != numPoints;
      bool matches =
          member->points == numPoints
              ? *read.address == (isKept ? keptPosition(position) : position)
              : *read.address == position && typeOf(read.source).getNumElements() == member->points;
      if (!matches)
        return "its reader needs other elements than the one at hand";
    }
  }
  return nullptr;
}

std::optional<int64_t> KernelPlan::band() const {
  const auto *found = llvm::find_if(nodes, [](Node *n) { return bandOf(n->op).has_value(); });
  return found == nodes.end() ? std::nullopt : bandOf((*found)->op);
}

std::optional<ShapeRef> KernelPlan::transposedSizes() const {
  const auto *found = llvm::find_if(nodes, [](Node *n) { return isa<TransposedCopyOp>(n->op); });
  return found == nodes.end() ? std::nullopt : std::optional(domainOf((*found)->op));
}

/// For each of its elements a thread holds the totals, all that it loads, and two values that wait
/// for the row's reductions. The estimate was fitted to what ptxas reports for norms.
bool KernelPlan::bandFitsInRegisters() const {
  // A row that leaves some threads short has more addresses and conditions to keep.
  int64_t elements = space->elementsPerThread();
  int64_t wordsOfTheRest = space->length == elements * space->team() ? 24 : 40;
  int64_t totals = llvm::count_if(nodes, [](Node *n) { return bandOf(n->op).has_value(); });
  bool reducesRows = llvm::any_of(nodes, [](Node *n) { return n->space && !bandOf(n->op); });
  int64_t bytes = 4 * totals + (reducesRows ? 8 : 0);
  for (const Read *read : distinctReads()) {
    if (read->elements == numPoints)
      bytes += widthOf(read->source);
    else if (read->elements == space->length) // It is loaded and widened once, for all rows.
      bytes += std::max<int64_t>(widthOf(read->source), 4);
  }
  int64_t threads = kernel::SpaceOp::threadsFor(space->team(), 1);
  return elements * bytes / 4 + wordsOfTheRest <= 65536 / threads;
}

const Node *KernelPlan::memberWith(Value result) const {
  Operation *op = result.getDefiningOp();
  const auto *found = llvm::find_if(nodes, [&](const Node *n) { return n->op == op; });
  return found == nodes.end() ? nullptr : *found;
}

bool KernelPlan::stores(const Node *member) const {
  return member->isReturned ||
         llvm::any_of(member->readers, [&](Node *r) { return !llvm::is_contained(nodes, r); });
}

SmallVector<const Read *> KernelPlan::distinctReads() const {
  SmallVector<const Read *> distinct;
  for (const Node *member : nodes)
    for (const Read &read : member->reads)
      if (!memberWith(read.source) && llvm::none_of(distinct, [&](const Read *other) {
            return other->source == read.source && read.address && other->address == read.address;
          }))
        distinct.push_back(&read);
  return distinct;
}

Expr KernelPlan::bytes() const {
  Expr total = 0;
  for (const Node *member : nodes) {
    if (!stores(member))
      continue;
    if (auto update = dyn_cast<UpdateSliceOp>(member->op))
      total = total + update.getUpdate().getType().getNumBytes();
    else
      total = total + plan::bytesOf(member->op->getResults());
  }
  llvm::SmallMapVector<Value, Expr, 8> elementsRead;
  for (const Read *read : distinctReads())
    elementsRead[read->source] = elementsRead[read->source] + read->elements;
  for (auto &[source, elements] : elementsRead)
    total = total + min(elements, typeOf(source).getNumElements()) * widthOf(source);
  return total;
}

Expr KernelPlan::keptPosition(const Expr &position) const {
  Index index = delinearize(position, {space->outer, space->length, space->columns});
  return linearize({index[0], index[2]}, {space->outer, space->columns});
}

Expr KernelPlan::domainPosition(const Node *member, const Schedule &schedule) const {
  return member->points == numPoints ? schedule.position : schedule.kept;
}

Expr KernelPlan::resultPosition(const Node *member, const Schedule &schedule) const {
  return isa<ReduceOp>(member->op) ? schedule.kept : domainPosition(member, schedule);
}

/// Looks for a read whose neighbours in memory are far apart in the result: its address has the
/// terms `(i floordiv s) mod across` and `k * (i mod along)`, where `along` divides `s`.
std::optional<Shape> KernelPlan::findTransposition() const {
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
      if (!stride || !across || !along || across->typical() < shortestSide ||
          along->typical() < shortestSide)
        continue;
      Shape sizes = {floorDiv(numPoints, *stride * *across), *across, floorDiv(*stride, *along),
                     *along};
      if (product(sizes) == numPoints)
        return sizes;
    }
  }
  return std::nullopt;
}

/// Enough lanes for 128 bits of the widest buffer that is as large as the loop. With more, each of
/// its accesses would skip every other half of a sector.
int64_t KernelPlan::mostLoopLanes() const {
  int64_t narrowest = 8, widest = 2;
  auto consider = [&](Value buffer, bool isLarge) {
    narrowest = std::min(narrowest, widthOf(buffer));
    widest = std::max(widest, isLarge ? widthOf(buffer) : 0);
  };
  for (const Node *member : nodes) {
    // These loop, or write apart, for each element; lanes would only serialize that.
    if (isa<SearchOp, PlaceOp>(member->op))
      return 1;
    if (stores(member))
      consider(member->result(), true);
  }
  for (const Read *read : distinctReads())
    consider(read->source, read->address && read->elements == numPoints);
  return 16 / (narrowest < 8 ? std::min<int64_t>(widest, 4) : 8);
}

/// Where lanes would straddle long rows that each have a value of their own, as in the gradient of
/// a cross entropy, a loop would load that value, and compute from it, once for each lane.
std::optional<ReductionSpace> KernelPlan::findRaggedRows() const {
  constexpr int64_t fewestRows = 64;
  if (llvm::any_of(nodes, std::mem_fn(&Node::worksInPlace)))
    return std::nullopt;
  int64_t lanes = mostLoopLanes();
  for (const Read *read : distinctReads()) {
    if (!read->address || !numPoints.isConstant() || read->elements.typical() < fewestRows)
      continue;
    Expr length = floorDiv(numPoints, read->elements);
    if (length * read->elements == numPoints && mod(length, lanes) != 0 &&
        length.typical() >= ReductionSpace::shortestRagged &&
        *read->address == floorDiv(flatPosition(numPoints), length))
      return ReductionSpace{read->elements, length, 1, lanes, /*skewed=*/true};
  }
  return std::nullopt;
}

/// A thread takes both halves of a concatenation, which then needs no branch and, in a rotary
/// embedding, no second load. Otherwise it takes twice the lanes if too few bytes would be under
/// way.
std::optional<int64_t> KernelPlan::findTwin(int64_t lanes) const {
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
      if (half >= 2 * lanes && half % (2 * lanes) == 0 && mod(numPoints, 2 * half) == 0 &&
          condition == mod(flatPosition(numPoints), 2 * half) - half)
        return half;
    }
  }

  // An H100 needs about 32 KB under way on each multiprocessor, which may hold only 1024 threads.
  constexpr int64_t enoughBytes = 32, fewestThreads = 1 << 19;
  int64_t bytes = 0;
  for (const Read *read : distinctReads())
    bytes += read->elements == numPoints ? lanes * widthOf(read->source) : 0;
  int64_t ofWarp = 32 * lanes;
  if (bytes > 0 && bytes < enoughBytes && numPoints.typical() / lanes >= fewestThreads &&
      mod(numPoints, 2 * ofWarp) == 0)
    return ofWarp;
  return std::nullopt;
}

KernelPlan::Schedule KernelPlan::schedule() const {
  using kernel::Kind;
  Schedule result;
  if (space) {
    Shape sizes = {space->outer, space->length, space->columns};
    if (isa<CumsumOp>(nodes.front()->op))
      result = {Kind::Scan, sizes, 1, space->isRow() ? std::min<int64_t>(space->team(), 32) : 1};
    else if (space->isRow())
      result = {Kind::Row, {space->outer, space->length}, space->lanes, space->team()};
    else
      result = {Kind::Column, sizes, space->lanes, space->team()};
    result.band = band();
    result.skewed = space->skewed;
  } else if (std::optional<ShapeRef> matrix = transposedSizes()) {
    result = {Kind::Tile, Shape(*matrix), /*lanes=*/8};
  } else if (std::optional<Shape> sizes = findTransposition()) {
    result = {Kind::Transpose, *sizes};
  } else if (std::optional<ReductionSpace> rows = findRaggedRows()) {
    result = {Kind::Row, {rows->outer, rows->length}, rows->lanes, rows->team()};
    result.skewed = true;
  } else {
    result = {Kind::Loop, {numPoints}, std::gcd(mostLoopLanes(), numPoints.knownDivisor())};
    result.twin = findTwin(result.lanes);
  }
  Index variables;
  for (auto [letter, size] :
       llvm::zip_equal(kernel::SpaceOp::variablesOf(result.kind), result.sizes))
    variables.push_back(Expr::index(StringRef(&letter, 1), size));
  result.position = linearize(variables, result.sizes);
  // Dividing the position might leave a mention of `r`, and an empty reduction would write nothing.
  if (space)
    result.kept = variables[0] * space->columns + (result.kind == Kind::Row ? 0 : variables[2]);
  if (!result.sizes.back().isConstant() && !result.twin &&
      (result.kind == Kind::Loop || result.kind == Kind::Column))
    result.mostLanes = mostLoopLanes();
  return result;
}

} // namespace tcc::fusion
