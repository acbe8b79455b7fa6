#include "plan/Plan.h"

#include "kernel/Convolution.h"
#include "plan/PlanDialect.cpp.inc"
#include "plan/PlanInterfaces.cpp.inc"
#include "tcc/Support/Error.h"
#define GET_OP_CLASSES
#include "plan/PlanOps.cpp.inc"

using namespace mlir;

namespace tcc::plan {

void PlanDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "plan/PlanOps.cpp.inc"
      >();
}

bool isPlanned(ModuleOp program) { return !program.getOps<MemoryOp>().empty(); }

MemoryOp memoryOf(func::FuncOp primary) {
  for (auto memory : primary->getParentOfType<ModuleOp>().getOps<MemoryOp>())
    if (memory.getEntry().value_or(primary.getName()) == primary.getName())
      return memory;
  return nullptr;
}

static LogicalResult verifyCall(Operation *step, FlatSymbolRefAttr name, size_t inputs,
                                size_t outputs, SymbolTableCollection &symbols) {
  auto kernel = symbols.lookupNearestSymbolFrom<kernel::FuncOp>(step, name);
  if (!kernel)
    return step->emitOpError() << "calls " << name << ", which is not a kernel";
  if (static_cast<size_t>(kernel.getNumInputs()) != inputs ||
      kernel.getRegion().getNumArguments() != inputs + outputs)
    return step->emitOpError() << "does not pass the buffers that " << name << " takes";
  return success();
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyCall(*this, getKernelAttr(), getInputs().size(), getOutputs().size(), symbols);
}

SmallVector<Value> MatmulOp::getFallbackBuffers() {
  return getSum() ? SmallVector<Value>{getBias(), getSum(), getOutput()}
                  : SmallVector<Value>{getBias(), getOutput()};
}

SmallVector<Value> MatmulOp::getFinishBuffers() {
  if (getGelu())
    return {getOutput(), getOutput()};
  return {getSumsRhs() ? getRhs() : getLhs(), getFactorSum()};
}

LogicalResult MatmulOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (getFallback() && failed(verifyCall(*this, getFallbackAttr(), getSum() ? 2 : 1, 1, symbols)))
    return failure();
  return getFinish() ? verifyCall(*this, getFinishAttr(), 1, 1, symbols) : success();
}

LogicalResult MatmulOp::verify() {
  if (getSizes().size() != 4 || getLhsLayout().size() != 3 || getRhsLayout().size() != 3)
    return emitOpError("needs four sizes, and three numbers in each layout");
  if (static_cast<bool>(getBias()) != getFallback().has_value())
    return emitOpError("needs a fallback exactly when it has a bias");
  if ((getBias() || getSum()) && getAccumulates())
    return emitOpError("cannot both add a bias or a sum and accumulate");
  if ((getGelu() ? 1 : 0) + (getFactorSum() ? 1 : 0) != (getFinish() ? 1 : 0))
    return emitOpError("needs a kernel to finish exactly when it has `gelu` or a second output");
  if (getSplit() && (*getSplit() < 1 || *getSplit() > 3 || getFinish()))
    return emitOpError("can split size 1, 2 or 3, and only if it needs no kernel to finish");
  return success();
}

LogicalResult ScaledMatmulOp::verify() {
  ShapeRef sizes = getSizes();
  if (sizes.size() != 3 || (!getScales().empty() && getScales().size() != 2))
    return emitOpError("needs three sizes, and two scales or none");
  if (!isFloat8(getLhs().getType().getDtype()) || !isFloat8(getRhs().getType().getDtype()) ||
      bytesOf(getLhs()) != sizes[0] * sizes[2] || bytesOf(getRhs()) != sizes[1] * sizes[2] ||
      getOutput().getType().getNumElements() != sizes[0] * sizes[1])
    return emitOpError("needs float8 factors and an output that fit its sizes");
  return success();
}

LogicalResult ConvolutionOp::verify() { return kernel::verifyConvolution(*this, getDestination()); }

Expr ConvolutionOp::getFlops() {
  return prim::convolutionFlops(getWeightSizes(), getOutputSizes());
}

Expr ConvolutionOp::getBytes() {
  return bytesOf(getFirst()) + bytesOf(getSecond()) + bytesOf(getDestination());
}

LogicalResult CopyOp::verify() {
  if (bytesOf(getInput()) != bytesOf(getOutput()))
    return emitOpError("needs buffers of the same size");
  return success();
}

DenseMap<Operation *, int64_t> jumpTargetsIn(func::FuncOp entry) {
  DenseMap<Operation *, int64_t> targets;
  SmallVector<std::pair<Operation *, int64_t>> open;
  int64_t number = 0;
  for (Step step : entry.getOps<Step>()) {
    if (isa<LoopOp>(*step)) {
      open.emplace_back(step, number);
    } else if (isa<RepeatOp>(*step)) {
      require(!open.empty(), "a plan.repeat has no plan.loop");
      auto [loop, start] = open.pop_back_val();
      targets[loop] = number + 1;
      targets[step] = start;
    }
    ++number;
  }
  require(open.empty(), "a plan.loop has no plan.repeat");
  return targets;
}

} // namespace tcc::plan
