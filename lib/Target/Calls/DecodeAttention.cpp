// Attention with one query for each head, as in a language model's decoding, is one launch.
#include "Lowering.h"
#include "kernel/Decoding.h"
#include "tcc/Analysis/Layout.h"
#include "tcc/Fusion/KernelWriter.h"
#include "tcc/Runtime/Abi.h"
#include "tcc/Support/Error.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc::calls {

/// Enough for every core to have several blocks, whose loads are then under way together.
static int64_t splitsFor(const kernel::DecodeSizes &sizes, TargetAttr target) {
  constexpr int64_t mostSplits = 32, threadsOfBlocks = 512;
  if (sizes.teams().range().max > abi::arrivalCounters)
    return 1;
  int64_t blocks =
      target.getCores() * std::max<int64_t>(target.getThreadsPerCore() / threadsOfBlocks, 1);
  int64_t splits = std::min(
      {blocks / std::max<int64_t>(sizes.teams().hint(), 1), mostSplits, sizes.tiles().range().max});
  return static_cast<int64_t>(llvm::bit_floor<uint64_t>(std::max<int64_t>(splits, 1)));
}

bool lowerForOneQuery(AttentionOp op, fusion::CallBuilder &b) {
  ShapeRef query = op.getQuery().getType().getSizes(), value = op.getValue().getType().getSizes();
  if (query[2] != 1 || !op.getStatistics().use_empty() || op.getState() || op.getMasksProducts())
    return false;
  Expr keys = op.getDiagonal() ? max(min(value[2], *op.getDiagonal() + 1), 0) : value[2];
  Shape all = {query[0], query[1], value[1], keys, query[3], value[3]};
  kernel::DecodeSizes sizes(all);
  int64_t splits = splitsFor(sizes, targetOf(op));

  SmallVector<Value> outputs = {op.getOutput()};
  if (splits > 1)
    outputs.push_back(b.addTemporary(prim::TensorType::get(
        b.getContext(), Shape{sizes.batch * sizes.heads * splits * sizes.floatsPerPartial()},
        DType::F32)));
  fusion::KernelWriter writer(b.getContext(), outputs);
  Expr bytes = op.getOutput().getType().getNumBytes() +
               (splits > 1 ? 2 * typeOf(outputs.back()).getNumBytes() : 0);
  SmallVector<Value> buffers;
  SmallVector<Shape> layouts;
  for (Value operand : SmallVector<Value>{op.getQuery(), op.getKey(), op.getValue(), op.getMask(),
                                          op.getBias(), op.getTiles()}) {
    if (!operand) {
      buffers.emplace_back();
      layouts.emplace_back(5, 0);
      continue;
    }
    std::optional<StridedLayout> layout = findStridedLayout(operand);
    if (!layout)
      fail("run --tcc-assign-layouts before fusion");
    buffers.push_back(writer.bufferFor(layout->base));
    layouts.push_back({layout->offset});
    layouts.back().append(layout->strides);
    Expr read = byteWidth(typeOf(operand).getDtype());
    for (auto [size, stride] : llvm::zip_equal(typeOf(operand).getSizes(), layout->strides))
      read = read * (stride == 0 ? 1 : size);
    bytes = bytes + read;
  }
  auto inside = ImplicitLocOpBuilder::atBlockEnd(b.getUnknownLoc(), buffers[0].getParentBlock());
  kernel::DecodeAttentionOp::create(
      inside, buffers[0], buffers[1], buffers[2], buffers[3], buffers[4], buffers[5],
      writer.bufferFor(outputs[0]), splits > 1 ? writer.bufferFor(outputs[1]) : Value(),
      ShapeRef(all), ShapeRef(layouts[0]), ShapeRef(layouts[1]), ShapeRef(layouts[2]),
      ShapeRef(layouts[3]), ShapeRef(layouts[4]), ShapeRef(layouts[5]), op.getScale(), splits);

  auto launch = kernel::LaunchOp::create(
      b, op.getLoc(), llvm::map_to_vector(outputs, [&](Value v) { return b.bufferType(v); }),
      b.kernels.add(writer.finish(bytes)),
      llvm::map_to_vector(writer.inputs(), [&](Value v) { return b.lowered(v); }),
      b.getStrArrayAttr(
          SmallVector<StringRef>(outputs.size(), cast<CallLowering>(*op).whyUnfused())));
  b.replace(op.getOutput(), launch.getResult(0));
  return true;
}

} // namespace tcc::calls
