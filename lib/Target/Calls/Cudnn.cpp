// One of cuDNN's fused routines, with tcc's own kernels as its fallback.
#include "Cudnn.h"

#include "LibraryCall.h"
#include "prim/Tuning.h"
#include "tcc/Support/TensorLayout.h"

using namespace mlir;

namespace tcc::calls {

void CudnnCall::addTensor(Value buffer, const Expr &offset, ShapeRef sizes, ShapeRef strides) {
  SmallVector<int64_t> &layout =
      tensors.emplace_back(buffer, SmallVector<int64_t>{offset.constantTerm()}).second;
  for (const Expr &number : llvm::concat<const Expr>(sizes, strides))
    layout.push_back(number.constantTerm());
  if (buffer)
    used.insert(buffer);
}

void CudnnCall::addFallback(FlatSymbolRefAttr kernel, ValueRange inputs, ValueRange outputs) {
  kernels.push_back(kernel);
  llvm::append_range(kernelBuffers.emplace_back(inputs), outputs);
  used.insert_range(inputs);
  written.insert_range(outputs);
}

void CudnnCall::build(fusion::CallBuilder &b, Location location, StringRef routine,
                      const Expr &flops) const {
  auto buffers = llvm::filter_to_vector(used, [&](Value buffer) { return !writes(buffer); });
  auto inputs = llvm::map_to_vector(buffers, [&](Value buffer) { return b.lowered(buffer); });
  llvm::append_range(buffers, written);
  auto numberOf = [&](Value buffer) -> int64_t {
    return llvm::find(buffers, buffer) - buffers.begin();
  };
  SmallVector<Attribute> layouts, lists;
  for (auto [buffer, layout] : tensors) {
    layout.insert(layout.begin(), numberOf(buffer));
    layouts.push_back(b.getDenseI64ArrayAttr(buffer ? layout : ArrayRef<int64_t>()));
  }
  for (ArrayRef<Value> list : kernelBuffers)
    lists.push_back(b.getDenseI64ArrayAttr(llvm::map_to_vector(list, numberOf)));
  auto call = plan::CudnnOp::create(
      b, location, llvm::map_to_vector(written, [&](Value buffer) { return b.bufferType(buffer); }),
      inputs,
      /*outputs=*/ValueRange(), routine, b.getArrayAttr(layouts), APFloat(scale), isCausal,
      flops.constantTerm(), scratchBytes, b.getArrayAttr(kernels), b.getArrayAttr(lists));
  for (auto [buffer, result] : llvm::zip_equal(written, call.getResults()))
    b.replace(buffer, result);
}

namespace {

struct Routine {
  StringRef name;
  abi::FusedRoutine number;
  size_t tensors, rank;
};

constexpr std::array routines = {
    Routine{"attention", abi::FusedRoutine::Attention, 5, 4},
    Routine{"attention_backward", abi::FusedRoutine::AttentionBackward, 9, 4},
    Routine{"grouped_matmul", abi::FusedRoutine::GroupedMatmul, 4, 3}};

SmallVector<ArrayRef<int64_t>> listsIn(ArrayAttr lists) {
  return llvm::map_to_vector(lists.getAsRange<DenseI64ArrayAttr>(),
                             [](DenseI64ArrayAttr list) { return list.asArrayRef(); });
}

struct FusedCall final : CallOf<plan::CudnnOp> {
  using CallOf::CallOf;

  const Routine *routine() {
    return llvm::find_if(routines, [&](const Routine &r) { return r.name == getRoutine(); });
  }
  Value bufferAt(int64_t number) {
    return std::cmp_less(number, getInputs().size()) ? getInputs()[number]
                                                     : getWritten()[number - getInputs().size()];
  }

  LogicalResult verifyCall() override {
    if (routine() == routines.end() || getTensors().size() != routine()->tensors)
      return emitOpError("needs a known routine, and a layout for each of its tensors");
    auto isBuffer = [&](int64_t number) {
      return number >= 0 && std::cmp_less(number, getInputs().size() + getWritten().size());
    };
    auto isLayout = [&](ArrayRef<int64_t> layout) {
      return layout.empty() || (layout.size() == 2 + 2 * routine()->rank && isBuffer(layout[0]));
    };
    if (!llvm::all_of(listsIn(getTensors()), isLayout) || listsIn(getTensors()).front().empty())
      return emitOpError("needs a buffer, an offset, sizes and strides in each layout");
    if (getFallback().empty() || getFallback().size() != getFallbackBuffers().size() ||
        !llvm::all_of(listsIn(getFallbackBuffers()),
                      [&](ArrayRef<int64_t> list) { return llvm::all_of(list, isBuffer); }))
      return emitOpError("needs kernels to fall back on, each with a list of buffers");
    return success();
  }

  Expr flops() override { return getFlops(); }
  SmallVector<Expr, 2> scratchBytes() override { return {getScratch()}; }

  Expr bytes() override {
    Expr total = 0;
    for (ArrayRef<int64_t> layout : listsIn(getTensors()))
      if (!layout.empty())
        total = total + llvm::product_of(layout.slice(2, routine()->rank)) *
                            byteWidth(prim::typeOf(bufferAt(layout[0])).getDtype());
    return total;
  }

  /// The same for a forward that a memory budget repeats, so that it gives the same bits.
  std::string tuningKey() override {
    std::string key = "engine of cuDNN's " + getRoutine().str();
    SmallVector<ArrayRef<int64_t>> layouts = listsIn(getTensors());
    for (ArrayRef<int64_t> layout : ArrayRef(layouts).take_front(2))
      key += " " +
             formatShape(
                 layout.drop_front(std::min<size_t>(layout.size(), 2)).take_front(routine()->rank));
    return getCausal() ? key + ", causal" : key;
  }

  StringRef reportKind() override { return "cudnn"; }

  void describe(plan::ReportStream &report) override {
    report.attribute("op", getRoutine());
    report.number("flops", flops());
    report.dtype("dtype", bufferAt(listsIn(getTensors()).front()[0]));
  }

  plan::RecordIndex writeRecord(StepWriter &writer) override {
    using abi::Fused, abi::FusedTensor;
    auto tensor = [&](ArrayRef<int64_t> layout) {
      Record<FusedTensor> record = writer.tables.record<FusedTensor>();
      if (layout.empty())
        return record.set(&FusedTensor::buffer, writer.buffer(nullptr));
      Value buffer = bufferAt(layout[0]);
      return record.set(&FusedTensor::buffer, writer.buffer(buffer))
          .set(&FusedTensor::type, prim::typeOf(buffer).getDtype())
          .set(&FusedTensor::offset, layout[1])
          .set(&FusedTensor::sizes, layout.slice(2, routine()->rank))
          .set(&FusedTensor::strides, layout.take_back(routine()->rank));
    };
    SmallVector<int64_t> fallback;
    for (auto [kernel, list] : llvm::zip_equal(getFallback().getAsValueRange<FlatSymbolRefAttr>(),
                                               listsIn(getFallbackBuffers())))
      fallback.push_back(writer.addLaunch(
          kernel, llvm::map_to_vector(list, [&](int64_t number) { return bufferAt(number); })));
    Record<Fused> record = writer.tables.record<Fused>();
    record.set(&Fused::routine, routine()->number)
        .set(&Fused::tensors, writer.tables.table<FusedTensor>(listsIn(getTensors()), tensor))
        .set(&Fused::scale, std::bit_cast<int64_t>(getScale().convertToDouble()))
        .set(&Fused::isCausal, getCausal())
        .set(&Fused::allowsAtomics, prim::tuningAllowsAtomics(*this))
        .set(&Fused::scratchBytes, getScratch())
        .set(&Fused::fallback, fallback);
    return {abi::StepKind::Fused, writer.add(&abi::Program::fusedCalls, record)};
  }
};

struct FusedFallbackUses : SymbolUserOpInterface::ExternalModel<FusedFallbackUses, plan::CudnnOp> {
  static LogicalResult verifySymbolUses(Operation *step, SymbolTableCollection &symbols) {
    auto op = cast<plan::CudnnOp>(step);
    for (auto [name, list] : llvm::zip(op.getFallback().getAsRange<FlatSymbolRefAttr>(),
                                       listsIn(op.getFallbackBuffers()))) {
      auto kernel = symbols.lookupNearestSymbolFrom<kernel::FuncOp>(step, name);
      if (!kernel || kernel.getRegion().getNumArguments() != list.size())
        return op.emitOpError() << "does not pass the buffers of a kernel to " << name;
    }
    return success();
  }
};

} // namespace
} // namespace tcc::calls

void tcc::plan::CudnnOp::attachModels(MLIRContext &context) {
  attachInterface<calls::CallModel<calls::FusedCall>, calls::FusedFallbackUses>(context);
}
