#include "CustomTables.h"
#include "Kernels.h"
#include "prim/Collective.h"
#include "prim/Convolution.h"
#include "prim/Locations.h"
#include "tcc/Object/StepWriter.h"
#include "tcc/Support/Error.h"

#include "llvm/Support/Path.h"

namespace tcc {
namespace {

// The IR's numbers go into objects as they are, and stored objects fix the runtime's.
#define TCC_SAME(NAME)                                                                             \
  static_assert(static_cast<int64_t>(prim::NAME) == static_cast<int64_t>(abi::NAME))
TCC_SAME(ConvolutionRole::Input);
TCC_SAME(ConvolutionRole::Weight);
TCC_SAME(ConvolutionRole::Output);
TCC_SAME(CollectiveKind::AllReduce);
TCC_SAME(CollectiveKind::AllGather);
TCC_SAME(CollectiveKind::ReduceScatter);
TCC_SAME(CollectiveKind::Broadcast);
TCC_SAME(CollectiveKind::AllToAll);
TCC_SAME(CollectiveKind::ReduceShares);
TCC_SAME(CollectiveKind::GatherShares);
TCC_SAME(RankReduction::Sum);
TCC_SAME(RankReduction::Prod);
TCC_SAME(RankReduction::Max);
TCC_SAME(RankReduction::Min);
TCC_SAME(RankReduction::Mean);
#undef TCC_SAME

/// The file's folder is left out, so that it does not change the object.
llvm::SmallVector<llvm::Constant *> linesOf(Tables &tables, mlir::Location location) {
  llvm::SmallVector<llvm::Constant *> lines;
  for (mlir::FileLineColLoc line : sourceLines(location)) {
    llvm::StringRef file = llvm::sys::path::filename(line.getFilename().getValue());
    llvm::Constant *text = tables.string(concatenate(file.str(), ":", line.getLine()));
    if (!llvm::is_contained(lines, text))
      lines.push_back(text);
  }
  return lines;
}

Record<abi::Matrix> matrix(StepWriter &writer, mlir::Value operand, ShapeRef layout,
                           bool transposed) {
  return writer.tables.record<abi::Matrix>()
      .set(&abi::Matrix::buffer, writer.buffer(operand))
      .set(&abi::Matrix::offset, layout[0])
      .set(&abi::Matrix::leadingDimension, layout[1])
      .set(&abi::Matrix::batchStride, layout[2])
      .set(&abi::Matrix::transposed, transposed);
}

Record<abi::Matmul> describe(plan::MatmulOp op, StepWriter &writer) {
  using abi::Matmul;
  auto launch = [&](std::optional<llvm::StringRef> kernel, mlir::ValueRange buffers) {
    return kernel ? writer.addLaunch(*kernel, buffers) : abi::none;
  };
  abi::Epilogue epilogue = !op.getFinish()   ? abi::Epilogue::None
                           : op.getGelu()    ? abi::Epilogue::Gelu
                           : op.getSumsRhs() ? abi::Epilogue::SumB
                                             : abi::Epilogue::SumA;
  DType inputType = op.getLhs().getType().getDtype();
  ShapeRef sizes = op.getSizes();
  return writer.tables.record<Matmul>()
      .set(&Matmul::fillWithBias, launch(op.getFallback(), op.getFallbackBuffers()))
      .set(&Matmul::finish, launch(op.getFinish(), op.getFinishBuffers()))
      .set(&Matmul::inputType, inputType)
      .set(&Matmul::outputType, op.getOutput().getType().getDtype())
      .set(&Matmul::allowTf32, writer.allowTf32 && inputType == DType::F32)
      .set(&Matmul::batch, sizes[0])
      .set(&Matmul::m, sizes[1])
      .set(&Matmul::n, sizes[2])
      .set(&Matmul::k, sizes[3])
      .set(&Matmul::a, matrix(writer, op.getLhs(), op.getLhsLayout(), op.getLhsTransposed()))
      .set(&Matmul::b, matrix(writer, op.getRhs(), op.getRhsLayout(), op.getRhsTransposed()))
      .set(&Matmul::d, writer.buffer(op.getOutput()))
      .set(&Matmul::bias, writer.buffer(op.getBias()))
      .set(&Matmul::accumulate, op.getAccumulates())
      .set(&Matmul::c, writer.buffer(op.getSum()))
      .set(&Matmul::rowStride, op.getResultStride().value_or(0))
      .set(&Matmul::split, static_cast<abi::Split>(op.getSplit().value_or(0)))
      .set(&Matmul::epilogue, epilogue)
      .set(&Matmul::sums, writer.buffer(op.getFactorSum()))
      .set(&Matmul::joined, op.getJoined())
      .set(&Matmul::aScale, writer.buffer({}))
      .set(&Matmul::bScale, writer.buffer({}));
}

Record<abi::Matmul> describe(plan::ScaledMatmulOp op, StepWriter &writer) {
  using abi::Matmul;
  auto scale = [&](unsigned which) {
    return writer.buffer(op.getScales().empty() ? mlir::Value() : op.getScales()[which]);
  };
  ShapeRef sizes = op.getSizes();
  Shape dense = {0, sizes[2], 0};
  return writer.tables.record<Matmul>()
      .set(&Matmul::inputType, op.getLhs().getType().getDtype())
      .set(&Matmul::typeOfB, op.getRhs().getType().getDtype())
      .set(&Matmul::outputType, op.getOutput().getType().getDtype())
      .set(&Matmul::batch, 1)
      .set(&Matmul::m, sizes[0])
      .set(&Matmul::n, sizes[1])
      .set(&Matmul::k, sizes[2])
      .set(&Matmul::a, matrix(writer, op.getLhs(), dense, false))
      .set(&Matmul::b, matrix(writer, op.getRhs(), dense, true))
      .set(&Matmul::d, writer.buffer(op.getOutput()))
      .set(&Matmul::aScale, scale(0))
      .set(&Matmul::bScale, scale(1))
      .set(&Matmul::fastAccumulation, op.getFast())
      .set(&Matmul::bias, writer.buffer({}))
      .set(&Matmul::c, writer.buffer({}))
      .set(&Matmul::sums, writer.buffer({}))
      .set(&Matmul::fillWithBias, abi::none)
      .set(&Matmul::finish, abi::none);
}

Record<abi::Collective> describe(plan::CollectiveOp op, StepWriter &writer) {
  auto transfer = [&](auto ends) {
    auto [from, to] = ends;
    return writer.tables.record<abi::Transfer>()
        .set(&abi::Transfer::from, writer.buffer(from))
        .set(&abi::Transfer::to, writer.buffer(to))
        .set(&abi::Transfer::dtype, prim::typeOf(from).getDtype());
  };
  return writer.tables.record<abi::Collective>()
      .set(&abi::Collective::kind, static_cast<abi::CollectiveKind>(op.getKind()))
      .set(&abi::Collective::reduction, static_cast<abi::RankReduction>(op.getReduction()))
      .set(&abi::Collective::root, op.getRoot())
      .set(&abi::Collective::ranks, op.getRanks())
      .set(&abi::Collective::transfers,
           writer.tables.table<abi::Transfer>(llvm::zip_equal(op.getInputs(), op.getOutputs()),
                                              transfer));
}

Record<abi::Convolution> describe(plan::ConvolutionOp op, StepWriter &writer) {
  using abi::Convolution;
  auto [input, weight, output] =
      prim::byRole<mlir::Value>(op.getYields(), op.getFirst(), op.getSecond(), op.getDestination());
  DType type = prim::typeOf(input).getDtype();
  return writer.tables.record<Convolution>()
      .set(&Convolution::yields, static_cast<abi::ConvolutionRole>(op.getYields()))
      .set(&Convolution::type, type)
      .set(&Convolution::allowTf32, writer.allowTf32 && type == DType::F32)
      .set(&Convolution::channelsLast, op.getChannelsLast())
      .set(&Convolution::input, writer.buffer(input))
      .set(&Convolution::weight, writer.buffer(weight))
      .set(&Convolution::output, writer.buffer(output))
      .set(&Convolution::inputSizes, op.getInputSizes())
      .set(&Convolution::weightSizes, op.getWeightSizes())
      .set(&Convolution::outputSizes, op.getOutputSizes())
      .set(&Convolution::strides, op.getStrides())
      .set(&Convolution::padding, op.getPadding())
      .set(&Convolution::dilations, op.getDilations());
}

} // namespace

Record<abi::Buffer> StepWriter::buffer(mlir::Value value) {
  auto in = [&](abi::Space space, int64_t port, const Expr &offset) {
    return tables.record<abi::Buffer>()
        .set(&abi::Buffer::space, space)
        .set(&abi::Buffer::port, port)
        .set(&abi::Buffer::offset, offset)
        .set(&abi::Buffer::bytes, value ? plan::bytesOf(value) : 0);
  };
  if (!value)
    return in(abi::Space::Null, abi::none, 0);
  if (auto temporary = value.getDefiningOp<plan::TemporaryOp>())
    return in(abi::Space::Workspace, abi::none, temporary.getOffset());
  if (auto saved = value.getDefiningOp<plan::SavedOp>())
    return in(abi::Space::Saved, abi::none, saved.getOffset());
  return in(abi::Space::Port, static_cast<int64_t>(signature.indexOf(value)), 0);
}

int64_t StepWriter::addLaunch(llvm::StringRef kernel, mlir::ValueRange buffers) {
  auto rows = tables.table<abi::Buffer>(buffers, [&](mlir::Value value) { return buffer(value); });
  return add(&abi::Program::launches, kernels.launchOf(kernel).set(&abi::Launch::buffers, rows));
}

std::pair<abi::StepKind, int64_t> StepWriter::addRecordOf(plan::Step op) {
  using abi::Program, abi::StepKind;
  if (auto launch = llvm::dyn_cast<plan::LaunchOp>(*op))
    return {StepKind::Launch, addLaunch(launch.getKernel(), launch.getOperands())};
  if (auto matmul = llvm::dyn_cast<plan::MatmulOp>(*op))
    return {StepKind::Matmul, add(&Program::matmuls, describe(matmul, *this))};
  if (auto matmul = llvm::dyn_cast<plan::ScaledMatmulOp>(*op))
    return {StepKind::Matmul, add(&Program::matmuls, describe(matmul, *this))};
  if (auto collective = llvm::dyn_cast<plan::CollectiveOp>(*op))
    return {StepKind::Collective, add(&Program::collectives, describe(collective, *this))};
  if (auto custom = llvm::dyn_cast<plan::CustomOp>(*op))
    return {StepKind::Custom, add(&Program::customCalls, describeCustomCall(custom, *this))};
  if (auto convolution = llvm::dyn_cast<plan::ConvolutionOp>(*op))
    return {StepKind::Convolution, add(&Program::convolutions, describe(convolution, *this))};
  if (auto wait = llvm::dyn_cast<plan::WaitOp>(*op))
    return {StepKind::Wait,
            rowsByField[wordOf(&Program::collectives)].count - 1 - wait.getPending()};
  if (jumpTargets.contains(op)) {
    auto loop = llvm::dyn_cast<plan::LoopOp>(*op);
    return {StepKind::Jump,
            add(&Program::jumps,
                tables.record<abi::Jump>()
                    .set(&abi::Jump::condition, buffer(loop ? loop.getCondition() : mlir::Value()))
                    .set(&abi::Jump::target, jumpTargets.at(op)))};
  }
  auto copy = llvm::cast<plan::CopyOp>(*op);
  return {StepKind::Copy,
          add(&Program::copies, tables.record<abi::Copy>()
                                    .set(&abi::Copy::to, buffer(copy.getOutput()))
                                    .set(&abi::Copy::from, buffer(copy.getInput())))};
}

/// Steps must come in order.
Record<abi::Table<abi::Result>> StepWriter::resultsOf(plan::Step op) {
  touched.insert_range(op.getReads());
  return tables.table<abi::Result>(op.getWrites(), [&](mlir::Value value) {
    bool startsEmpty = value.getDefiningOp() ||
                       llvm::is_contained({prim::Role::Output, prim::Role::Gradient},
                                          signature.tensors[signature.indexOf(value)].port.role);
    return tables.record<abi::Result>()
        .set(&abi::Result::buffer, buffer(value))
        .set(&abi::Result::dtype, prim::typeOf(value).getDtype())
        .set(&abi::Result::isFirstWrite, touched.insert(value).second && startsEmpty);
  });
}

Record<abi::Step> StepWriter::step(plan::Step op) {
  auto [kind, index] = addRecordOf(op);
  llvm::SmallVector<llvm::Constant *> lines = linesOf(tables, op.getLoc());
  return tables.record<abi::Step>()
      .set(&abi::Step::kind, kind)
      .set(&abi::Step::index, index)
      .set(&abi::Step::source, lines.empty() ? tables.null() : lines[0])
      .set(&abi::Step::modules, modulePaths(op.getLoc()))
      .set(&abi::Step::lines, lines)
      .set(&abi::Step::asserts, op->hasAttr(plan::assertsAttribute))
      .set(&abi::Step::results, resultsOf(op));
}

Record<abi::Table<abi::Step>> StepWriter::stepsOf(mlir::func::FuncOp entry) {
  jumpTargets = plan::jumpTargetsIn(entry);
  touched.clear();
  return tables.table<abi::Step>(entry.getOps<plan::Step>(),
                                 [&](plan::Step op) { return step(op); });
}

} // namespace tcc
