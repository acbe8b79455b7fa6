#include "ControlFlow.h"

#include "prim/Locations.h"
#include "prim/Marks.h"
#include "tcc/Ops/DeviceValues.h"
#include "tcc/Ops/Ensure.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc::fakeprop {
namespace {

std::string typeText(Tensor x) { return ops::describe(x.dtype(), x.sizes()); }

Tensor truthOf(ProgramState &state, Value predicate) {
  const Binding &binding = state.bindings.at(predicate);
  if (const auto *number = std::get_if<ops::Number>(&binding))
    return number->onDevice()
               ? convert(number->onDevice(), DType::Bool)
               : convert(state.builder.size(number->toExpr(), DType::I64), DType::Bool);
  Tensor x = state.read(predicate);
  require(x.numElements() == 1, "a condition must have one element, but this is ", typeText(x));
  return reshape(convert(x, DType::Bool), {});
}

/// What a region is given for one of its arguments.
using Input = std::variant<Tensor, ops::Number>;

SmallVector<Input> readInputs(ProgramState &state, ValueRange values) {
  SmallVector<Input> inputs;
  for (Value value : values) {
    if (const auto *number = std::get_if<ops::Number>(&state.bindings.at(value)))
      inputs.emplace_back(*number);
    else
      inputs.emplace_back(state.read(value));
  }
  return inputs;
}

void bindTensor(ProgramState &state, Value name, Tensor value) {
  auto type = dyn_cast<aten::TensorType>(name.getType());
  Tensor same = type && type.getDtype() == value.dtype() ? ops::ensureSizes(value, type.getSizes())
                                                         : Tensor();
  require(static_cast<bool>(same), "tcc computes ", typeText(value),
          ", but the file records another type");
  if (!state.gradEnabled)
    same = state.memory.withoutGradient(same);
  state.bindings.insert_or_assign(name, Binding(&state.memory.allocate(type, same)));
}

/// Runs a region on tensors of its own, and returns what it yields.
ValueRange runRegion(ProgramState &state, Region &region, ArrayRef<Input> inputs, BlockRunner run) {
  Location location = state.builder.getLoc();
  for (auto [argument, input] : llvm::zip_equal(region.getArguments(), inputs)) {
    if (const auto *number = std::get_if<ops::Number>(&input))
      state.bindings.insert_or_assign(argument, Binding(*number));
    else
      bindTensor(state, argument, std::get<Tensor>(input));
  }
  run(state, region.front());
  state.builder.setLoc(location);
  for (auto [argument, input] : llvm::zip_equal(region.getArguments(), inputs))
    require(!std::holds_alternative<Tensor>(input) || state.objectOf(argument).version == 0,
            "a function of cond or while_loop changes its operand in place; clone it first");
  return region.front().back().getOperands();
}

ops::Tensors readResults(ProgramState &state, ValueRange values) {
  ops::Tensors results;
  for (Value value : values) {
    require(isa<aten::TensorType>(value.getType()),
            "a function of cond or while_loop returns a Python number; return it as a tensor");
    results.push_back(state.read(value));
  }
  return results;
}

/// Takes away what `op` does besides computing a value, unless `isTaken`.
void silence(Operation &op, Value isTaken) {
  prim::Builder b(op.getLoc(), &op);
  if (auto check = dyn_cast<CheckIndexOp>(op)) {
    Tensor index = b.use(check.getInput());
    // Index 0 must pass in the branch not taken, even where there is no element.
    if (Expr size = check.getSize(); !provablyLess(0, size)) {
      index = select(index < b.size(size, DType::I64), index, -1);
      check.setSize(max(size, 1));
    }
    if (op.hasAttr(ops::assertionAttribute))
      op.setAttr(ops::assertionAttribute, b.getUnitAttr());
    check.getInputMutable().assign(select(b.use(isTaken), index, 0).value());
  } else if (auto loop = dyn_cast<LoopOp>(op)) {
    loop.getConditionMutable().assign((b.use(loop.getCondition()) & b.use(isTaken)).value());
  } else if (isa<CustomOp>(op)) {
    throw ErrorAt(op.getLoc(), "a custom op cannot be in a branch of cond, because both branches "
                               "run; call it before the cond");
  }
}

ops::Tensors runBranch(ProgramState &state, Region &branch, SmallVector<Input> inputs,
                       Tensor isTaken, BlockRunner run) {
  // The zero gradient of an unused result may become NaN on its way back, so it is dropped here.
  for (Input &input : inputs)
    if (auto *x = std::get_if<Tensor>(&input); x && state.memory.needsGradient(*x))
      *x = redirect(*x, select(isTaken, *x, 0));
  Block *block = state.builder.getBlock();
  Operation *last = block->empty() ? nullptr : &block->back();
  ops::Tensors results = readResults(state, runRegion(state, branch, inputs, run));
  for (Operation &op :
       llvm::make_range(last ? std::next(last->getIterator()) : block->begin(), block->end()))
    silence(op, isTaken.value());
  return results;
}

/// Where the branches differ in size, the file gives the result a size that depends on data.
Tensor choose(Tensor holds, Tensor one, Tensor other, Type result) {
  auto recorded = dyn_cast<aten::TensorType>(result);
  require(recorded && one.dtype() == other.dtype() && one.rank() == other.rank() &&
              std::ssize(recorded.getSizes()) == one.rank(),
          "the branches of cond return ", typeText(one), " and ", typeText(other),
          "; give both the same rank and type");
  prim::Builder &b = holds.builder();
  for (auto [axis, size] : llvm::enumerate(recorded.getSizes())) {
    Expr first = one.sizes()[axis], second = other.sizes()[axis], most = max(first, second);
    if (!ops::dependsOnData(size) || (first == size && second == size))
      continue;
    ops::equate(size, select(holds, b.size(first, DType::I64), b.size(second, DType::I64)), most);
    auto along = static_cast<int64_t>(axis);
    one = slice(spread(one, along, 0, most), along, 0, size);
    other = slice(spread(other, along, 0, most), along, 0, size);
  }
  Tensor alike = ops::ensureSizes(other, one.sizes());
  require(static_cast<bool>(alike), "the branches of cond return ", typeText(one), " and ",
          typeText(other), "; give both the same sizes");
  return select(holds, one, alike);
}

/// Builds one trip as a function: the body, and then the test of what that returns.
class LoopBuilder {
public:
  LoopBuilder(ProgramState &outer, aten::WhileOp op)
      : outer(outer), op(op),
        function(func::FuncOp::create(op.getLoc(), "", outer.builder.getFunctionType({}, {}))),
        inner(*function->addEntryBlock(), op.getLoc()) {
    inner.autocast = outer.autocast;
  }

  void build(BlockRunner run) {
    SmallVector<Input> inputs = readInputs(outer, op.getInputs());
    Tensor starts = truthOf(outer, runRegion(outer, op.getTest(), inputs, run).front());

    size_t count = op.getNumResults();
    for (Input &input : llvm::drop_begin(inputs, count))
      input = std::visit([this](const auto &value) { return Input(this->passIn(value)); }, input);
    size_t firstCarried = operands.size();
    for (Input &input : MutableArrayRef(inputs).take_front(count)) {
      require(std::holds_alternative<Tensor>(input),
              "while_loop carries a Python number; carry it as a tensor");
      input = passIn(std::get<Tensor>(input));
    }
    size_t earlierBodies = outer.loopBodies.size();
    buildTrip(inputs, run);
    markCollectives(*function);
    carryRandomState();
    bool hasChecks = carryChecks();

    ValueRange carried = ValueRange(operands).drop_front(firstCarried);
    if (carried.empty())
      return;
    auto loop = outer.builder.makeOp<LoopOp>(carried, finish(), starts.value(), operands);
    for (auto [result, output] : llvm::zip(op.getResults(), loop.getOutputs()))
      bindTensor(outer, result, outer.builder.use(output));
    if (hasChecks)
      ops::assertOnDevice(outer.builder.use(loop.getOutputs().back()));
    // Other ranks wait for the collectives of its body, and of the loops within that.
    if (llvm::any_of(
            llvm::drop_begin(outer.loopBodies, earlierBodies),
            [](OwningOpRef<func::FuncOp> &body) { return !body->getOps<CollectiveOp>().empty(); }))
      loop->setAttr(awaitedAttribute, outer.builder.getUnitAttr());
  }

private:
  Tensor passIn(Tensor x) {
    operands.push_back(x.value());
    return inner.builder.use(function->front().addArgument(x.type(), op.getLoc()));
  }

  static ops::Number passIn(const ops::Number &number) {
    require(!number.onDevice() && !(number.isSymbolic() && ops::dependsOnData(number.toExpr())),
            "while_loop uses a number that is computed at run time; pass it as a tensor");
    return number;
  }

  void buildTrip(SmallVector<Input> inputs, BlockRunner run) {
    inner.loopBodies = std::move(outer.loopBodies);
    // For now it lies within its caller, which collects the guards.
    outer.builder.insert(*function);
    try {
      ops::Tensors next = readResults(inner, runRegion(inner, op.getTrip(), inputs, run));
      for (auto [input, value] : llvm::zip(inputs, next)) {
        Tensor &old = std::get<Tensor>(input);
        require(old.type() == value.type(), "while_loop carries ", typeText(old),
                ", but its body returns ", typeText(value));
        old = value;
      }
      results.push_back(
          truthOf(inner, runRegion(inner, op.getTest(), inputs, run).front()).value());
      for (Tensor value : next)
        results.push_back(value.value());
    } catch (const Error &) {
      outer.builder.setLoc(inner.builder.getLoc());
      throw;
    }
    (*function)->remove();
    outer.loopBodies = std::move(inner.loopBodies);
  }

  /// The number of trips is unknown, so the loop draws from a stream of its own. One draw of the
  /// caller's decides its seed.
  void carryRandomState() {
    if (!inner.randomState)
      return;
    constexpr int64_t oddMixer = 0x5851f42d4c957f2d;
    auto [state, draw] = outer.nextDraw();
    Tensor offset = slice(state, 0, 1, 1) + (draw + 1);
    Tensor seed = (slice(state, 0, 0, 1) + offset) * oddMixer + offset;
    operands.push_back(concat({seed, fullLike(seed, 0)}, 0).value());
    results.push_back(advance(inner.randomState, inner.draws).value());
  }

  /// A training step must know whether every check of every trip has passed.
  bool carryChecks() {
    auto checks = llvm::to_vector(function->getOps<CheckIndexOp>());
    if (checks.empty())
      return false;
    prim::Builder &b = inner.builder;
    Tensor passed = passIn(outer.builder.constant(1, DType::Bool));
    for (CheckIndexOp check : checks) {
      check->removeAttr(ops::assertionAttribute);
      Tensor isValid = equal(b.use(check.getInput()), b.use(check));
      passed =
          passed &
          reshape(reduce(Reduction::Min, isValid, llvm::to_vector(llvm::seq(isValid.rank()))), {});
    }
    results.push_back(passed.value());
    return true;
  }

  /// Hands the function over, and returns its name.
  StringRef finish() {
    SmallVector<Port> argumentPorts, resultPorts;
    for (size_t index : llvm::seq(operands.size()))
      argumentPorts.push_back({.role = Role::Input, .name = concatenate("input", index)});
    for (int64_t index : llvm::seq(std::ssize(results)))
      resultPorts.push_back(
          {.role = Role::Output, .name = concatenate("next", index), .position = index});
    ops::addHiddenResults(function->front(), results, resultPorts);
    func::ReturnOp::create(inner.builder, results);
    setPorts(*function, argumentPorts, resultPorts);
    function->setName(concatenate("while_", outer.loopBodies.size()));
    function->setPrivate();
    return outer.loopBodies.emplace_back(std::move(function))->getName();
  }

  ProgramState &outer;
  aten::WhileOp op;
  OwningOpRef<func::FuncOp> function;
  ProgramState inner;
  /// The values that the function takes, in the caller, and those that it returns.
  SmallVector<Value> operands, results;
};

} // namespace

void markCollectives(func::FuncOp function) {
  for (auto [index, op] : llvm::enumerate(function.getOps<CollectiveOp>()))
    op->setAttr(awaitedAttribute, mlir::Builder(op).getIndexAttr(static_cast<int64_t>(index)));
}

void runCond(ProgramState &state, aten::CondOp op, BlockRunner run) {
  Tensor holds = truthOf(state, op.getPredicate());
  SmallVector<Input> inputs = readInputs(state, op.getInputs());
  ops::Tensors onTrue = runBranch(state, op.getOnTrue(), inputs, holds, run);
  ops::Tensors onFalse = runBranch(state, op.getOnFalse(), inputs, ~holds, run);
  for (auto [result, one, other] : llvm::zip_equal(op.getResults(), onTrue, onFalse))
    bindTensor(state, result, choose(holds, one, other, result.getType()));
}

void runWhile(ProgramState &state, aten::WhileOp op, BlockRunner run) {
  LoopBuilder(state, op).build(run);
}

} // namespace tcc::fakeprop
