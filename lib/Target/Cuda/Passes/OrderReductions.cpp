// Decides how each reduction is spread over threads. One that would leave most of the GPU idle
// becomes two, so that no block needs another's partial result and no float atomics are needed.
//
// The thresholds come from occupancy arithmetic on the target's description, not from timings.
#include "Cuda/Threads.h"
#include "prim/Rewrite.h"
#include "prim/Target.h"
#include "prim/Tuning.h"
#include "tcc/Target/Cuda/Passes.h"

#include <numeric>

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

#define GEN_PASS_DEF_ORDERREDUCTIONSPASS
#include "tcc/Target/Cuda/Passes.h.inc"

/// Below this size a second launch for columns costs more than idle multiprocessors do.
static constexpr int64_t mostToLeaveWhole = 1 << 19;

namespace {

/// How many partial results each result should be made of.
int64_t partsFor(const ThreadLayout &space) {
  int64_t length = space.length.hint();
  int64_t threads = space.numResults().hint() / (space.isRow() ? 1 : space.vectorWidth) *
                    space.threadsPerReduction();
  bool isSmall =
      space.isRow() ? length <= (1 << 18) : space.numElements().hint() <= mostToLeaveWhole;
  int64_t enough = space.target.getThreadsToFill();
  if (isSmall || 2 * threads > enough)
    return 1;
  int64_t shortest = space.isRow() ? 16384 : 256;
  return std::max<int64_t>(1, std::min(length / shortest, enough / std::max<int64_t>(threads, 1)));
}

/// A little fewer `parts`, if that many divide the length.
int64_t evenParts(const ThreadLayout &space, int64_t parts) {
  int64_t unit = space.isRow() ? space.vectorWidth : 1;
  for (int64_t fewer = parts; 2 * fewer > parts && fewer > 1; --fewer)
    if (mod(space.length, fewer * unit) == 0)
      return fewer;
  return parts;
}

/// `x` as [outer, parts, length / parts, columns], for about `parts`, padded if need be.
Tensor splitLength(Tensor x, const ThreadLayout &space, int64_t parts, Scalar padding) {
  int64_t unit = space.isRow() ? space.vectorWidth : 1;
  parts = evenParts(space, parts);
  Expr each = ceilDiv(space.length, parts * unit) * unit;
  x = reshape(x, {space.outer, space.length, space.columns});
  if (Expr missing = parts * each - space.length; missing != 0)
    x = concat({x, x.builder().constant(padding, x.dtype(), {space.outer, missing, space.columns})},
               1);
  return reshape(x, {space.outer, parts, each, space.columns});
}

/// The x of a sum of exp(x - max(x)), or null.
Value exponentOf(ReduceOp sum) {
  auto power = sum.getInput().getDefiningOp<ExpOp>();
  auto shifted = power ? power.getInput().getDefiningOp<SubOp>() : SubOp();
  auto repeated = shifted ? shifted.getRhs().getDefiningOp<BroadcastOp>() : BroadcastOp();
  auto largest = repeated ? repeated.getInput().getDefiningOp<ReduceOp>() : ReduceOp();
  bool matches = largest && sum.getKind() == Reduction::Sum &&
                 largest.getKind() == Reduction::Max && largest.getAxes() == sum.getAxes() &&
                 largest.getInput() == shifted.getLhs();
  return matches ? shifted.getLhs() : Value();
}

/// A sum of (x - centre)^2, whose centre comes from the `total` of x over the same axes.
struct Deviations {
  Value x, centre;
  ReduceOp total;
};

std::optional<Deviations> deviationsOf(ReduceOp sum) {
  auto square = sum.getInput().getDefiningOp<MulOp>();
  auto offset = square && square.getLhs() == square.getRhs()
                    ? square.getLhs().getDefiningOp<SubOp>()
                    : SubOp();
  auto repeated = offset ? offset.getRhs().getDefiningOp<BroadcastOp>() : BroadcastOp();
  Operation *mean = repeated ? repeated.getInput().getDefiningOp() : nullptr;
  auto total = isa_and_nonnull<DivOp, MulOp>(mean) ? mean->getOperand(0).getDefiningOp<ReduceOp>()
                                                   : ReduceOp();
  if (!total || sum.getKind() != Reduction::Sum || total.getKind() != Reduction::Sum ||
      total.getOrder() || total.getAxes() != sum.getAxes() || total.getInput() != offset.getLhs() ||
      !isFloat(sum.getType().getDtype()))
    return std::nullopt;
  return Deviations{offset.getLhs(), repeated.getInput(), total};
}

/// It looks at the whole program, so that any two reductions of one shape can share a kernel.
class Orderer {
public:
  explicit Orderer(ModuleOp program)
      : target(targetOf(program)), maxVectorWidth(target.getVectorBytes() / 4) {
    program.walk([&](ConvertOp op) {
      if (DType from = op.getInput().getType().getDtype(); from != computeType(from))
        maxVectorWidth = target.getVectorBytes() / 2;
    });
    program.walk([&](SliceOp op) {
      ShapeRef whole = op.getInput().getType().getSizes();
      if (op.getAxis() + 1 == std::ssize(whole) && op.getStart() == 0 && op.getStep() == 1 &&
          mod(whole.back(), maxVectorWidth) == 0)
        paddedLengths.insert(op.getType().getSizes().back().hint());
    });
    program.walk([&](ReduceOp op) {
      auto space = ReductionSpace::of(op.getInput().getType().getSizes(), op.getAxes().front(),
                                      op.getAxes().back());
      if (space.isRow())
        reducedRows.insert({space.outer.hint(), space.length.hint()});
    });
    for (auto function : program.getOps<func::FuncOp>())
      findRowsToSpread(function);
  }

  /// A row too long for registers would be read once for its maximum and again for this sum.
  Tensor sumExponentialsInOnePass(prim::Builder &b, ReduceOp op) const {
    Tensor x = b.use(exponentOf(op));
    if (!x || op.getAxes().size() != 1)
      return {};
    int64_t axis = op.getAxes().front();
    ThreadLayout space = spaceOf(x, axis, axis);
    if (!space.isRow() || space.elementsPerThread() <= mostInRegisters || partsFor(space) > 1)
      return {};
    return fixed(Reduction::ExpSum, x, axis, axis);
  }

  /// A variance over more than a thread group can hold, as in batch norm, would read x once for the
  /// mean and again for this sum. Instead one kernel finds the sum and the squared deviation of
  /// each part, and a small one joins them: about any centre, a part has count * (mean - centre)^2
  /// more.
  Tensor sumDeviationsInOnePass(prim::Builder &b, ReduceOp op) const {
    std::optional<Deviations> found = deviationsOf(op);
    if (!found)
      return {};
    Tensor x = b.use(found->x);
    int64_t first = startOfInnermostAxes(op), last = op.getAxes().back();
    ThreadLayout space = evenSpaceOf(x, first, last);
    int64_t parts = evenParts(space, partsFor(space));
    int64_t held = space.isRow() ? space.elementsPerThread()
                                 : space.length.hint() / space.threadsPerReduction();
    if (space.length == 1 ||
        (first == op.getAxes().front() && parts == 1 && held <= mostInRegisters))
      return {};

    // As [outer axes..., parts, columns]. What the parts leave over is at most one element for
    // each.
    Expr each = floorDiv(space.length, parts), rest = space.length - parts * each;
    auto withOuterAxes = [&](Tensor y, ShapeRef outer, const Expr &middle) {
      Shape sizes(outer.take_front(first));
      sizes.append({middle, space.columns});
      return reshape(y, sizes);
    };
    auto axes =
        llvm::to_vector(op.getAxes().take_while([&](int64_t axis) { return axis < first; }));
    axes.push_back(first);

    b.setInsertionPoint(found->total);
    Tensor whole = reshape(x, {space.outer, space.length, space.columns});
    Tensor split =
        reshape(slice(whole, 1, 0, parts * each), {space.outer, parts, each, space.columns});
    auto ofEachPart = [&](Reduction kind) {
      return withOuterAxes(fixed(kind, split, 2, 2, evenSpaceOf(split, 2, 2)), x.sizes(), parts);
    };
    Tensor sums = ofEachPart(Reduction::Sum);
    Tensor squares = each == 1 ? fullLike(sums, 0) : ofEachPart(Reduction::SquaredDeviation);
    Tensor leftOver;
    if (rest != 0)
      leftOver =
          withOuterAxes(padTo(slice(whole, 1, parts * each, rest), 1, 0, parts), x.sizes(), parts);
    found->total.replaceAllUsesWith(
        reshape(sum(leftOver ? sums + leftOver : sums, axes), op.getType().getSizes()).value());

    b.setInsertionPoint(op);
    Tensor centre = withOuterAxes(b.use(found->centre), op.getType().getSizes(), 1);
    Tensor offset = sums / b.size(max(each, 1), x.dtype()) - centre;
    squares = fma(offset * b.size(each, x.dtype()), offset, squares);
    if (leftOver) {
      offset = select(b.iota({parts, 1}, 0) < b.size(rest, DType::I64), leftOver - centre, 0);
      squares = fma(offset, offset, squares);
    }
    return reshape(sum(squares, axes), op.getType().getSizes());
  }

  Tensor order(prim::Builder &b, ReduceOp op) const {
    Tensor x = b.use(op.getInput());
    // Axes with a kept one between them are reduced in turn, from the innermost.
    int64_t first = startOfInnermostAxes(op), last = op.getAxes().back();
    ThreadLayout space = evenSpaceOf(x, first, last);
    Tensor partial;
    auto spread = spreadOrders.find(op);
    if (std::optional<int64_t> rowTile = rowTileFor(space, x.dtype())) {
      partial = inRowTiles(op.getKind(), x, spread == spreadOrders.end() ? space : spread->second,
                           *rowTile);
    } else if (spread != spreadOrders.end()) {
      partial = fixed(op.getKind(), x, first, last, spread->second);
    } else if (int64_t parts = partsFor(space); parts > 1) {
      Tensor split = splitLength(x, space, parts, identityOf(op.getKind(), x.dtype()));
      partial =
          ofParts(op.getKind(), fixed(op.getKind(), split, 2, 2, evenSpaceOf(split, 2, 2)), 1);
    } else {
      partial = fixed(op.getKind(), x, first, last);
    }
    Shape sizes(x.sizes());
    std::fill(sizes.begin() + first, sizes.begin() + last + 1, 1);
    auto others = op.getAxes().take_while([&](int64_t axis) { return axis < first; });
    return reduce(op.getKind(), reshape(partial, sizes), others);
  }

private:
  /// With a vector width that divides the contiguous size. A row of run-time length gets the
  /// widest, so that the variant for aligned lengths sums in the order of the general kernel.
  ThreadLayout evenSpaceOf(Tensor x, int64_t first, int64_t last) const {
    ThreadLayout space(ReductionSpace::of(x.sizes(), first, last), target);
    space.vectorWidth =
        std::gcd(maxVectorWidth, (space.isRow() ? space.length : space.columns).knownDivisor());
    if (space.isRow() && !space.length.isConstant() && space.length.range().max > warpSize)
      space.vectorWidth = maxVectorWidth;
    return space;
  }

  ThreadLayout spaceOf(Tensor x, int64_t first, int64_t last) const {
    ThreadLayout space = evenSpaceOf(x, first, last);
    if (space.isRow() && space.vectorWidth < maxVectorWidth && space.length.isConstant() &&
        space.length.hint() >= ThreadLayout::shortestRagged) {
      space.vectorWidth = maxVectorWidth;
      space.peeled = !paddedLengths.contains(space.length.hint());
    }
    return space;
  }

  /// Columns of a matrix whose rows are reduced too, as in a norm's backward, are summed by the
  /// kernel that walks those rows. This says how many rows each of its blocks takes.
  std::optional<int64_t> rowTileFor(const ThreadLayout &space, DType dtype) const {
    constexpr int64_t widest = 8192, fewestRows = 8;
    int64_t rows = space.length.hint(), width = space.columns.hint();
    bool isRagged = space.vectorWidth < maxVectorWidth && width >= ThreadLayout::shortestRagged;
    if (space.outer != 1 || dtype != DType::F32 || !space.columns.isConstant() ||
        width < warpSize || width > widest || isRagged || rows < 32 * fewestRows ||
        rows * width <= mostToLeaveWhole || !reducedRows.contains({rows, width}))
      return std::nullopt;
    // One or two such blocks fill a multiprocessor's registers, unless the rows are short.
    ThreadLayout row({space.length, space.columns, 1, space.toOrder()}, target);
    int64_t blocks = row.elementsPerThread() > 8 ? 256 : 1024;
    int64_t atOnce =
        std::max<int64_t>(kernel::SpaceOp::usualBlockSize / row.threadsPerReduction(), 1);
    return llvm::alignTo(std::max(llvm::divideCeilSigned(rows, blocks), fewestRows), atOnce);
  }

  /// A thread of a row tile keeps a total for each of its columns, beside the row. With more than
  /// 12 columns, a norm's backward takes so many registers that a core holds one block, which
  /// nothing then overlaps.
  std::optional<ThreadLayout> spreadOver(ThreadLayout space, const Expr &width) const {
    constexpr int64_t mostColumns = 12, narrowest = 4;
    auto asRow = [&](const ThreadLayout &layout) {
      return ThreadLayout({1, width, 1, layout.toOrder()}, target);
    };
    if (asRow(space).elementsPerThread() <= mostColumns || space.vectorWidth < narrowest)
      return std::nullopt;
    for (space.threadsOfRow = warpSize; space.threadsOfRow <= kernel::SpaceOp::usualBlockSize;
         space.threadsOfRow *= 2)
      for (ThreadLayout tried = space; tried.vectorWidth >= narrowest; tried.vectorWidth /= 2)
        if (asRow(tried).elementsPerThread() <= mostColumns)
          return tried;
    return std::nullopt;
  }

  void findRowsToSpread(func::FuncOp function) {
    if (function.getOps<ReduceOp>().empty())
      return;
    DenseSet<Value> inBackward = backwardValues(function);
    SmallVector<std::pair<ReduceOp, ThreadLayout>> reductions;
    DenseSet<std::pair<int64_t, int64_t>> tiled;
    prim::Builder b(function.getLoc(), function.getContext());
    for (ReduceOp op : function.getOps<ReduceOp>()) {
      if (!inBackward.contains(op) || op.getOrder() ||
          startOfInnermostAxes(op) != op.getAxes().front())
        continue;
      Tensor x = b.use(op.getInput());
      ThreadLayout space = evenSpaceOf(x, op.getAxes().front(), op.getAxes().back());
      bool hasTile = rowTileFor(space, x.dtype()).has_value();
      if (hasTile)
        tiled.insert({space.length.hint(), space.columns.hint()});
      if (hasTile || (space.isRow() && space.length.isConstant()))
        reductions.emplace_back(op, space);
    }
    for (auto &[op, space] : reductions) {
      if (space.isRow() && !tiled.contains({space.outer.hint(), space.length.hint()}))
        continue;
      std::optional<ThreadLayout> spread =
          spreadOver(space, space.isRow() ? space.length : space.columns);
      if (spread &&
          switchByTuning(function, "more threads for a norm's backward", /*byDefault=*/true))
        spreadOrders.try_emplace(op, *spread);
    }
  }

  Tensor inRowTiles(Reduction kind, Tensor x, const ThreadLayout &space, int64_t rowTile) const {
    prim::Builder &b = x.builder();
    x = reshape(x, {space.length, space.columns});
    Tensor parts = b.make<ReduceOp>(x.type(), x.value(), kind, ArrayRef<int64_t>{0},
                                    space.toOrder(), b.getI64IntegerAttr(rowTile));
    return ofParts(kind, parts, 0);
  }

  /// The second stage of a split reduction. Its input is never a 16-bit float.
  Tensor ofParts(Reduction kind, Tensor parts, int64_t axis) const {
    ThreadLayout space = evenSpaceOf(parts, axis, axis);
    if (!space.isRow())
      space.vectorWidth = std::min(space.vectorWidth, target.getVectorBytes() / 4);
    return fixed(kind, parts, axis, axis, space);
  }

  Tensor fixed(Reduction kind, Tensor x, int64_t first, int64_t last) const {
    return fixed(kind, x, first, last, spaceOf(x, first, last));
  }

  static Tensor fixed(Reduction kind, Tensor x, int64_t first, int64_t last,
                      const ThreadLayout &space) {
    if (space.length == 1)
      return x;
    auto axes = llvm::to_vector(llvm::seq_inclusive(first, last));
    return x.builder().make<ReduceOp>(x.type(), x.value(), kind, ArrayRef<int64_t>(axes),
                                      space.toOrder(), IntegerAttr());
  }

  TargetAttr target;
  /// One vector of the program's narrowest float.
  int64_t maxVectorWidth;
  /// The lengths of rows that are cut from longer, aligned ones.
  DenseSet<int64_t> paddedLengths;
  /// How many rows, and how long, each reduction along rows has.
  DenseSet<std::pair<int64_t, int64_t>> reducedRows;
  DenseMap<Operation *, ThreadLayout> spreadOrders;
};

/// One warp or one thread walks a scan, so a long one scans pieces and adds what precedes each.
Tensor splitScan(prim::Builder &b, CumulativeOp op) {
  constexpr int64_t longest = 4096;
  Tensor x = b.use(op.getInput());
  ThreadLayout space(ReductionSpace::of(x.sizes(), op.getAxis(), op.getAxis()), targetOf(op));
  int64_t length = space.length.hint();
  if (length <= longest || space.length.range().min < 1)
    return {};
  Reduction kind = op.getKind();
  Scalar identity = identityOf(kind, x.dtype());
  auto split = [&](Tensor y) {
    return splitLength(y, space, llvm::divideCeilSigned(length, longest / 4), identity);
  };
  auto lastOf = [](Tensor pieces) { return slice(pieces, 2, pieces.size(2) - 1, 1); };
  Tensor joined;
  if (Tensor factors = b.use(op.getFactors())) {
    factors = split(factors);
    Tensor pieces = recurrence(factors, split(x), 2),
           products = cumulative(Reduction::Prod, factors, 2);
    Tensor earlier = pad(recurrence(lastOf(products), lastOf(pieces), 1), 1, 1, -1);
    joined = select(b.iota({pieces.size(1), 1, 1}, 0) > 0, fma(products, earlier, pieces), pieces);
  } else {
    Tensor pieces = cumulative(kind, split(x), 2);
    joined = combine(kind, pieces, pad(cumulative(kind, lastOf(pieces), 1), 1, 1, -1, identity));
  }
  Tensor whole = reshape(joined, {space.outer, joined.size(1) * joined.size(2), space.columns});
  return reshape(slice(whole, 1, 0, space.length), x.sizes());
}

} // namespace

struct OrderReductions : impl::OrderReductionsPassBase<OrderReductions> {
  void run(ModuleOp program) override {
    Orderer orderer(program);
    // First, while each maximum and each mean is still as the program wrote it.
    rewriteEachOp(program, [&](prim::Builder &b, Operation *op) {
      auto reduction = dyn_cast<ReduceOp>(op);
      if (!reduction || reduction.getOrder())
        return Tensor();
      Tensor exponentials = orderer.sumExponentialsInOnePass(b, reduction);
      return exponentials ? exponentials : orderer.sumDeviationsInOnePass(b, reduction);
    });
    rewriteEachOp(program, [&](prim::Builder &b, Operation *op) {
      if (auto scan = dyn_cast<CumulativeOp>(op))
        return splitScan(b, scan);
      auto reduction = dyn_cast<ReduceOp>(op);
      return reduction && !reduction.getOrder() ? orderer.order(b, reduction) : Tensor();
    });
  }
};

} // namespace tcc
