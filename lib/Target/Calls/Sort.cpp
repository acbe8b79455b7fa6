// A sort is a radix sort. Each digit takes one launch that counts, and one that moves the keys.
#include "Lowering.h"
#include "plan/Plan.h"
#include "prim/Target.h"

using namespace mlir;
using tcc::kernel::RadixPassOp;

namespace tcc::calls {
namespace {

constexpr const char *ownKernels = "a sort runs its own kernels";

/// Each block reads the counts of all those in its row, so there are only enough to fill the GPU.
Expr blocksPerRow(prim::SortOp op) {
  constexpr int64_t fewestKeys = 8 * RadixPassOp::threads, mostForOne = 4 * fewestKeys;
  ShapeRef sizes = op.getKeys().getType().getSizes();
  int64_t most = prim::targetOf(op).getCores() / std::max<int64_t>(sizes[0].hint(), 1);
  if (provablyLessOrEqual(sizes[1], mostForOne))
    return 1;
  return max(min(floorDiv(sizes[1], fewestKeys), most), 1);
}

class SortWriter {
public:
  SortWriter(prim::SortOp op, fusion::CallBuilder &b)
      : op(op), b(b), type(op.getKeys().getType()), blocks(blocksPerRow(op)),
        counter(RadixPassOp::counterType(type.getSizes()[1])), keys(b.inputsOf(op).front()) {}

  void write() {
    int64_t passes =
        llvm::divideCeilSigned(op.getBits(), RadixPassOp::mostBits(type.getSizes()[1]));
    auto typeIfUsed = [&](Value result) {
      return result.use_empty() ? Type() : b.bufferType(result);
    };
    for (int64_t shift = 0; passes > 0; --passes) {
      int64_t bits = llvm::divideCeilSigned(op.getBits() - shift, passes);
      Type sorted = type, sortedOrder = op.getOrder().use_empty() ? Type() : type.with(counter);
      if (passes == 1)
        std::tie(sorted, sortedOrder) =
            std::pair(typeIfUsed(op.getSorted()), typeIfUsed(op.getOrder()));
      sortByDigit(shift, bits, sorted, sortedOrder);
      shift += bits;
    }
    for (auto [result, written] :
         {std::pair<Value, Value>(op.getSorted(), keys), {op.getOrder(), order}})
      if (written)
        b.replace(result, written);
  }

private:
  /// The operands of a kernel.radix_pass, any of which may be null.
  template <typename T> using Operands = std::array<T, 5>;

  void sortByDigit(int64_t shift, int64_t bits, Type sorted, Type sortedOrder) {
    Value counts;
    if (blocks != 1) {
      Type table = type.with({type.getSizes()[0], blocks, int64_t(1) << bits}).with(counter);
      counts = launch(shift, bits, {keys}, {Type(), Type(), table})[2];
    }
    Operands<Value> written =
        launch(shift, bits, {keys, order, counts}, {Type(), Type(), Type(), sorted, sortedOrder});
    keys = written[3];
    order = written[4];
  }

  /// Every operand that is read comes before those that are written.
  Operands<Value> launch(int64_t shift, int64_t bits, Operands<Value> read,
                         Operands<Type> written) {
    auto isThere = [](auto operand) { return static_cast<bool>(operand); };
    auto inputs = llvm::filter_to_vector(read, isThere);
    auto types = llvm::filter_to_vector(written, isThere);
    Expr bytes = plan::bytesOf(inputs);
    for (Type result : types)
      bytes = bytes + cast<prim::TensorType>(result).getNumBytes();

    ValueRange results = launchBuiltin(
        b, op.getLoc(), inputs, types, bytes, ownKernels,
        [&](ImplicitLocOpBuilder &inside, ValueRange buffers) {
          Operands<Value> x;
          size_t next = 0;
          for (auto [operand, input, output] : llvm::zip_equal(x, read, written))
            operand = input || output ? buffers[next++] : Value();
          RadixPassOp::create(inside, x[0], x[1], x[2], x[3], x[4], type.getSizes()[0],
                              type.getSizes()[1], blocks, op.getLeast(), shift, bits);
        });
    Operands<Value> outputs;
    size_t next = 0;
    for (auto [output, wanted] : llvm::zip_equal(outputs, written))
      output = wanted ? results[next++] : Value();
    return outputs;
  }

  prim::SortOp op;
  fusion::CallBuilder &b;
  prim::TensorType type;
  Expr blocks;
  DType counter;
  /// After the digits so far. There is no order before the first.
  Value keys, order;
};

struct SortLowering final : LoweringOf<prim::SortOp> {
  using LoweringOf::LoweringOf;
  const char *whyUnfused() override { return ownKernels; }
  void lower(fusion::CallBuilder &b) override { SortWriter(*this, b).write(); }
};

} // namespace

void attachSort(MLIRContext &context) { attachLowering<SortLowering>(context); }

} // namespace tcc::calls
