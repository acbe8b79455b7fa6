// Streams each weight once, 16 bytes to a load, and multiplies in f32 without tensor cores.
// kernel::MatvecTiling says which thread takes what. A thread past the end of the units, or of a
// row, works on the last one again, and drops the result.
#include "Emit/Lanes.h"
#include "Spaces.h"
#include "ThreadGroup.h"
#include "kernel/Decoding.h"

using namespace mlir;

namespace tcc::emit {
namespace {

/// The left operand is loaded, and weights are widened, this many elements at a time.
constexpr int64_t pieceLength = 8;

class MatvecEmitter {
public:
  MatvecEmitter(Thread &thread, kernel::MatvecOp op)
      : thread(thread), b(thread.b), op(op), kernel(cast<kernel::FuncOp>(op->getParentOp())),
        tiling(op), group(thread, tiling.threadsPerGroup, /*interleaved=*/false),
        lhs(op.getLhs() ? Value(op.getLhs()) : op.getStaged()),
        firstUnit((thread.blockId() * group.groupsPerBlock() + group.number()) *
                  tiling.unitsPerGroup),
        chunkLength(8 * kernel::MatvecTiling::chunkBytes / tiling.bits) {
    for (int64_t unit : llvm::seq(tiling.unitsPerGroup))
      for (const auto &product : tiling.products)
        weightRows.push_back(
            {product, product.firstRow + thread.clamp(firstUnit + unit, tiling.units)});
  }

  void emit() {
    prefetch();
    thread.waitForEarlierKernels();
    if (kernel::SpaceOp prologue = kernel.getPrologue())
      stage(prologue);

    Values sums(weightRows.size() * tiling.rows, zero());
    int64_t step = tiling.unroll * group.size(), inWholeTurns = tiling.chunks() / step * step;
    if (inWholeTurns > 0)
      sums =
          thread.loop(Expr(0), inWholeTurns / step, 1, sums, [&](const Expr &turn, Values before) {
            return multiply(turn * step, tiling.unroll, std::move(before));
          });
    sums = multiply(inWholeTurns,
                    llvm::divideCeilSigned(tiling.chunks() - inWholeTurns, group.size()), sums);

    auto totals =
        llvm::map_to_vector(sums, [](Value sum) { return Partial{kernel::Combiner::Sum, sum}; });
    group.reduce(totals);
    finish(totals);
  }

private:
  struct WeightRow {
    kernel::MatvecSizes::Product product;
    Expr number;
  };
  /// What one thread has loaded of one row.
  struct Chunk {
    /// Floats, or words of integers.
    Values elements;
    Value scale;
  };

  Value zero() { return arith::ConstantOp::create(b, b.getF32FloatAttr(0)); }
  Lanes widen(Value x) {
    return x.getType().isF32() ? Lanes(b, x) : Lanes(b, x).to<arith::ExtFOp>(b.getF32Type());
  }

  /// Memory would otherwise stand idle while the kernel before ends, and during the prologue.
  void prefetch() {
    constexpr int64_t lineBytes = 128, mostBytes = 1024;
    int64_t lines = std::min(tiling.rowBytes(), mostBytes) / lineBytes;
    for (int64_t first = 0; first < lines; first += group.size())
      for (const WeightRow &row : weightRows)
        thread.prefetch(thread.pointerTo(row.product.weight), b.getI8Type(),
                        row.number * tiling.rowBytes() +
                            thread.clamp(first + group.member(), lines) * lineBytes);
  }

  void stage(kernel::SpaceOp prologue) {
    thread.setPointerTo(lhs, thread.sharedArray(elementOf(lhs), tiling.rows * tiling.depth));
    for (int64_t block : llvm::seq(prologue.getNumBlocks(thread.threadsPerBlock()).hint()))
      emitReduction(thread, prologue, block);
    thread.barrier();
  }

  Chunk load(const WeightRow &row, const Expr &chunk) {
    Value pointer = thread.pointerTo(row.product.weight);
    Type element = tiling.bits <= 8 ? b.getI32Type() : elementOf(row.product.weight);
    int64_t count = kernel::MatvecTiling::chunkBytes / storedBytes(element);
    Chunk loaded{
        thread.load(pointer, element, (row.number * tiling.chunks() + chunk) * count, count)};
    if (const QuantizedMatrix &matrix = row.product.matrix; tiling.hasScales)
      loaded.scale = thread.load(pointer, b.getBF16Type(),
                                 matrix.scalesOffset() / QuantizedMatrix::scaleBytes +
                                     row.number * matrix.groupsPerRow() +
                                     floorDiv(chunk * chunkLength, QuantizedMatrix::groupSize))[0];
    return loaded;
  }

  /// A conversion from an integer is slow. This puts the bits into the mantissa of a float instead,
  /// where they count in ones, and subtracts the rest of that.
  Lanes elementAt(const Chunk &chunk, int64_t index) {
    if (tiling.bits > 8)
      return widen(chunk.elements[index]);
    int64_t bit = tiling.bits == 8 ? 8 * index : 8 * (index % 16) + 4 * (index / 16);
    Lanes word(b, chunk.elements[bit / 32]);
    if (bit % 32 >= 16)
      word = word >> 16;
    int64_t place = bit % 16, sign = int64_t(1) << (tiling.bits - 1);
    auto field = static_cast<double>((2 * sign - 1) << place);
    auto exponentAndSign = static_cast<double>((127 + 23 - place) << 23 | sign << place);
    return ((word & field) ^ exponentAndSign).asFloat() -
           static_cast<double>((int64_t(1) << (23 - place)) + sign);
  }

  Values loadLhs(int64_t row, const Expr &first, int64_t count) {
    Type element = elementOf(lhs);
    int64_t atOnce = std::min(count, kernel::MatvecTiling::chunkBytes / storedBytes(element));
    Values wide;
    for (int64_t done = 0; done < count; done += atOnce)
      for (Value x :
           thread.load(thread.pointerTo(lhs), element, row * tiling.depth + first + done, atOnce))
        wide.push_back(widen(x));
    return wide;
  }

  /// The sums lie as [row of a weight, row of the left operand].
  Values addProducts(const Expr &chunk, ArrayRef<Chunk> weights, Values sums) {
    Values own = tiling.hasScales ? Values(sums.size(), zero()) : sums;
    int64_t length = std::min(pieceLength, chunkLength);
    for (int64_t first = 0; first < chunkLength; first += length) {
      for (int64_t row : llvm::seq(tiling.rows)) {
        Values factors = loadLhs(row, chunk * chunkLength + first, length);
        for (auto [number, weight] : llvm::enumerate(weights)) {
          Value &sum = own[number * tiling.rows + row];
          for (int64_t k : llvm::seq(length))
            sum = math::FmaOp::create(b, elementAt(weight, first + k), factors[k], sum);
        }
      }
    }
    if (tiling.hasScales)
      for (auto [number, sum] : llvm::enumerate(own))
        sum = math::FmaOp::create(b, sum, widen(weights[number / tiling.rows].scale), sums[number]);
    return own;
  }

  /// Each member takes `count` chunks, from `first` on, and loads them all before it uses one.
  Values multiply(const Expr &first, int64_t count, Values sums) {
    Shape chunks;
    SmallVector<SmallVector<Chunk, 0>> loaded(count);
    auto wanted = [&](int64_t k) { return first + k * group.size() + group.member(); };
    for (int64_t k : llvm::seq(count)) {
      chunks.push_back(thread.clamp(wanted(k), tiling.chunks()));
      for (const WeightRow &row : weightRows)
        loaded[k].push_back(load(row, chunks[k]));
    }
    for (int64_t k : llvm::seq(count)) {
      Value exists = thread.holds(tiling.chunks() - 1 - wanted(k));
      for (auto [sum, next] : llvm::zip_equal(sums, addProducts(chunks[k], loaded[k], sums)))
        sum = thread.choose(exists, next, sum);
    }
    return sums;
  }

  /// One member runs the epilogue for each unit and row.
  void finish(ArrayRef<Partial> totals) {
    int64_t points = tiling.unitsPerGroup * tiling.rows, products = std::ssize(tiling.products);
    Expr unit = firstUnit + floorDiv(group.member(), tiling.rows);
    thread.when(thread.holds({points - 1 - group.member(), tiling.units - 1 - unit}), [&] {
      Point point(thread, 1);
      point.bind("i", mod(group.member(), tiling.rows) * tiling.units +
                          thread.variable(thread.value(unit), tiling.units));
      Block &epilogue = *kernel.getEpilogue().getBody();
      for (auto product : epilogue.getOps<kernel::ProductOp>()) {
        Value own;
        for (int64_t member : llvm::seq(points)) {
          int64_t weightRow = member / tiling.rows * products + product.getNumber();
          own = thread.choose(thread.holds(group.member() - member),
                              totals[weightRow * tiling.rows + member % tiling.rows].value, own);
        }
        point.set(product, {own});
      }
      for (Operation &step : epilogue)
        point.emit(&step);
    });
  }

  Thread &thread;
  ImplicitLocOpBuilder &b;
  kernel::MatvecOp op;
  kernel::FuncOp kernel;
  kernel::MatvecTiling tiling;
  ThreadGroup group;
  Value lhs;
  Expr firstUnit;
  /// In elements.
  int64_t chunkLength;
  /// Of this thread group, as [unit, product].
  SmallVector<WeightRow, 0> weightRows;
};

} // namespace

void emitMatvec(Thread &thread, kernel::MatvecOp op) { MatvecEmitter(thread, op).emit(); }

} // namespace tcc::emit
