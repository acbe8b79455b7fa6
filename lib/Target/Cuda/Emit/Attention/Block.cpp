#include "Block.h"

#include "prim/Attention.h"

using namespace mlir;

namespace tcc::emit::attention {

using prim::AttentionTile;
using Use = kernel::SharedTile::Use;

Block::Block(Thread &thread, kernel::AttentionOp op)
    : thread(thread), op(op), tiling(kernel::AttentionTiling::choose(op)),
      warp(thread, elementOf(Role::Query)),
      isTransposed(op.getPart() == kernel::AttentionPart::KeyValue),
      sharedMemory(thread.dynamicSharedMemory()), grid(kernel::gridOf(op, tiling)) {
  locate();
  first = stepAt(0);
}

Type Block::elementOf(Role role) { return op.find(role).getBuffer().getType().getElementType(); }

Expr Block::named(const Expr &e, const Expr &extent) {
  return e.isConstant() ? e : thread.variable(thread.value(e), extent);
}

/// Under a diagonal, the blocks with the longest sweeps should start first. They do so within
/// sections of as many heads as keep what they stream in the L2 cache.
static int64_t headsPerSection(kernel::AttentionOp op, const Expr &heads, bool isTransposed) {
  constexpr int64_t mostHeads = 256;
  // The cache also holds what the blocks keep resident, and their results.
  auto cacheBytes =
      static_cast<int64_t>(llvm::bit_floor<uint64_t>(prim::targetOf(op).getCacheBytes() / 2));
  if (!op.getDiagonal() || op.getPart() == kernel::AttentionPart::Bias)
    return 1;
  int64_t group = std::max<int64_t>(floorDiv(op.getHeads(), op.getKeyHeads()).hint(), 1);
  int64_t rows = isTransposed ? op.getQueries().hint() * group : op.getKeys().hint() / group;
  int64_t bytes = storedBytes(op.find(Role::Query).getBuffer().getType().getElementType()) *
                  std::max<int64_t>(rows, 1) * (op.getHeadSize() + op.getValueSize());
  int64_t section = std::clamp<int64_t>(cacheBytes / bytes, 1, mostHeads);
  while (heads.knownDivisor() % section != 0)
    --section;
  return section;
}

void Block::locate() {
  Expr heads = grid[0] * grid[1];
  int64_t section = headsPerSection(op, heads, isTransposed);
  Index at = delinearize(thread.blockId(), {floorDiv(heads, section), grid[2], grid[3], section});
  Expr head = named(at[0] * section + at[3], heads);
  std::optional<Expr> diagonal = op.getDiagonal();
  place = {floorDiv(head, grid[1]), mod(head, grid[1]),
           diagonal && !isTransposed ? grid[2] - 1 - at[1] : at[1], at[2]};
  for (auto [coordinate, extent] : llvm::zip_equal(place, grid))
    coordinate = named(coordinate, extent);

  Expr firstRow = place[2] * tiling.rows();
  Expr columnTiles = ceilDiv(isTransposed ? op.getQueries() : op.getKeys(), tiling.columns);
  Expr end = columnTiles;
  if (diagonal && isTransposed)
    firstColumnTile = min(floorDiv(max(firstRow - *diagonal, 0), tiling.columns), columnTiles);
  else if (diagonal)
    end = min(ceilDiv(max(firstRow + tiling.rows() + *diagonal, 0), tiling.columns), columnTiles);

  repeats = isTransposed ? floorDiv(op.getHeads(), op.getKeyHeads()) : 1;
  if (has(Role::BiasGradient)) {
    repeats = (grid[0] == 1 ? op.getBatch() : 1) * (grid[1] == 1 ? op.getHeads() : 1);
    firstColumnTile = place[3];
    numSteps = repeats * (diagonal ? clampedTo(end - place[3], 0, 1) : 1);
  } else {
    numSteps = repeats * (end - firstColumnTile);
  }
  firstColumnTile = named(firstColumnTile, columnTiles + 1);
  numSteps = named(numSteps, repeats * columnTiles + 1);
}

Step Block::stepAt(const Expr &number) {
  Expr row = place[2] * tiling.rows(), stage = mod(number, 2);
  if (has(Role::BiasGradient)) {
    Expr heads = grid[1] == 1 ? op.getHeads() : 1;
    return {place[0] + (grid[0] == 1 ? floorDiv(number, heads) : 0), place[1] + mod(number, heads),
            row, place[3] * tiling.columns, stage};
  }
  Expr column = tiling.columns *
                named(firstColumnTile + floorDiv(number, repeats),
                      ceilDiv(isTransposed ? op.getQueries() : op.getKeys(), tiling.columns));
  if (isTransposed)
    return {place[0], place[1] * repeats + mod(number, repeats), column, row, stage};
  return {place[0], place[1], row, column, stage};
}

Step Block::ofWarp(Step step) const {
  Expr &row = isTransposed ? step.firstKey : step.firstQuery;
  row = row + warpRow();
  return step;
}

Tile Block::tile(Role role, const Step &step) {
  const kernel::SharedTile &shared = tiling.tiles.at(role);
  Expr start = shared.offset + (shared.use == Use::Streamed ? step.stage * tiling.stageBytes : 0);
  Type element = elementOf(role);
  // Only the transposed bias is read an element at a time from neighbouring rows.
  bool widePairs = element.isF32() && !(isTransposed && role == Role::Bias);
  return {warp, sharedMemory, shared.rows, shared.rowBytes, start, element, widePairs};
}

Window Block::window(Role role, const Step &step) {
  kernel::TensorOp tensor = op.find(role);
  ShapeRef strides = tensor.getStrides();
  bool isOfKeys =
      llvm::is_contained({Role::Key, Role::Value, Role::KeyGradient, Role::ValueGradient}, role);
  Expr head = step.head;
  if (isOfKeys)
    head = isTransposed ? place[1] : floorDiv(head, floorDiv(op.getHeads(), op.getKeyHeads()));
  Expr row = isOfKeys ? step.firstKey : step.firstQuery;
  Window window{thread.pointerTo(tensor.getBuffer()),
                tensor.getOffset() + step.batch * strides[0] + head * strides[1] + row * strides[2],
                strides[2], 1, (isOfKeys ? op.getKeys() : op.getQueries()) - row};
  switch (role) {
  case Role::Mask:
  case Role::Bias:
  case Role::BiasGradient:
    window.offset = window.offset + step.firstKey * strides[3];
    window.columnStride = strides[3];
    window.columns = op.getKeys() - step.firstKey;
    break;
  case Role::Statistics: // These two are dense, and their tiles are single rows.
    window.columns = op.getStatisticsPerRow() * window.rows;
    break;
  case Role::Delta:
    window.columns = window.rows;
    break;
  case Role::Query:
  case Role::Key:
  case Role::QueryGradient:
  case Role::KeyGradient:
    window.columns = op.getHeadSize();
    break;
  default:
    window.columns = op.getValueSize();
  }
  return window;
}

Values Block::loadFromRow(Role role, const Step &step, int64_t i, const Expr &column,
                          int64_t count) {
  Window rows = window(role, step);
  Expr row = thread.clamp(warpRow() + warp.row(i), clampedTo(rows.rows, 1, tiling.rows()));
  return thread.load(rows.pointer, elementOf(role), rows.offset + row * rows.rowStride + column,
                     count);
}

void Block::storeToRow(Role role, int64_t i, ArrayRef<Value> elements) {
  Window rows = window(role, first);
  Expr row = warpRow() + warp.row(i);
  Value exists = thread.holds(clampedTo(rows.rows, 0, tiling.rows()) - 1 - row);
  thread.when(thread.both(warp.leadsRow(), exists),
              [&] { thread.store(elements, rows.pointer, rows.offset + row * rows.rowStride); });
}

Value Block::hasBit(Value bits, int64_t bit) {
  if (!bits)
    return nullptr;
  return arith::CmpIOp::create(thread.b, arith::CmpIPredicate::ne,
                               arith::AndIOp::create(thread.b, bits, warp.word(bit)), warp.word(0));
}

Value Block::loadBits(const Step &step, int64_t rowOffset) {
  kernel::TensorOp tiles = op.find(Role::Tiles);
  auto tileOf = [&](const Expr &position, const Expr &size, bool isRow) {
    Expr number = floorDiv(position + (isRow ? rowOffset : 0), AttentionTile::size);
    return isRow && rowOffset ? thread.clamp(number, ceilDiv(size, AttentionTile::size)) : number;
  };
  Index index = {step.batch, step.head, tileOf(step.firstQuery, op.getQueries(), !isTransposed),
                 tileOf(step.firstKey, op.getKeys(), isTransposed)};
  Expr offset = tiles.getOffset();
  for (auto [coordinate, stride] : llvm::zip_equal(index, tiles.getStrides()))
    offset = offset + coordinate * stride;
  Value byte = thread.load(thread.pointerTo(tiles.getBuffer()), thread.b.getI8Type(), offset)[0];
  return arith::ExtUIOp::create(thread.b, thread.b.getI32Type(), byte);
}

Value Block::lookAhead(const Expr &number) {
  Expr own = number + warp.lane;
  return thread.orZeros(thread.holds(numSteps - 1 - own), thread.b.getI32Type(), [&] {
    Step step = stepAt(own);
    Value bits = loadBits(step, 0);
    if (tiling.rows() > AttentionTile::size)
      bits = arith::OrIOp::create(
          thread.b, bits,
          arith::ShLIOp::create(thread.b, loadBits(step, AttentionTile::size), warp.word(8)));
    return Values{bits};
  })[0];
}

Value Block::prefetch(const Expr &number, Value upcoming) {
  Value any, own;
  if (upcoming) {
    Value both = warp.fromLane(upcoming, mod(number, warpSize));
    auto shifted = [&](const Expr &bytes) {
      return arith::ShRUIOp::create(thread.b, both, thread.value(8 * bytes, both.getType()));
    };
    any = arith::OrIOp::create(thread.b, both, shifted(1));
    own = shifted(floorDiv(warpRow(), AttentionTile::size));
  }
  thread.when(any ? hasBit(any, AttentionTile::live) : thread.holds(numSteps - 1 - number), [&] {
    Step step = stepAt(number);
    for (Role role : streamed)
      thread.when(role == Role::Mask   ? hasBit(any, AttentionTile::masked)
                  : role == Role::Bias ? hasBit(any, AttentionTile::biased)
                                       : nullptr,
                  [&] { tile(role, step).fetch(window(role, step)); });
  });
  return own;
}

void Block::startSweep(ArrayRef<Role> unused) {
  streamed.clear();
  hasAwaitedResidents = false;
  for (const auto &[role, shared] : tiling.tiles) {
    if (shared.use == Use::Result || llvm::is_contained(unused, role))
      continue;
    if (shared.use == Use::Streamed)
      streamed.push_back(role);
    else
      tile(role, first).fetch(window(role, first));
  }
  firstUpcoming = has(Role::Tiles) ? lookAhead(0) : Value();
  first.bits = prefetch(0, firstUpcoming);
}

LeftOperand Block::rowsOf(Role role, const Step &step) {

  return [tile = tile(role, step), row = warpRow()](int64_t down, int64_t across) {
    return tile.loadLeft(row + down * square, across * square);
  };
}

LeftOperand Block::residentRows(Role role) {

  LeftOperand shared = rowsOf(role, first);
  if (!tiling.holdsResidents)
    return shared;
  if (!std::exchange(hasAwaitedResidents, true))
    awaitCopies(thread);
  int64_t width = llvm::divideCeilSigned(window(role, first).columns.hint(), square);
  SmallVector<Factor> held;
  for (int64_t down : llvm::seq(tiling.rowsPerWarp / square))
    for (int64_t across : llvm::seq(width))
      held.push_back(shared(down, across));
  return [held, width](int64_t down, int64_t across) { return held[down * width + across]; };
}

Value Block::warpHasWork(const Step &step) {
  Step own = ofWarp(step);
  Shape guards = {isTransposed ? op.getKeys() - 1 - own.firstKey
                               : op.getQueries() - 1 - own.firstQuery};
  if (std::optional<Expr> diagonal = op.getDiagonal())
    guards.push_back(own.firstQuery + queriesPerWarp() - 1 + *diagonal - own.firstKey);
  return thread.both(thread.holds(guards), hasBit(step.bits, AttentionTile::live));
}

static Values flatten(const Carried &carried) {
  Values all;
  for (const Fragments &matrix : carried)
    all.append(matrix.values);
  return all;
}

static Carried unflatten(Carried like, ArrayRef<Value> all) {
  for (Fragments &matrix : like)
    for (Value &entry : matrix.values)
      entry = all.consume_front();
  return like;
}

Carried Block::sweep(const Carried &initial,
                     llvm::function_ref<void(const Step &, Carried &)> body) {
  bool hasTiles = has(Role::Tiles);
  Values start = flatten(initial);
  if (hasTiles)
    start.append({first.bits, firstUpcoming});
  Values last = thread.loop(0, numSteps, 1, start, [&](const Expr &number, Values values) {
    keepRolled(thread);
    Step step = stepAt(number);
    Value upcoming;
    if (hasTiles) {
      upcoming = thread.orElse(thread.holds(-mod(number + 1, warpSize)), {values.pop_back_val()},
                               [&] { return Values{lookAhead(number + 1)}; })[0];
      step.bits = values.pop_back_val();
    }
    // One barrier says both that this stage is full and that the other is free.
    awaitCopies(thread);
    Value nextBits = prefetch(number + 1, upcoming);
    values = thread.orElse(warpHasWork(step), values, [&] {
      Carried carried = unflatten(initial, values);
      body(step, carried);
      return flatten(carried);
    });
    if (hasTiles)
      values.append({nextBits, upcoming});
    return values;
  });
  return unflatten(initial, last);
}

void Block::storeResult(Role role, const Fragments &result, double factor) {
  Value scale = warp.constant(factor);
  Tile staged = tile(role, first);
  awaitCopies(thread); // An empty sweep leaves the resident tiles on their way.
  staged.store(result.map([&](int64_t i, int64_t j) {
    return factor == 1 ? result(i, j) : warp.multiply(result(i, j), scale);
  }),
               warpRow());
  thread.barrier();
  staged.flush(window(role, first));
  for (auto [gradient, sums] : {std::pair(Role::QueryGradient, Role::QuerySums),
                                {Role::KeyGradient, Role::KeySums},
                                {Role::ValueGradient, Role::ValueSums}})
    if (role == gradient && has(sums))
      storeSums(sums, staged, window(role, first));
}

void Block::storeSums(Role role, const Tile &staged, const Window &written) {
  constexpr int64_t rowsPerSum = AttentionTile::size;
  kernel::TensorOp sums = op.find(role);
  ShapeRef strides = sums.getStrides();
  // A thread takes two columns of one sum.
  int64_t pairs = written.columns.hint() / 2, sumsPerBlock = tiling.rows() / rowsPerSum;
  for (int64_t start = 0; start < pairs * sumsPerBlock; start += thread.threadsPerBlock()) {
    Expr item = thread.threadId() + start;
    Expr rowsLeft = clampedTo(written.rows, 0, tiling.rows()) - floorDiv(item, pairs) * rowsPerSum;
    thread.when(thread.holds(rowsLeft - 1), [&] {
      Expr number = named(floorDiv(item, pairs), sumsPerBlock), column = 2 * mod(item, pairs);
      Values totals =
          thread.loop(0, clampedTo(rowsLeft, 0, rowsPerSum), 1, Values(2, warp.constant(0)),
                      [&](const Expr &row, Values before) {
                        for (auto [total, term] : llvm::zip_equal(
                                 before, staged.load(number * rowsPerSum + row, column, 2)))
                          total = warp.add(total, warp.widen(term));
                        return before;
                      });
      thread.store(totals, thread.pointerTo(sums.getBuffer()),
                   sums.getOffset() + place[0] * strides[0] + place[1] * strides[1] +
                       (place[2] * sumsPerBlock + number) * strides[2] + column);
    });
  }
}

} // namespace tcc::emit::attention
