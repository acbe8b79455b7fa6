// The numbers here come from the target's description and from ptxas's reports, not from timings.
#include "kernel/AttentionTiling.h"

#include "kernel/Variant.h"
#include "prim/Attention.h"
#include "prim/Target.h"
#include "tcc/Support/Error.h"

#include <cmath>

namespace tcc::kernel {
namespace {

using enum TensorRole;
using Use = SharedTile::Use;
constexpr int64_t square = AttentionTiling::square;

bool isTransposed(AttentionOp op) { return op.getPart() == AttentionPart::KeyValue; }

int64_t elementBytes(TensorOp tensor) {
  return llvm::divideCeilSigned(
      tensor.getBuffer().getType().getElementType().getIntOrFloatBitWidth(), 8);
}

/// Whether each operand is multiplied as three bf16 parts; see Warp::multiplyAdd.
bool isSplit(AttentionOp op) { return elementBytes(op.find(Query)) == 4; }

/// What one sweep does, in squares for each square of scores.
struct Work {
  /// The matmuls that give the scores and their gradient run over `depth`; there are `scores`
  /// such.
  int64_t depth, scores;
  /// The width of the accumulators.
  int64_t results;
};

Work workOf(AttentionOp op, bool sweepsTwice) {
  int64_t head = llvm::divideCeilSigned(op.getHeadSize(), square);
  int64_t value = llvm::divideCeilSigned(op.getValueSize(), square);
  if (op.getPart() == AttentionPart::Forward)
    return {head, 1, value};
  if (op.getPart() == AttentionPart::Bias)
    return {head + value, 3, 0};
  if (op.getPart() == AttentionPart::KeyValue && !op.find(KeyGradient))
    return {head, 1, value};
  if (!op.find(ValueGradient))
    return {head + value, 2, head};
  return {head + value, 2, sweepsTwice ? std::max(head, value) : head + value};
}

void layOut(AttentionOp op, AttentionTiling &tiling) {
  bool transposed = isTransposed(op), isBias = op.getPart() == AttentionPart::Bias;
  int64_t queries = transposed ? tiling.columns : tiling.rows();
  int64_t keys = transposed ? tiling.rows() : tiling.columns;
  // Whole panels of 64 bytes keep the swizzle free of conflicts.
  int64_t headBytes =
      llvm::divideCeilSigned(op.getHeadSize(), 32) * 32 * elementBytes(op.find(Query));
  int64_t valueBytes =
      llvm::divideCeilSigned(op.getValueSize(), 32) * 32 * elementBytes(op.find(Query));

  int64_t residentBytes = 0;
  auto bytesOf = [](int64_t rows, int64_t rowBytes) {
    return llvm::divideCeilSigned(rows * rowBytes, 128) * 128;
  };
  auto read = [&](TensorRole role, int64_t rows, int64_t rowBytes, bool isStreamed) {
    int64_t &end = isStreamed ? tiling.stageBytes : residentBytes;
    tiling.tiles[role] = {isStreamed ? Use::Streamed : Use::Resident, rows, rowBytes, end};
    end += bytesOf(rows, rowBytes);
  };
  read(Query, queries, headBytes, transposed || isBias);
  read(Key, keys, headBytes, !transposed);
  if (!transposed || op.find(KeyGradient))
    read(Value, keys, valueBytes, !transposed);
  if (op.find(OutputGradient))
    read(OutputGradient, queries, valueBytes, transposed || isBias);
  if (transposed)
    read(Statistics, 1, queries * 4 * op.getStatisticsPerRow(), true);
  if (op.find(KeyGradient))
    read(Delta, 1, queries * 4, true);
  for (TensorRole role : {Mask, Bias})
    if (TensorOp tensor = op.find(role))
      read(role, tensor.getStrides()[2] == 0 ? 1 : queries, keys * elementBytes(tensor),
           !isBias || role == Mask);
  for (SharedTile &tile : llvm::make_second_range(tiling.tiles))
    tile.offset += tile.use == Use::Streamed ? residentBytes : 0;
  tiling.sharedBytes = residentBytes + 2 * tiling.stageBytes;

  auto write = [&](TensorRole role, int64_t rowBytes) {
    if (!op.find(role))
      return;
    tiling.tiles[role] = {Use::Result, tiling.rows(), rowBytes};
    tiling.sharedBytes = std::max(tiling.sharedBytes, bytesOf(tiling.rows(), rowBytes));
  };
  if (op.getPart() == AttentionPart::Forward)
    write(Output, valueBytes);
  write(QueryGradient, headBytes);
  write(KeyGradient, headBytes);
  write(ValueGradient, valueBytes);
  if (isBias)
    write(BiasGradient, keys * elementBytes(op.find(BiasGradient)));
}

int64_t registersOf(AttentionOp op, const AttentionTiling &tiling, const Work &work) {
  int64_t perSquareRow = 8 * (work.results + work.scores * tiling.columns / square) +
                         (tiling.holdsResidents ? 4 * work.depth : 0);
  // Forward has the running softmax, and all of a step's scores are alive at its maximum.
  if (op.getPart() == AttentionPart::Forward)
    perSquareRow += 8 + (tiling.holdsResidents ? 2 * work.depth : 0);
  // Beside results wider than 64, ptxas needs the rounded weights of a wide step on top.
  bool hasWideResults = (op.getPart() == AttentionPart::Forward && work.results > 4) ||
                        (isTransposed(op) && work.results > 2 * 4);
  if (hasWideResults && tiling.columns == 64)
    perSquareRow += 4 * tiling.columns / square;
  // The parts of a step's weights and of a right operand, and the sums of their products.
  if (isSplit(op))
    perSquareRow += 12 * tiling.columns / square + 48;
  int64_t features = (op.find(State) ? 32 : 0) + (op.find(Mask) || op.find(Bias) ? 16 : 0);
  return perSquareRow * tiling.rowsPerWarp / square + features;
}

/// Shared memory's bandwidth is what keeps mma.sync waiting, so this counts the squares that pass
/// through it for each square of scores, and scales that by how much of the GPU stands idle.
double costOf(AttentionOp op, const AttentionTiling &tiling, const Work &work,
              prim::TargetAttr target) {
  // Two warps for each of a multiprocessor's four tensor cores keep them busy.
  constexpr double squaresPerBarrier = 8, warpsToFillOne = 8;
  constexpr int64_t reservedPerBlock = 1024; // The driver takes this much shared memory.
  auto real = [](int64_t number) { return static_cast<double>(number); };
  double down = real(tiling.rowsPerWarp / square), across = real(tiling.columns / square);
  double copied = real(tiling.stageBytes) / real(tiling.rows() * tiling.columns * 2);
  double traffic = (tiling.holdsResidents ? 0 : real(work.depth) / across) +
                   real(work.depth + work.results) / down + copied +
                   squaresPerBarrier / (down * across);

  auto padding = [&](const Expr &size, int64_t step) {
    int64_t hint = std::max<int64_t>(size.hint(), 1);
    return real(llvm::divideCeilSigned(hint, step) * step) / real(hint);
  };
  bool transposed = isTransposed(op);
  traffic *= padding(transposed ? op.getKeys() : op.getQueries(), tiling.rowsPerWarp) *
             padding(transposed ? op.getQueries() : op.getKeys(), tiling.columns);

  if (op.find(Mask) && tiling.tiles.at(Mask).rows > 1 && tiling.tiles.at(Mask).rowBytes < 32)
    traffic *= 1.5; // It would use half of each sector.

  double blocks = 1;
  for (const Expr &size : gridOf(op, tiling))
    blocks *= real(std::max<int64_t>(size.hint(), 1));
  double busyWarps =
      real(tiling.warps) / padding(transposed ? op.getKeys() : op.getQueries(), tiling.rows());
  double resident =
      std::min(real(target.getSharedBytesPerCore() / (tiling.sharedBytes + reservedPerBlock)),
               blocks / real(target.getCores()));
  // A lone block has nothing to run while it waits at a barrier.
  double stalls = tiling.warps == 8 ? 1.15 : 1;
  return traffic * stalls / std::min(1.0, resident * busyWarps / warpsToFillOne);
}

} // namespace

AttentionTiling AttentionTiling::choose(AttentionOp op) {
  std::vector<AttentionTiling> all = ranked(op);
  mlir::IntegerAttr tuned = tilingAttribute.of(op);
  return all[tuned ? std::clamp<int64_t>(tuned.getInt(), 0, std::ssize(all) - 1) : 0];
}

std::vector<AttentionTiling> AttentionTiling::ranked(AttentionOp op) {
  if (op.getPart() == AttentionPart::Query && !op.find(QueryGradient) && op.find(Output))
    return {AttentionTiling()};
  prim::TargetAttr target = prim::targetOf(op);
  // The last quarter of a thread's registers holds addresses and temporaries.
  int64_t mostFragmentRegisters = (target.getRegistersPerThread() + 1) * 3 / 4;
  // A square of results takes 8 registers, and a quarter of them must be left for the scores. With
  // 255 registers, that is two head sizes that sum to 288.
  int64_t widestResults = mostFragmentRegisters * 3 / 4 / 8;
  bool sweepsTwice = workOf(op, false).results > widestResults;
  Work work = workOf(op, sweepsTwice);

  bool sumsRows = op.find(QuerySums) || op.find(KeySums) || op.find(ValueSums);
  std::multimap<double, AttentionTiling> byCost;
  auto consider = [&](AttentionTiling tiling) {
    layOut(op, tiling);
    bool isSmallest =
        tiling.rowsPerWarp == square && tiling.columns == square && !tiling.holdsResidents;
    if (tiling.sharedBytes > target.getSharedBytesPerBlock() ||
        tiling.rows() > 2 * prim::AttentionTile::size ||
        (registersOf(op, tiling, work) > mostFragmentRegisters && !isSmallest) ||
        (tiling.holdsResidents && (op.getPart() == AttentionPart::Bias || isSplit(op))) ||
        (sumsRows && tiling.rows() < prim::AttentionTile::size))
      return;
    byCost.emplace(costOf(op, tiling, work, target), tiling);
  };
  for (int64_t warps : {4, 8, 2}) {
    if (warps == 2 && !byCost.empty())
      break;
    for (int64_t rowsPerWarp : {16, 32})
      for (int64_t columns : {16, 32, 64})
        for (bool holds : {false, true})
          consider({warps, rowsPerWarp, columns, holds, sweepsTwice});
  }
  require(!byCost.empty(), "attention's heads do not fit in shared memory");
  auto all = llvm::make_second_range(byCost);
  return {all.begin(), all.end()};
}

Shape gridOf(AttentionOp op, const AttentionTiling &tiling) {
  if (isTransposed(op))
    return {op.getBatch(), op.getKeyHeads(), ceilDiv(op.getKeys(), tiling.rows()), 1};
  Shape grid = {op.getBatch(), op.getHeads(), ceilDiv(op.getQueries(), tiling.rows()), 1};
  if (TensorOp gradient = op.find(BiasGradient)) {
    for (int axis : {0, 1})
      if (gradient.getStrides()[axis] == 0)
        grid[axis] = 1;
    grid[3] = ceilDiv(op.getKeys(), tiling.columns);
  }
  return grid;
}

Kind AttentionOp::getKind() { return Kind::Attention; }
int64_t AttentionOp::getSharedBytes() { return AttentionTiling::choose(*this).sharedBytes; }
Expr AttentionOp::getNumBlocks() { return product(gridOf(*this, AttentionTiling::choose(*this))); }

int64_t AttentionOp::getNumThreads() { return 32 * AttentionTiling::choose(*this).warps; }

} // namespace tcc::kernel
