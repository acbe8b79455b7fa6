#include "plan/Plan.h"

#include "plan/PlanDialect.cpp.inc"
#include "plan/PlanEnums.cpp.inc"
#include "plan/PlanInterfaces.cpp.inc"
#include "prim/Port.h"
#include "tcc/Support/Error.h"

using namespace mlir;

namespace tcc::plan {

/// The types after a call's arrow are those of its outputs, or of its results if it has none.
static ParseResult parseWrittenTypes(OpAsmParser &parser,
                                     ArrayRef<OpAsmParser::UnresolvedOperand> outputs,
                                     SmallVectorImpl<Type> &outputTypes,
                                     SmallVectorImpl<Type> &resultTypes) {
  return parser.parseArrowTypeList(outputs.empty() ? resultTypes : outputTypes);
}

static void printWrittenTypes(OpAsmPrinter &printer, Operation *, ValueRange outputs,
                              TypeRange outputTypes, TypeRange resultTypes) {
  printer.printArrowTypeList(outputs.empty() ? resultTypes : outputTypes);
}

static LogicalResult verifyLibraryCall(Operation *op) {
  auto call = cast<LibraryCall>(op);
  if (!call.getOutputsMutable().empty() && op->getNumResults() > 0)
    return op->emitOpError("cannot have both outputs and results");
  return call.verifyCall();
}

} // namespace tcc::plan

#define GET_OP_CLASSES
#include "plan/PlanOps.cpp.inc"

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

Expr bytesOf(ValueRange buffers) {
  Expr bytes;
  for (Value buffer : buffers)
    bytes = bytes + bytesOf(buffer);
  return bytes;
}

bool isOnHost(Value buffer) {
  if (auto argument = dyn_cast<BlockArgument>(buffer))
    return prim::argumentPortAttr(cast<func::FuncOp>(argument.getOwner()->getParentOp()),
                                  argument.getArgNumber())
        .getOnHost();
  auto temporary = buffer.getDefiningOp<TemporaryOp>();
  return temporary && temporary.getOnHost();
}

std::optional<Lane> laneOf(Operation *step) {
  if (isa<CollectiveOp>(step))
    return Lane::Ranks;
  if (auto launch = dyn_cast<LaunchOp>(step); launch && launch.getOnBranch())
    return Lane::Branch;
  auto copy = dyn_cast<CopyOp>(step);
  if (copy && isOnHost(copy.getInput()))
    return Lane::ToDevice;
  if (copy && isOnHost(copy.getOutput()))
    return Lane::ToHost;
  return std::nullopt;
}

bool isFusedStep(Operation &op) {
  auto call = dyn_cast<LibraryCall>(op);
  return call ? call.getOutputsMutable().empty() : isa<kernel::LaunchOp, kernel::LoopOp>(op);
}

LogicalResult verifyKernelUse(Operation *step, FlatSymbolRefAttr name, size_t inputs,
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
  return verifyKernelUse(*this, getKernelAttr(), getInputs().size(), getOutputs().size(), symbols);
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
