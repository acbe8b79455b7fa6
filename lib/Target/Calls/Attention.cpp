// Turns the prim.attention ops of one call into launches.
#include "prim/Attention.h"
#include "Cudnn.h"
#include "prim/Rules.h"
#include "tcc/Analysis/Layout.h"
#include "tcc/Support/Error.h"

#include <map>

using namespace mlir;
using namespace tcc::prim;
using tcc::kernel::AttentionPart;
using tcc::kernel::TensorRole;

namespace tcc::calls {
namespace {

constexpr const char *ownKernel = "attention is a kernel of its own";

/// Some elements of a buffer.
struct Placed {
  StridedLayout layout;
  prim::TensorType type;

  /// Each element once, however often it is repeated.
  Expr bytes() const {
    Expr total = byteWidth(type.getDtype());
    for (auto [size, stride] : llvm::zip_equal(type.getSizes(), layout.strides))
      total = total * (stride == 0 ? 1 : size);
    return total;
  }
};

Placed place(Value buffer, prim::TensorType type, const Expr &offset, Shape strides) {
  for (auto [size, stride] : llvm::zip_equal(type.getSizes(), strides))
    if (size == 1)
      stride = 0;
  return {{buffer, offset, std::move(strides)}, type};
}

Placed dense(Value buffer, prim::TensorType type) {
  return place(buffer, type, 0, contiguousStrides(type.getSizes()));
}

/// The strides of a result, for dimensions in the order [B, H, ...].
Shape stridesOfResult(Value result, bool headsInner) {
  Shape strides = contiguousStrides(typeOf(result).getSizes());
  if (headsInner)
    std::swap(strides[1], strides[2]);
  return strides;
}

class CallWriter {
public:
  CallWriter(AttentionCall op, fusion::CallBuilder &b) : op(op), b(b) {
    placeOperand(TensorRole::Query, op.getQuery());
    placeOperand(TensorRole::Key, op.getKey());
    placeOperand(TensorRole::Value, op.getValue());
    placeOperand(TensorRole::Mask, op.getMask());
    placeOperand(TensorRole::Bias, op.getBias());
    placeOperand(TensorRole::Tiles, op.getTiles());
    placeOperand(TensorRole::State, op.getState());
  }

  void write(AttentionOp forward) {
    using enum TensorRole;
    tensors[Output] = place(forward.getOutput(), outputType(op), 0,
                            stridesOfResult(forward.getOutput(), forward.getHeadsInner()));
    if (auto statistics = forward.getStatistics(); !statistics.use_empty())
      tensors[Statistics] = dense(statistics, statistics.getType());
    preferCudnnFor({Query, Key, Value, Output}, Statistics);
    launch(AttentionPart::Forward, {}, {Output, Statistics});
    if (cudnn)
      cudnn->build(b, op.getLoc(), "attention", cast<Call>(*op).flops());
  }

  void write(AttentionBackwardOp backward) {
    using enum TensorRole;
    placeOperand(Output, backward.getOutput());
    placeOperand(Statistics, backward.getStatistics());
    placeOperand(OutputGradient, backward.getOutputGradient());
    constexpr std::array gradientRoles = {QueryGradient, KeyGradient, ValueGradient, BiasGradient};
    for (OpResult result : backward.getGradients())
      if (!result.use_empty() || llvm::is_contained(backward.getSummed(), result.getResultNumber()))
        placeGradients(backward, result.getResultNumber(), result, gradientRoles);
    for (auto [number, result] : llvm::zip_equal(backward.getSummed(), backward.getSums()))
      if (!result.use_empty())
        placeGradients(backward, number, result, {QuerySums, KeySums, ValueSums});
    ShapeRef query = op.getQuery().getType().getSizes();
    auto deltaType =
        prim::TensorType::get(b.getContext(), Shape{query[0], query[1], query[2], 1}, DType::F32);
    tensors[Delta] = dense(b.addTemporary(deltaType), deltaType);
    preferCudnnFor({Query, Key, Value, Output, Statistics, OutputGradient, QueryGradient,
                    KeyGradient, ValueGradient});
    launch(AttentionPart::Query, {Output, Statistics, OutputGradient},
           {Delta, QueryGradient, QuerySums});
    launch(AttentionPart::KeyValue, {Statistics, OutputGradient, Delta},
           {KeyGradient, ValueGradient, KeySums, ValueSums});
    launch(AttentionPart::Bias, {Statistics, OutputGradient, Delta}, {BiasGradient});
    if (!cudnn)
      return;
    // It sums the queries' gradient in f32, and gives each head of a group its own keys' and
    // values'.
    ShapeRef value = op.getValue().getType().getSizes();
    Expr perHead = 4 * (query[2] + AttentionTile::size) * (query[3] + 2);
    if (value[1] != query[1])
      perHead = perHead + 2 * value[2] * (query[3] + value[3]);
    cudnn->scratchBytes += (query[0] * query[1] * perHead).constantTerm();
    cudnn->build(b, op.getLoc(), "attention_backward", cast<Call>(*op).flops());
  }

private:
  /// From here on the launches are only a fallback, if the op asks for that and has these tensors.
  void preferCudnnFor(SmallVector<TensorRole> roles, std::optional<TensorRole> optional = {}) {
    if (!op.getLibrary() || present(roles).size() < roles.size())
      return;
    if (optional)
      roles.push_back(*optional);
    CudnnCall call;
    for (TensorRole role : roles) {
      if (!tensors.contains(role)) {
        call.addTensor(nullptr);
        continue;
      }
      auto [layout, type] = tensors.at(role);
      if (!layout.offset.isConstant() ||
          !llvm::all_of(layout.strides, std::mem_fn(&Expr::isConstant)))
        return;
      call.addTensor(layout.base, layout.offset, type.getSizes(), layout.strides);
    }
    call.scale = op.getScale().convertToDouble();
    call.isCausal = op.getDiagonalAttr() != nullptr;
    cudnn = call;
  }

  void placeOperand(TensorRole role, Value operand) {
    if (!operand)
      return;
    std::optional<StridedLayout> layout = findStridedLayout(operand);
    if (!layout)
      fail("run --tcc-assign-layouts before fusion");
    tensors[role] = place(layout->base, prim::typeOf(operand), layout->offset, layout->strides);
  }

  /// `result` holds the gradients in the result with this `number`, or their sums.
  void placeGradients(AttentionBackwardOp backward, unsigned number, OpResult result,
                      ArrayRef<TensorRole> roles) {
    SmallVector<int64_t, 3> gradients = gradientsIn(backward, number);
    bool headsInner = llvm::is_contained(backward.getHeadsInner(), gradients.front());
    Shape strides = stridesOfResult(result, headsInner);
    size_t axis = backward.getAxis().value_or(0);
    if (headsInner && (axis == 1 || axis == 2))
      axis = 3 - axis;
    Expr offset = 0;
    for (int64_t gradient : gradients) {
      prim::TensorType type = gradientType(op, gradient);
      if (result.getResultNumber() != number)
        type = withSize(type, 2, typeOf(result).getSizes()[1]).with(DType::F32);
      tensors[roles[gradient]] = place(result, type, offset, strides);
      offset = offset + strides[axis] * type.getSizes()[axis];
    }
  }

  /// Those of `roles` that the call has.
  SmallVector<TensorRole> present(ArrayRef<TensorRole> roles) const {
    return llvm::filter_to_vector(roles, [&](TensorRole role) { return tensors.contains(role); });
  }

  /// The first role in each distinct buffer.
  SmallVector<TensorRole> buffersOf(ArrayRef<TensorRole> roles) const {
    SmallVector<TensorRole> buffers;
    for (TensorRole role : roles)
      if (positionIn(buffers, role) == buffers.size())
        buffers.push_back(role);
    return buffers;
  }

  size_t positionIn(ArrayRef<TensorRole> buffers, TensorRole role) const {
    Value base = tensors.at(role).layout.base;
    auto holdsIt = [&](TensorRole other) { return tensors.at(other).layout.base == base; };
    return llvm::find_if(buffers, holdsIt) - buffers.begin();
  }

  void launch(AttentionPart part, ArrayRef<TensorRole> alsoRead, ArrayRef<TensorRole> mayWrite) {
    using enum TensorRole;
    SmallVector<TensorRole> reads = present({Query, Key, Value, Mask, Bias, Tiles, State});
    llvm::append_range(reads, present(alsoRead));
    SmallVector<TensorRole> writes = present(mayWrite);
    if (writes.empty())
      return;
    SmallVector<TensorRole> inputs = buffersOf(reads), outputs = buffersOf(writes);
    // The buffers that the query's part began go last, among inputs and among outputs.
    auto isFresh = [&](TensorRole role) {
      mlir::Value base = tensors.at(role).layout.base;
      return cudnn ? !cudnn->writes(base) : !b.isLowered(base);
    };
    auto *begun = std::stable_partition(outputs.begin(), outputs.end(), isFresh);
    inputs.append(begun, outputs.end());

    OwningOpRef<kernel::FuncOp> kernel = describe(part, inputs, outputs);
    for (auto fromEnd = outputs.end() - begun; fromEnd > 0; --fromEnd)
      kernel->tie(inputs.size() - fromEnd, outputs.size() - fromEnd, /*isPartial=*/true);
    auto inside = OpBuilder::atBlockEnd(kernel->getAttention().getBody());
    Expr bytes = 0;
    for (TensorRole role : llvm::concat<TensorRole>(reads, writes)) {
      size_t argument = llvm::is_contained(reads, role) ? positionIn(inputs, role)
                                                        : inputs.size() + positionIn(outputs, role);
      const Placed &tensor = tensors.at(role);
      kernel::TensorOp::create(inside, inside.getUnknownLoc(), role,
                               kernel->getBody()->getArgument(argument), tensor.layout.offset,
                               ShapeRef(tensor.layout.strides));
      bytes = bytes + tensor.bytes();
    }
    kernel->setBytes(bytes);
    call(b.kernels.add(std::move(kernel)), inputs, outputs);
  }

  OwningOpRef<kernel::FuncOp> describe(AttentionPart part, ArrayRef<TensorRole> inputs,
                                       ArrayRef<TensorRole> outputs) {
    ImplicitLocOpBuilder inside(b.getUnknownLoc(), b.getContext());
    OwningOpRef<kernel::FuncOp> kernel =
        kernel::FuncOp::create(inside, std::ssize(inputs), Expr(0));
    Block *body = inside.createBlock(&kernel->getRegion());
    for (TensorRole role : llvm::concat<const TensorRole>(inputs, outputs))
      body->addArgument(
          kernel::BufferType::get(b.getContext(),
                                  scalarType(b.getContext(), tensors.at(role).type.getDtype())),
          inside.getLoc());
    ShapeRef query = op.getQuery().getType().getSizes(), value = op.getValue().getType().getSizes();
    Shape sizes = {query[0], query[1], value[1], query[2], value[2], query[3], value[3]};
    auto attention = kernel::AttentionOp::create(inside, part, ShapeRef(sizes), op.getScale(),
                                                 op.getDiagonalAttr(), op.getDropout(),
                                                 op.getMasksProducts(), op.getLogSumExp());
    attention.getRegion().emplaceBlock();
    return kernel;
  }

  void call(FlatSymbolRefAttr kernel, ArrayRef<TensorRole> inputs, ArrayRef<TensorRole> outputs) {
    auto baseOf = [&](TensorRole role) { return tensors.at(role).layout.base; };
    SmallVector<Value> read = llvm::map_to_vector(inputs, baseOf),
                       written = llvm::map_to_vector(outputs, baseOf);
    if (cudnn)
      return cudnn->addFallback(kernel, read, written);
    SmallVector<StringRef> notes(outputs.size(), ownKernel);
    auto launch = kernel::LaunchOp::create(
        b, op.getLoc(),
        llvm::map_to_vector(written, [&](Value base) { return b.bufferType(base); }), kernel,
        llvm::map_to_vector(read, [&](Value base) { return b.lowered(base); }),
        b.getStrArrayAttr(notes));
    for (auto [base, result] : llvm::zip_equal(written, launch.getOutputs()))
      b.replace(base, result);
  }

  AttentionCall op;
  fusion::CallBuilder &b;
  std::map<TensorRole, Placed> tensors;
  std::optional<CudnnCall> cudnn;
};

template <typename Op> struct AttentionLowering final : LoweringOf<Op> {
  using LoweringOf<Op>::LoweringOf;

  /// The kernels copy the rows of their matrices 16 bytes at a time.
  OperandLayout operandLayout(unsigned operand) override {
    SmallVector<Value> matrices = {this->getQuery(), this->getKey(), this->getValue()};
    if constexpr (std::is_same_v<Op, AttentionBackwardOp>)
      matrices.append({this->getOutput(), this->getOutputGradient()});
    return llvm::is_contained(matrices, this->getOperand(operand)) ? OperandLayout::AlignedRows
                                                                   : OperandLayout::Strided;
  }

  const char *whyUnfused() override { return ownKernel; }

  void lower(fusion::CallBuilder &b) override {
    Op op = *this;
    if constexpr (std::is_same_v<Op, AttentionOp>)
      if (lowerForOneQuery(op, b))
        return;
    CallWriter(op, b).write(op);
  }
};

} // namespace

void attachAttention(MLIRContext &context) {
  attachLowering<AttentionLowering<AttentionOp>>(context);
  attachLowering<AttentionLowering<AttentionBackwardOp>>(context);
}

} // namespace tcc::calls
