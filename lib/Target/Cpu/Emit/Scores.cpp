#include "Scores.h"

#include "Emit/Philox.h"
#include "Math.h"

using namespace mlir;

namespace tcc::cpu {

using Role = Scores::Role;

/// Dropout numbers squares of this side, and draws this many counters for each.
static constexpr int64_t drawSide = 16, callsOfDraw = 32;
/// A tile may run this many rows past the end of an array.
static constexpr int64_t spareRows = 8;

Scores::Scores(Worker &worker, kernel::AttentionOp op)
    : ownsKeys(op.getPart() == kernel::AttentionPart::KeyValue ||
               op.getPart() == kernel::AttentionPart::Bias),
      lanes(std::min<int64_t>(2 * worker.lanesFor(worker.b.getF32Type()), 16)), worker(worker),
      op(op), ownSize(ownsKeys ? op.getKeys() : op.getQueries()),
      otherSize(ownsKeys ? op.getQueries() : op.getKeys()) {
  if (has(Role::State))
    draws = worker.scratch(worker.b.getI32Type(), side * side / 2);
}

int64_t Scores::widthOf(Role role) {
  bool isHead =
      llvm::is_contained({Role::Query, Role::Key, Role::QueryGradient, Role::KeyGradient}, role);
  return isHead ? op.getHeadSize() : op.getValueSize();
}

Expr Scores::positionOf(Role role, const Expr &row, const Expr &column) {
  kernel::TensorOp tensor = op.find(role);
  bool isShared =
      llvm::is_contained({Role::Key, Role::Value, Role::KeyGradient, Role::ValueGradient}, role);
  Expr ownHead = isShared ? floorDiv(head, floorDiv(op.getHeads(), op.getKeyHeads())) : head;
  ShapeRef strides = tensor.getStrides();
  return tensor.getOffset() + batch * strides[0] + ownHead * strides[1] + row * strides[2] +
         column * strides[3];
}

Array Scores::allocate(int64_t rows) {
  return worker.scratch(worker.b.getF32Type(), (rows + spareRows) * side);
}

void Scores::clear(Array array, int64_t rows) {
  worker.forEachVector(0, rows * side, rows * side, lanes, [&](const Expr &positions, int64_t own) {
    worker.store(worker.zeros(array.element, own), array, positions, own);
  });
}

/// Past the last row it repeats that one.
void Scores::loadOwn(Role role, Array to) {
  constexpr int64_t rows = 8;
  Array source = arrayOf(role);
  worker.forEach(side / rows, [&](const Expr &part) {
    auto own = llvm::map_to_vector(llvm::seq(rows), [&](int64_t k) {
      return worker.clamp(firstOwn + part * rows + k, ownSize);
    });
    worker.forEach(widthOf(role) / 4, [&](const Expr &step) {
      Values fours = llvm::map_to_vector<8>(own, [&](const Expr &row) -> Value {
        return worker.load(source, positionOf(role, row, 4 * step + Worker::lane(4)), 4);
      });
      for (auto [k, vector] : llvm::enumerate(transposeFours(worker.b, fours)))
        worker.store(widen(worker.isa, Lanes(worker.b, vector), source.element), to,
                     (4 * step + static_cast<int64_t>(k)) * side + part * rows + Worker::lane(rows),
                     rows);
    });
  });
}

void Scores::storeOwn(Array from, Role role, function_ref<Lanes(const Expr &, int64_t)> factor) {
  constexpr int64_t width = 8;
  Array target = arrayOf(role);
  worker.forEach(ceilDiv(numOwn(), 4), [&](const Expr &step) {
    Expr columns = 4 * step + Worker::lane(4);
    Lanes scale = factor(columns, 4);
    worker.forEach(widthOf(role) / width, [&](const Expr &part) {
      Values fours = llvm::map_to_vector<8>(llvm::seq(width), [&](int64_t k) -> Value {
        return worker.load(from, (part * width + k) * side + columns, 4) * scale;
      });
      for (auto [k, vector] : llvm::enumerate(transposeFours(worker.b, fours))) {
        Expr row = firstOwn + 4 * step + static_cast<int64_t>(k);
        worker.store(narrow(worker.isa, Lanes(worker.b, vector), target.element), target,
                     positionOf(role, row, part * width + Worker::lane(width)), width,
                     ownSize - 1 - row);
      }
    });
  });
}

Array Scores::loadOthers(Role role) {
  int64_t width = widthOf(role);
  Array source = arrayOf(role),
        to = worker.scratch(worker.b.getF32Type(), (side + spareRows) * width);
  worker.forEach(numOthers(), [&](const Expr &row) {
    worker.forEachVector(0, width, width, 8, [&](const Expr &columns, int64_t own) {
      Lanes elements = worker.load(source, positionOf(role, firstOther + row, columns), own);
      worker.store(widen(worker.isa, elements, source.element), to, row * width + columns, own);
    });
  });
  return to;
}

void Scores::multiplyInto(Array result, const Expr &rows, const Expr &terms, Array right, bool adds,
                          function_ref<Lanes(const Expr &, const Expr &)> left) {
  Tile tile(worker, result.element, rows, side);
  worker.forEach(ceilDiv(numOwn(), tile.width()), [&](const Expr &panel) {
    worker.forEach(ceilDiv(rows, tile.rows), [&](const Expr &strip) {
      Values sums = tile.multiply(
          tile.zeros(), terms,
          [&](int64_t row, const Expr &term) { return left(strip * tile.rows + row, term); },
          worker.offset(right, panel * tile.width()), side);
      Array own = worker.offset(result, strip * (tile.rows * side) + panel * tile.width());
      tile.store(adds ? tile.plus(sums, own, side) : sums, own, side);
    });
  });
}

void Scores::multiply(Array others, Array own, Role role, Array products) {
  int64_t width = widthOf(role);
  multiplyInto(
      products, numOthers(), width, own, /*adds=*/false,
      [&](const Expr &row, const Expr &term) { return worker.load(others, row * width + term); });
}

void Scores::accumulate(Array others, Array weights, Role role, Array totals) {
  int64_t width = widthOf(role);
  multiplyInto(
      totals, width, numOthers(), weights, /*adds=*/true,
      [&](const Expr &row, const Expr &term) { return worker.load(others, term * width + row); });
}

std::pair<Expr, Expr> Scores::pairOf(const Expr &row, const Expr &columns) const {
  return ownsKeys ? std::pair(firstOther + row, firstOwn + columns)
                  : std::pair(firstOwn + columns, firstOther + row);
}

Value Scores::isLive() {
  auto [query, key] = pairOf(0, 0);
  Value live;
  if (std::optional<Expr> diagonal = op.getDiagonal())
    live = worker.holds(query + side - 1 + *diagonal - key);
  if (!has(Role::Tiles))
    return live;
  Lanes bits = worker.load(arrayOf(Role::Tiles),
                           positionOf(Role::Tiles, floorDiv(query, side), floorDiv(key, side)));
  return worker.both(live, (bits & prim::AttentionTile::live) > 0);
}

void Scores::forEachSquare(function_ref<void()> body) {
  worker.forEach(ceilDiv(otherSize, side), [&](const Expr &number) {
    firstOther = number * side;
    worker.when(isLive(), body);
  });
}

void Scores::forEachVector(function_ref<void(const Expr &)> body) {
  worker.forEach(ceilDiv(numOwn(), lanes),
                 [&](const Expr &vector) { body(vector * lanes + Worker::lane(lanes)); });
}

Shape Scores::guardsOf(const Expr &columns) const {
  return mod(ownSize, lanes) == 0 ? Shape() : Shape{ownSize - 1 - firstOwn - columns};
}

Lanes Scores::loadOfQuery(Role role, const Expr &row, const Expr &columns, int64_t which) {
  return worker.load(arrayOf(role), positionOf(role, pairOf(row, columns).first, which), lanes,
                     ownsKeys ? Shape() : guardsOf(columns));
}

void Scores::storeOfQuery(Lanes value, Role role, const Expr &columns, int64_t which) {
  worker.store(value, arrayOf(role), positionOf(role, firstOwn + columns, which), lanes,
               guardsOf(columns));
}

Lanes Scores::loadOfScores(Role role, const Expr &row, const Expr &columns) {
  auto [query, key] = pairOf(row, columns);
  Expr position = positionOf(role, query, key);
  return worker.load(arrayOf(role), position, lanes,
                     worker.varies(position) ? guardsOf(columns) : Shape());
}

void Scores::storeOfScores(Lanes value, Role role, const Expr &row, const Expr &columns) {
  auto [query, key] = pairOf(row, columns);
  Array target = arrayOf(role);
  worker.store(narrow(worker.isa, value, target.element), target, positionOf(role, query, key),
               lanes, guardsOf(columns));
}

Lanes Scores::ofProduct(Lanes x, const Expr &row, const Expr &columns) {
  return has(Role::Mask) && op.getMasksProducts()
             ? select(loadOfScores(Role::Mask, row, columns), x, 0)
             : x;
}

Lanes Scores::scoreOf(Lanes product, const Expr &row, const Expr &columns) {
  constexpr double hidden = -std::numeric_limits<double>::infinity();
  Lanes score = ofProduct(product * op.getScale().convertToDouble(), row, columns);
  if (has(Role::Bias))
    score = score +
            widen(worker.isa, loadOfScores(Role::Bias, row, columns), arrayOf(Role::Bias).element);
  if (has(Role::Mask) && !op.getMasksProducts())
    score = select(loadOfScores(Role::Mask, row, columns), score, hidden);
  if (std::optional<Expr> diagonal = op.getDiagonal()) {
    auto [query, key] = pairOf(row, columns);
    score = select(worker.areInside(query + *diagonal - key, lanes), score, hidden);
  }
  return score;
}

// The numbers are those of a GPU; see kernel.attention. They lie as [square, word, call].
void Scores::draw() {
  kernel::TensorOp state = op.find(Role::State);
  if (!state)
    return;
  constexpr int64_t across = side / drawSide, calls = 8;
  Lanes seed = worker.load(arrayOf(Role::State), state.getOffset());
  Lanes offset = worker.load(arrayOf(Role::State), state.getOffset() + state.getStrides()[0]);
  auto [query, key] = pairOf(0, 0);
  worker.forEach(across * across, [&](const Expr &square) {
    Expr row = (batch * op.getHeads() + head) * ceilDiv(op.getQueries(), drawSide) +
               floorDiv(query, drawSide) + floorDiv(square, across);
    Expr number =
        row * ceilDiv(op.getKeys(), drawSide) + floorDiv(key, drawSide) + mod(square, across);
    worker.forEachVector(0, callsOfDraw, callsOfDraw, calls, [&](const Expr &call, int64_t own) {
      emit::PhiloxWords words =
          emit::philox(worker.b, seed, worker.indices(number * callsOfDraw + call, own), offset);
      for (auto [k, word] : llvm::enumerate(words))
        worker.store(word, draws, (square * 4 + static_cast<int64_t>(k)) * callsOfDraw + call, own);
    });
  });
}

Lanes Scores::kept(Lanes x, const Expr &row, const Expr &columns) {
  if (!has(Role::State))
    return x;
  const Expr &i = ownsKeys ? row : columns, &j = ownsKeys ? columns : row;
  Expr square = floorDiv(i, drawSide) * (side / drawSide) + floorDiv(j, drawSide);
  Expr word = 2 * floorDiv(mod(j, drawSide), 8) + floorDiv(mod(i, drawSide), 8);
  Expr half = 2 * ((square * 4 + word) * callsOfDraw + 4 * mod(i, 8)) + mod(j, 8);
  Lanes bits = worker.load({draws.pointer, worker.b.getI16Type()}, half, lanes)
                   .to<arith::ExtUIOp>(worker.b.getI32Type());
  return select(bits >= std::round(op.getDropout().convertToDouble() * 65536), x, 0);
}

double Scores::keptFactor() {
  double dropout = op.getDropout().convertToDouble();
  return dropout == 1 ? 0 : 1 / (1 - dropout);
}

} // namespace tcc::cpu
