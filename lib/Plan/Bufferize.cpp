#include "Bufferize.h"

#include "Loops.h"
#include "Memory.h"
#include "prim/Collective.h"
#include "prim/Port.h"
#include "tcc/Support/Error.h"

using namespace mlir;

namespace tcc::plan {

Expr SavedBlock::add(StringRef name, Value value) {
  Expr offset = size;
  require(offsets.try_emplace(name, offset).second, "two saved values are called ", name.str());
  size = size + footprintOf(value).bytes();
  return offset;
}

Expr SavedBlock::offsetOf(StringRef name) const {
  auto found = offsets.find(name);
  require(found != offsets.end(), "forward does not save ", name.str());
  return found->second;
}

namespace {

using prim::Port;
using prim::Role;

/// The result that a collective can turn into `value` where it lies, or null.
Value spentByCollective(Value value) {
  auto collective = value.getDefiningOp<CollectiveOp>();
  if (!collective || !prim::worksInPlace(collective.getKind()))
    return {};
  Value input = collective.getInputs()[cast<OpResult>(value).getResultNumber()];
  return input.hasOneUse() && input.getDefiningOp() ? input : Value();
}

class Bufferizer {
public:
  Bufferizer(func::FuncOp pure, SavedBlock &saved, const SymbolTable &kernels, LoopBodies &bodies)
      : pure(pure), saved(saved), kernels(kernels), bodies(bodies), builder(pure.getContext()) {}

  func::FuncOp run() {
    builder.setInsertionPoint(pure);
    auto entry = func::FuncOp::create(builder, pure.getLoc(), pure.getName(),
                                      builder.getFunctionType({}, {}));
    body = entry.addEntryBlock();
    builder.setInsertionPointToEnd(body);

    for (BlockArgument argument : pure.getArguments())
      bindArgument(argument);
    for (OpOperand &result : pure.front().getTerminator()->getOpOperands())
      bindResult(result);
    for (auto launch : pure.getOps<kernel::LaunchOp>())
      shareCompletedBuffer(launch);
    for (Operation &step : pure.front().without_terminator())
      convert(step);
    // An output may be a copy of an old value, so the updates go last.
    for (auto [value, to] : llvm::concat<Copy>(resultCopies, updateCopies))
      CopyOp::create(builder, value.getLoc(), buffers.at(value), to);
    func::ReturnOp::create(builder, pure.getLoc());

    entry.setType(builder.getFunctionType(body->getArgumentTypes(), {}));
    entry.setAllArgAttrs(portAttributes);
    entry->setDiscardableAttrs(pure->getDiscardableAttrDictionary());
    pure.erase();
    return entry;
  }

private:
  using Copy = std::pair<Value, Value>;

  Value addPort(const Port &port, Value value) {
    portAttributes.push_back(prim::portAttributes(pure.getContext(), port));
    return body->addArgument(value.getType(), value.getLoc());
  }

  Value addSaved(const Port &port, Value value, const Expr &offset, StringAttr reason) {
    return SavedOp::create(builder, value.getLoc(), value.getType(), port.name, offset, reason);
  }

  Value addTemporary(Value value) {
    return TemporaryOp::create(builder, value.getLoc(), value.getType(), Expr(0));
  }

  void bindArgument(BlockArgument argument) {
    Port port = prim::argumentPort(pure, argument.getArgNumber());
    arguments[{port.role, port.name}] = argument;
    buffers[argument] = port.role == Role::Saved
                            ? addSaved(port, argument, saved.offsetOf(port.name), nullptr)
                            : addPort(port, argument);
  }

  void bindResult(OpOperand &result) {
    Value value = result.get();
    Port port = prim::resultPort(pure, result.getOperandNumber());
    if (port.role == Role::Hidden) {
      assertions.insert(value.getDefiningOp());
      return;
    }
    if (port.role == Role::Update) {
      bindUpdate(port, value);
      return;
    }
    Value buffer = port.role == Role::Saved ? addSaved(port, value, saved.add(port.name, value),
                                                       builder.getStringAttr(port.reason))
                                            : addPort(port, value);
    if (!buffers.try_emplace(value, buffer).second)
      resultCopies.emplace_back(value, buffer);
    else if (Value spent = spentByCollective(value); spent && port.role != Role::Saved)
      buffers[spent] = buffer;
  }

  void bindUpdate(const Port &port, Value value) {
    auto found = arguments.find({port.of, port.name});
    require(found != arguments.end(), "the update of ", port.name, " belongs to no argument");
    Value old = found->second;
    Value first = spentByCollective(value) ? spentByCollective(value) : value;
    Operation *producer = first.getDefiningOp();
    require(producer, "the update of ", port.name, " must be the result of a launch");

    bool oldIsDead = llvm::all_of(old.getUses(), [&](OpOperand &use) {
      return use.getOwner()->isBeforeInBlock(producer) ||
             isOverwrittenBy(use, cast<OpResult>(first));
    });
    Value buffer = buffers.at(old);
    // A result that is returned twice is copied at the end, so it must stay where it is until then.
    bool returnedOnce = llvm::count(value.getUsers(), pure.front().getTerminator()) == 1;
    if (!oldIsDead || !returnedOnce)
      return (void)updateCopies.emplace_back(value, buffer);
    buffers[first] = buffer;
    buffers[value] = buffer;
  }

  void shareCompletedBuffer(kernel::LaunchOp launch) {
    kernel::AttentionOp attention =
        kernels.lookup<kernel::FuncOp>(launch.getKernel()).getAttention();
    if (!attention || !attention.getCompletes())
      return;
    Value begun = launch.getInputs().back(), completed = launch.getOutputs().back();
    require(begun.hasOneUse() && !buffers.contains(begun),
            "a buffer that a launch completes must have no other use");
    Value buffer = buffers.lookup(completed);
    buffer = buffer ? buffer : addTemporary(completed);
    buffers[begun] = buffer;
    buffers[completed] = buffer;
  }

  bool isOverwrittenBy(OpOperand &input, OpResult output) const {
    auto launch = dyn_cast<kernel::LaunchOp>(output.getOwner());
    return launch && input.getOwner() == launch &&
           kernels.lookup<kernel::FuncOp>(launch.getKernel())
                   .getOverwrittenInput(output.getResultNumber()) == input.getOperandNumber();
  }

  /// A product adds in place to a sum that is spent. The stand-in for a bias could not.
  bool addsInPlace(MatmulOp matmul) const {
    Value sum = matmul.getSum();
    return sum && sum.hasOneUse() && !matmul.getBias() && !buffers.contains(matmul.getResult(0)) &&
           buffers.at(sum).getDefiningOp<TemporaryOp>();
  }

  /// The same call, over buffers and with no results.
  Operation *cloneOnto(LibraryCall call, ValueRange inputs, ValueRange outputs) {
    Operation *planned = builder.insert(Operation::create(
        call.getLoc(), call->getName(), /*resultTypes=*/{}, inputs, call->getRawDictionaryAttrs(),
        call->getPropertiesStorage(), /*successors=*/{}, /*numRegions=*/0));
    cast<LibraryCall>(planned).getOutputsMutable().assign(outputs);
    return planned;
  }

  func::FuncOp bodyOf(kernel::LoopOp loop) {
    auto [entry, isNew] = bodies.try_emplace(loop.getCallee());
    func::FuncOp &planned = entry->second;
    auto function = isNew ? kernels.lookup<func::FuncOp>(loop.getCallee()) : nullptr;
    if (function && function.isPrivate())
      planned = Bufferizer(function, saved, kernels, bodies).run();
    require(planned != nullptr, "a loop needs a private function that does not call itself");
    return planned;
  }

  void convert(Operation &step) {
    require(isFusedStep(step), "cannot plan ", step.getName().getStringRef().str(),
            "; fuse the program first");
    auto matmul = dyn_cast<MatmulOp>(step);
    bool inPlace = matmul && addsInPlace(matmul);
    if (inPlace)
      buffers.try_emplace(matmul.getResult(0), buffers.lookup(matmul.getSum()));
    auto inputs = llvm::map_to_vector(step.getOperands(), [&](Value v) { return buffers.at(v); });
    SmallVector<Value> outputs;
    for (Value result : step.getResults()) {
      Value spent = buffers.lookup(spentByCollective(result));
      Value &buffer = buffers[result];
      if (!buffer && spent && spent.getDefiningOp<TemporaryOp>())
        buffer = spent;
      if (!buffer)
        buffer = addTemporary(result);
      outputs.push_back(buffer);
    }

    if (auto launch = dyn_cast<kernel::LaunchOp>(step)) {
      auto planned = LaunchOp::create(builder, step.getLoc(), launch.getKernelAttr(), inputs,
                                      outputs, launch.getNotesAttr());
      if (assertions.contains(&step))
        planned->setAttr(assertsAttribute, builder.getUnitAttr());
      return;
    }
    if (auto loop = dyn_cast<kernel::LoopOp>(step))
      return writeLoop(builder, loop.getLoc(), bodyOf(loop), inputs, outputs);
    Operation *planned = cloneOnto(cast<LibraryCall>(step), inputs, outputs);
    if (inPlace) {
      cast<MatmulOp>(planned).getSumMutable().clear();
      cast<MatmulOp>(planned).setAccumulates(true);
    }
  }

  func::FuncOp pure;
  SavedBlock &saved;
  const SymbolTable &kernels;
  LoopBodies &bodies;
  OpBuilder builder;
  Block *body = nullptr;
  SmallVector<DictionaryAttr> portAttributes;
  std::map<std::pair<Role, std::string>, Value> arguments;
  DenseMap<Value, Value> buffers;
  DenseSet<Operation *> assertions;
  SmallVector<Copy> resultCopies;
  SmallVector<Copy> updateCopies;
};

} // namespace

func::FuncOp bufferize(func::FuncOp pure, SavedBlock &saved, const SymbolTable &kernels,
                       LoopBodies &bodies) {
  return Bufferizer(pure, saved, kernels, bodies).run();
}

} // namespace tcc::plan
