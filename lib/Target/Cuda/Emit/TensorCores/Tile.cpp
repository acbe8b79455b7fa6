#include "Tile.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

#include <numeric>

using namespace mlir;

namespace tcc::emit {

static constexpr int64_t bytesOfAllBanks = 128;

Tile::Tile(Warp &warp, Value memory, int64_t rows, int64_t rowBytes, Expr start, Type element,
           bool widePairs)
    : warp(warp), memory(memory), start(std::move(start)), element(element), rows(rows),
      rowBytes(rowBytes), elementBytes(storedBytes(element)),
      panelBytes(std::gcd(rowBytes, bytesOfAllBanks)), chunkBytes(widePairs ? 32 : 16) {}

static Value advance(ImplicitLocOpBuilder &b, Value pointer, Value bytes) {
  return LLVM::GEPOp::create(b, pointer.getType(), b.getI8Type(), pointer, ValueRange(bytes));
}

static Value advance(Thread &thread, Value pointer, const Expr &bytes) {
  return bytes == 0 ? pointer
                    : advance(thread.b, pointer, thread.value(bytes, thread.b.getI64Type()));
}

Value Tile::address(const Expr &row, const Expr &column) const {
  Thread &thread = warp.thread;
  Expr byte = column * elementBytes;
  if (rows == 1) {
    Expr offset = start + byte;
    return advance(thread, advance(thread, memory, offset - offset.constantTerm()),
                   offset.constantTerm());
  }
  // Whole panels, and multiples of eight rows, leave the swizzle alone: they become the
  // instruction's offset, so that a few registers address the whole tile.
  int64_t fixedRows = llvm::divideFloorSigned(row.constantTerm(), 8) * 8;
  Expr ownRow = row - fixedRows, panel = floorDiv(byte, panelBytes);
  int64_t fixed =
      start.constantTerm() + fixedRows * panelBytes + panel.constantTerm() * rows * panelBytes;
  Expr plain = start + row * panelBytes + panel * rows * panelBytes + mod(byte, panelBytes) - fixed;
  Expr swizzle =
      mod(floorDiv(ownRow, bytesOfAllBanks / panelBytes), panelBytes / chunkBytes) * chunkBytes;
  Type word = warp.b.getI32Type();
  Value offset =
      arith::XOrIOp::create(warp.b, thread.value(plain, word), thread.value(swizzle, word));
  return advance(thread, advance(warp.b, memory, offset), fixed);
}

int64_t Tile::accessBytes(const Window &window) const {
  if (window.columnStride != 1)
    return elementBytes;
  int64_t elements = 16 / elementBytes;
  for (const Expr &e : {window.offset, window.columns, rows == 1 ? 0 : window.rowStride})
    elements = std::gcd(elements, e.knownDivisor());
  return elements * elementBytes;
}

void Tile::forEachPiece(const Window &window, int64_t bytes, Move move) const {
  constexpr int64_t mostUnrolled = 8;
  Thread &thread = warp.thread;
  int64_t pieces = rows * rowBytes / bytes, threads = thread.threadsPerBlock();
  int64_t rounds = llvm::divideCeilSigned(pieces, threads), perPanelRow = panelBytes / bytes;
  Expr rowsLeft = rows == 1 ? 1 : clampedTo(window.rows, 0, rows);
  Expr columnsLeft = clampedTo(window.columns, 0, rowBytes / elementBytes);
  Expr corner = window.offset * elementBytes;

  auto movePiece = [&](const Expr &round) {
    Expr piece = thread.threadId() + round * threads, line = floorDiv(piece, perPanelRow);
    Expr row = mod(line, rows);
    Expr column =
        (floorDiv(line, rows) * perPanelRow + mod(piece, perPanelRow)) * (bytes / elementBytes);
    auto distance = [&](const Expr &down, const Expr &across) {
      return (down * window.rowStride + across * window.columnStride) * elementBytes;
    };
    thread.when(thread.holds(pieces - 1 - piece), [&] {
      int64_t down = row.constantTerm(), across = column.constantTerm();
      // As two steps, LLVM would keep a pointer for each tensor in registers throughout the sweep.
      Value own = advance(thread, window.pointer, corner + distance(row - down, column - across));
      move(address(row, column), advance(thread, own, distance(down, across)),
           allHold(thread, {rowsLeft - 1 - row, columnsLeft - 1 - column}));
    });
  };
  int64_t unrolled =
      bytes == 16 || rounds <= mostUnrolled ? rounds : std::gcd(rounds, mostUnrolled);
  auto moveGroup = [&](const Expr &group) {
    for (int64_t round : llvm::seq(unrolled))
      movePiece(group * unrolled + round);
  };
  if (unrolled == rounds)
    return moveGroup(0);
  thread.loop(0, rounds / unrolled, 1, {}, [&](const Expr &group, const Values &) {
    keepRolled(thread);
    moveGroup(group);
    return Values();
  });
}

static Type bitsType(ImplicitLocOpBuilder &b, int64_t bytes) {
  if (bytes > 4)
    return VectorType::get(bytes / 4, b.getI32Type());
  return b.getIntegerType(8 * bytes);
}

void Tile::fetch(const Window &source) const {
  ImplicitLocOpBuilder &b = warp.b;
  int64_t bytes = accessBytes(source);
  forEachPiece(source, bytes, [&](Value shared, Value global, Value inside) {
    if (bytes >= 4) {
      NVVM::CpAsyncOp::create(
          b, shared, global, bytes,
          bytes == 16 ? NVVM::LoadCacheModifierKind::CG : NVVM::LoadCacheModifierKind::CA,
          inside ? warp.select(inside, warp.word(bytes), warp.word(0)) : Value());
      return;
    }
    // Too narrow for cp.async.
    Type bits = bitsType(b, bytes);
    Values loaded = warp.thread.orZeros(
        inside, bits, [&] { return Values{LLVM::LoadOp::create(b, bits, global, bytes)}; });
    LLVM::StoreOp::create(b, loaded.front(), shared, bytes);
  });
}

void Tile::flush(const Window &target) const {
  ImplicitLocOpBuilder &b = warp.b;
  int64_t bytes = accessBytes(target);
  forEachPiece(target, bytes, [&](Value shared, Value global, Value inside) {
    warp.thread.when(inside, [&] {
      LLVM::StoreOp::create(b, LLVM::LoadOp::create(b, bitsType(b, bytes), shared, bytes), global,
                            bytes);
    });
  });
}

Values Tile::load(const Expr &row, const Expr &column, int64_t count) const {
  return warp.thread.load(address(row, column), element, 0, count);
}

void Tile::store(const Fragments &matrix, const Expr &firstRow) const {
  for (int64_t i : llvm::seq(matrix.rows))
    for (int64_t j = 0; j < matrix.columns; j += 2)
      LLVM::StoreOp::create(warp.b, warp.roundPair(matrix(i, j), matrix(i, j + 1), element),
                            address(firstRow + warp.row(i), warp.column(j)), 2 * elementBytes);
}

std::array<Value, 2> Tile::loadPair(const Expr &outer, const Expr &inner, bool innerIsRow) const {
  if (innerIsRow)
    return {load(inner, outer, 1).front(), load(inner + 1, outer, 1).front()};
  Values both = load(outer, inner, 2);
  return {both[0], both[1]};
}

Factor Tile::loadLeft(const Expr &row, int64_t column, bool transposed) const {
  if (element.isF32()) {
    WideSquare wide;
    for (int64_t n : llvm::seq<int64_t>(4))
      wide.at(n) = loadPair(row + warp.row(n % 2), column + warp.column(n / 2 * 2), transposed);
    return warp.pack(wide);
  }
  Expr second = 8 * mod(floorDiv(warp.lane, 8), 2), upper = 8 * floorDiv(warp.lane, 16);
  if (transposed)
    return {warp.loadMatrices(address(column + mod(warp.lane, 8) + upper, row + second), true)};
  return {warp.loadMatrices(address(row + mod(warp.lane, 16), column + upper), false)};
}

Factor Tile::loadRight(int64_t row, int64_t column, bool transposed) const {
  if (element.isF32()) {
    WideSquare wide;
    for (int64_t n : llvm::seq<int64_t>(4))
      wide.at(n) = loadPair(column + warp.row(n / 2), row + warp.column(n % 2 * 2), !transposed);
    return warp.pack(wide);
  }
  // mma.sync takes its right operand by columns, so it is the plain one that ldmatrix transposes.
  Expr second = 8 * mod(floorDiv(warp.lane, 8), 2), upper = 8 * floorDiv(warp.lane, 16);
  if (transposed)
    return {warp.loadMatrices(address(column + mod(warp.lane, 8) + upper, row + second), false)};
  return {warp.loadMatrices(address(row + mod(warp.lane, 16), column + upper), true)};
}

void awaitCopies(Thread &thread) {
  NVVM::CpAsyncCommitGroupOp::create(thread.b);
  NVVM::CpAsyncWaitGroupOp::create(thread.b, 0);
  thread.barrier();
}

LeftOperand asLeftOperand(Warp &warp, const Fragments &wide) {
  int64_t width = wide.columns / 4;
  SmallVector<Factor> packed;
  for (int64_t i = 0; i < wide.rows; i += 2) {
    for (int64_t j = 0; j < wide.columns; j += 4) {
      auto pair = [&](int64_t row, int64_t column) {
        return std::array{wide(row, column), wide(row, column + 1)};
      };
      packed.push_back(warp.pack({pair(i, j), pair(i + 1, j), pair(i, j + 2), pair(i + 1, j + 2)}));
    }
  }
  return [packed, width](int64_t down, int64_t across) { return packed[down * width + across]; };
}

void multiplyAdd(Warp &warp, Fragments &sum, const LeftOperand &lhs, int64_t depth, const Tile &rhs,
                 bool transposed) {
  for (int64_t inner = 0; inner < depth; inner += square) {
    auto left = llvm::map_to_vector<2>(llvm::seq(sum.rows / 2),
                                       [&](int64_t down) { return lhs(down, inner / square); });
    for (int64_t across : llvm::seq(sum.columns / 4)) {
      Factor right = rhs.loadRight(inner, across * square, transposed);
      for (int64_t down : llvm::seq(sum.rows / 2))
        warp.multiplyAdd(sum, down, across, left[down], right);
    }
  }
}

} // namespace tcc::emit
