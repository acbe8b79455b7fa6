#include "LibraryWorkspace.h"
#include "Loops.h"
#include "Memory.h"
#include "Siblings.h"
#include "Waits.h"
#include "prim/Collective.h"
#include "prim/Port.h"
#include "tcc/Plan/Passes.h"

using namespace mlir;

namespace tcc {

#define GEN_PASS_DEF_PLANPASS
#include "tcc/Plan/Passes.h.inc"

namespace {

using prim::Port;
using prim::Role;

/// Saved values, end to end in the order that forward returns them.
class SavedBlock {
public:
  Expr add(StringRef name, Value value) {
    Expr offset = size;
    require(offsets.try_emplace(name, offset).second, "two saved values are called ", name.str());
    size = size + plan::footprintOf(value).bytes();
    return offset;
  }
  Expr offsetOf(StringRef name) const {
    auto found = offsets.find(name);
    require(found != offsets.end(), "forward does not save ", name.str());
    return found->second;
  }
  const Expr &bytes() const { return size; }

private:
  llvm::StringMap<Expr> offsets;
  Expr size = 0;
};

/// The result that a collective can turn into `value` where it lies, or null.
Value spentByCollective(Value value) {
  auto collective = value.getDefiningOp<kernel::CollectiveOp>();
  if (!collective || !prim::worksInPlace(collective.getKind()))
    return {};
  Value input = collective.getInputs()[cast<OpResult>(value).getResultNumber()];
  return input.hasOneUse() && input.getDefiningOp() ? input : Value();
}

/// The functions of loops, once they are steps over buffers.
using LoopBodies = llvm::StringMap<func::FuncOp>;

/// Replaces one pure entry point with steps over buffers.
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
      plan::CopyOp::create(builder, value.getLoc(), buffers.at(value), to);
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
    return plan::SavedOp::create(builder, value.getLoc(), value.getType(), port.name, offset,
                                 reason);
  }

  Value addTemporary(Value value) {
    return plan::TemporaryOp::create(builder, value.getLoc(), value.getType(), Expr(0));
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
  bool addsInPlace(kernel::MatmulOp matmul) const {
    Value sum = matmul.getSum();
    return sum && sum.hasOneUse() && !matmul.getBias() && !buffers.contains(matmul.getResult()) &&
           buffers.at(sum).getDefiningOp<plan::TemporaryOp>();
  }

  void convertProduct(kernel::MatmulOp matmul, bool inPlace) {
    auto buffer = [&](Value value) { return value ? buffers.at(value) : Value(); };
    plan::MatmulOp::create(
        builder, matmul.getLoc(), buffer(matmul.getLhs()), buffer(matmul.getRhs()),
        buffer(matmul.getBias()), inPlace ? Value() : buffer(matmul.getSum()),
        buffer(matmul.getResult()), buffer(matmul.getFactorSum()), matmul.getFlops(),
        matmul.getBytes(), /*joined=*/false, matmul.getSizes(), matmul.getLhsLayout(),
        matmul.getRhsLayout(), matmul.getLhsTransposed(), matmul.getRhsTransposed(),
        matmul.getResultStrideAttr(), matmul.getSplitAttr(), inPlace, matmul.getGelu(),
        matmul.getSumsRhs(), matmul.getFallbackAttr(), matmul.getFinishAttr());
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
    auto matmul = dyn_cast<kernel::MatmulOp>(step);
    bool inPlace = matmul && addsInPlace(matmul);
    if (inPlace)
      buffers.try_emplace(matmul.getResult(), buffers.lookup(matmul.getSum()));
    auto inputs = llvm::map_to_vector(step.getOperands(), [&](Value v) { return buffers.at(v); });
    SmallVector<Value> outputs;
    for (Value result : step.getResults()) {
      Value spent = buffers.lookup(spentByCollective(result));
      Value &buffer = buffers[result];
      if (!buffer && spent && spent.getDefiningOp<plan::TemporaryOp>())
        buffer = spent;
      if (!buffer)
        buffer = addTemporary(result);
      outputs.push_back(buffer);
    }

    if (auto launch = dyn_cast<kernel::LaunchOp>(step)) {
      auto planned = plan::LaunchOp::create(builder, step.getLoc(), launch.getKernelAttr(), inputs,
                                            outputs, launch.getNotesAttr());
      if (assertions.contains(&step))
        planned->setAttr(plan::assertsAttribute, builder.getUnitAttr());
      return;
    }
    if (auto loop = dyn_cast<kernel::LoopOp>(step))
      return plan::writeLoop(builder, loop.getLoc(), bodyOf(loop), inputs, outputs);
    if (auto op = dyn_cast<kernel::CustomOp>(step)) {
      plan::CustomOp::create(builder, op.getLoc(), inputs, outputs, op.getCallee(), op.getNames(),
                             op.getValues(), op.getSignature());
      return;
    }
    if (auto op = dyn_cast<kernel::ScaledMatmulOp>(step)) {
      plan::ScaledMatmulOp::create(builder, op.getLoc(), inputs[0], inputs[1],
                                   ArrayRef(inputs).drop_front(2), outputs[0], op.getSizes(),
                                   op.getFast());
      return;
    }
    if (auto op = dyn_cast<kernel::CollectiveOp>(step)) {
      plan::CollectiveOp::create(builder, op.getLoc(), inputs, outputs, op.getKind(),
                                 op.getReduction(), op.getRoot(), op.getRanks());
      return;
    }
    if (auto op = dyn_cast<kernel::ConvolutionOp>(step)) {
      plan::ConvolutionOp::create(builder, op.getLoc(), inputs[0], inputs[1], outputs[0],
                                  op.getYields(), op.getInputSizes(), op.getWeightSizes(),
                                  op.getOutputSizes(), op.getStrides(), op.getPadding(),
                                  op.getDilations(), op.getChannelsLast());
      return;
    }
    require(static_cast<bool>(matmul), "cannot plan ", step.getName().getStringRef().str(),
            "; fuse the program first");
    convertProduct(matmul, inPlace);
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

struct PlanProgram : impl::PlanPassBase<PlanProgram> {
  void run(ModuleOp program) override {
    require(!plan::isPlanned(program), "the program is planned already");
    SymbolTable kernels(program);
    LoopBodies bodies;
    prim::Entries primaries = prim::primaryEntriesOf(program);
    OpBuilder builder(program.getContext());
    plan::MemoryOp previous;
    prim::forEachEntry(primaries, [&](func::FuncOp primary) {
      SavedBlock saved;
      prim::Entries group = prim::groupOf(primary);
      for (func::FuncOp &entry : group) {
        require(entry.getBody().hasOneBlock(), "an entry point must have one block");
        entry = Bufferizer(entry, saved, kernels, bodies).run();
        plan::insertWaits(entry);
      }
      Expr temporaries = plan::placeTemporaries(group);
      previous ? builder.setInsertionPointAfter(previous)
               : builder.setInsertionPointToStart(program.getBody());
      previous = plan::MemoryOp::create(
          builder, program.getLoc(), saved.bytes(), temporaries, plan::libraryWorkspaceOf(group),
          primaries.size() > 1 ? FlatSymbolRefAttr::get(group.front()) : FlatSymbolRefAttr());
    });
    for (auto &body : bodies)
      body.second.erase();
    plan::joinSiblings(program);
  }
};

} // namespace tcc
