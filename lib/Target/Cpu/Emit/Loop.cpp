// A loop's maps divide its flat position. Here it becomes rows of such a length that the maps step
// evenly along each, so that the divisions, and all else that a row shares, happen once for it.
#include "Emit/Stages.h"
#include "Kernels.h"
#include "Point.h"

using namespace mlir;

namespace tcc::cpu {
namespace {

constexpr StringLiteral alongRow = "%column";

Shape mapsOf(Operation *op) {
  Shape maps;
  if (auto map = op->getAttrOfType<prim::ExprAttr>("map"))
    maps.push_back(map.getValue());
  if (auto guards = op->getAttrOfType<prim::ExprsAttr>("guards"))
    llvm::append_range(maps, guards.getValues());
  return maps;
}

void collectDivisors(const Expr &map, Shape &divisors) {
  for (const Term &term : map.terms()) {
    for (const AtomRef &atom : term.factors) {
      if (atom->kind == Atom::Kind::Symbol || !atom->lhs.dependsOn("i"))
        continue;
      if ((atom->kind == Atom::Kind::FloorDiv || atom->kind == Atom::Kind::Mod) &&
          !llvm::is_contained(divisors, atom->rhs))
        divisors.push_back(atom->rhs);
      collectDivisors(atom->lhs, divisors);
    }
  }
}

/// What follows from rows of one length.
struct Rows {
  Rows(Worker &worker, kernel::SpaceOp space, const Expr &ofRow)
      : length(ofRow),
        count(length == space.getSizes().front() ? 1 : floorDiv(space.getSizes().front(), length)) {
    // In instructions, and for every instruction set as for AVX2, since all must have the same
    // tasks.
    constexpr double lanes = 8, ofDivision = 4, ofStart = 12;
    Point point(worker, 1);
    Expr column = Expr::index(alongRow, length);
    point.bind("i", Expr::index("%row", count) * length + column);
    double perRow = ofStart, perVector = 0, perLane = 0;
    for (Operation &op : *space.getBody()) {
      Shape maps = point.resolve(mapsOf(&op));
      bool onData = llvm::any_of(op.getOperands(),
                                 [&](Value x) { return varying.contains(x.getDefiningOp()); });
      llvm::erase_if(maps, [](const Expr &map) { return !map.dependsOn(alongRow); });
      if (!onData && maps.empty() && !isa<kernel::SegmentSumOp>(op)) {
        perRow += 1;
        continue;
      }
      varying.insert(&op);
      perVector += isa<math::MathDialect>(op.getDialect()) ? 8 : 1;
      isScalar |= isa<kernel::SearchOp, kernel::SegmentOp>(op);
      perLane += isa<kernel::BindOp>(op) ? 3 : 0;
      for (const Expr &map : maps) {
        Expr stride = map.substitute(alongRow, Expr::symbol("%next") + 1) -
                      map.substitute(alongRow, Expr::symbol("%next"));
        perRow += ofDivision;
        perLane += stride.dependsOn("%next")     ? 2 * ofDivision
                   : stride == 1 || stride == -1 ? 0
                                                 : 1.5;
      }
    }
    auto elements = static_cast<double>(std::max<int64_t>(length.hint(), 1));
    cost = (perRow + perVector * (isScalar ? elements : std::ceil(elements / lanes))) / elements +
           perLane;
  }

  Expr length, count;
  /// The ops whose values differ along a row.
  DenseSet<Operation *> varying;
  /// Each element has a loop of its own.
  bool isScalar = false;
  /// For one element.
  double cost;
};

Rows chooseRows(Worker &worker, kernel::SpaceOp space) {
  constexpr size_t mostToTry = 6;
  const Expr &points = space.getSizes().front();
  Shape lengths;
  for (Operation &op : *space.getBody())
    for (const Expr &map : mapsOf(&op))
      collectDivisors(map, lengths);
  llvm::erase_if(lengths, [&](const Expr &length) {
    return length == 0 || length.dependsOn("i") || floorDiv(points, length) * length != points;
  });
  llvm::stable_sort(lengths, [](const Expr &a, const Expr &b) { return a.hint() < b.hint(); });
  Rows best(worker, space, points);
  for (const Expr &length : ShapeRef(lengths).take_front(mostToTry))
    if (Rows other(worker, space, length); other.cost < best.cost)
      best = std::move(other);
  return best;
}

} // namespace

void emitLoop(Worker &worker, kernel::SpaceOp space) {
  constexpr int64_t pieceLength = 1024;
  if (space.getSizes().front() == 0)
    return;
  Rows rows = chooseRows(worker, space);
  int64_t lanes = rows.isScalar ? 1 : worker.lanesFor(worker.b.getF32Type());
  bool isWhole = rows.length.range().max <= 2 * pieceLength;
  Expr cycles = cyclesOf(space, isWhole ? rows.length : min(rows.length, pieceLength)) + 8;

  // What all points share, such as an optimizer's step size, is computed once for all tasks.
  Point shared(worker, 1);
  DenseSet<Operation *> ofSomePoints;
  for (Operation &op : *space.getBody()) {
    if (op.getNumResults() == 0 || isa<kernel::SegmentOp>(op) || emit::mentions(&op, "i") ||
        llvm::any_of(op.getOperands(),
                     [&](Value x) { return ofSomePoints.contains(x.getDefiningOp()); }))
      ofSomePoints.insert(&op);
    else
      shared.emit(&op);
  }
  // An update that is switched off reads nothing either.
  kernel::StoreOp switched = emit::switchedStoreOf(space);
  worker.when(switched ? worker.holds(shared.resolve(switched.getGuards())) : Value(), [&] {
    constexpr int64_t mostPieces = 64;
    worker.forEachRun(rows.count, isWhole ? 1 : ceilDiv(rows.length, pieceLength), mostPieces,
                      cycles, [&](const Expr &row, const Expr &first, const Expr &count) {
                        Point ofRow(worker, 1, &shared);
                        ofRow.bind("i", row * rows.length + Expr::index(alongRow, rows.length));
                        for (Operation &op : *space.getBody())
                          if (op.getNumResults() > 0 && !rows.varying.contains(&op))
                            ofRow.emit(&op);
                        Expr end =
                            isWhole ? rows.length : min((first + count) * pieceLength, rows.length);
                        worker.forEachVector(first * pieceLength, end, rows.length, lanes,
                                             [&](const Expr &columns, int64_t own) {
                                               Point point(worker, own, &ofRow);
                                               point.bind("i", row * rows.length + columns);
                                               point.emitAll(*space.getBody());
                                             });
                      });
  });
}

} // namespace tcc::cpu
