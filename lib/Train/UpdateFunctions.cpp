#include "UpdateFunctions.h"

#include "prim/Rewrite.h"
#include "tcc/Support/Error.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc::train {

ValueRange UpdateFunctions::call(StringRef kind, Location location, const Inputs &inputs,
                                 ValueRange state, Body body) {
  SmallVector<Value> operands(state);
  for (Tensor input : {inputs.gradient, inputs.random})
    if (input)
      operands.push_back(input.value());
  OpBuilder b(entry.front().getTerminator());
  Type type = b.getFunctionType(ValueRange(operands).getTypes(), state.getTypes());
  func::FuncOp &function = functions[{b.getStringAttr(kind), type}];
  if (!function)
    function = build(kind, inputs, state, body);
  calls.push_back(CallOp::create(b, location, state.getTypes(), function.getName(), operands));
  return calls.back().getResults();
}

func::FuncOp UpdateFunctions::build(StringRef kind, const Inputs &inputs, ValueRange state,
                                    Body body) {
  prim::Builder b(entry.getLoc(), entry.getContext());
  auto function =
      func::FuncOp::create(b, (entry.getName() + "_" + kind).str(), b.getFunctionType({}, {}));
  function.setPrivate();
  symbols.insert(function);
  Block *block = function.addEntryBlock();
  b.setInsertionPointToEnd(block);

  Ports ports;
  Tensors before;
  for (Value tensor : state) {
    std::string name = concatenate("state", before.size());
    ports.arguments.push_back({.role = Role::Optimizer, .name = name});
    ports.results.push_back({.role = Role::Update, .name = name, .of = Role::Optimizer});
    before.push_back(b.use(block->addArgument(tensor.getType(), b.getLoc())));
  }
  auto take = [&](const char *name, Tensor input) {
    if (!input)
      return input;
    ports.arguments.push_back({.name = name});
    return b.use(block->addArgument(input.type(), b.getLoc()));
  };
  Tensors after = body({take("gradient", inputs.gradient), take("random", inputs.random)}, before);
  func::ReturnOp::create(b, llvm::map_to_vector(after, [](Tensor x) { return x.value(); }));
  setPorts(function, ports.arguments, ports.results);
  hoistScalars(*block);
  return function;
}

void UpdateFunctions::hoistScalars(Block &body) {
  auto isInvariant = [&](Value value) {
    return isOfEntry(value) || value.getDefiningOp<ConstantOp>();
  };
  for (Operation &op : body.without_terminator())
    if (isa<Elementwise>(op) && typeOf(op.getResult(0)).getRank() == 0 &&
        llvm::all_of(op.getOperands(), isInvariant))
      op.getResult(0).replaceAllUsesWith(hoisted(&op));
  // Each use has a read of its own (see `finish`), and so views of its own.
  for (Operation &op : llvm::reverse(body)) {
    Value source = isa<ReshapeOp, BroadcastOp>(op) ? baseOfFreeOps(op.getOperand(0)) : Value();
    if (!source || !isOfEntry(source))
      continue;
    OpBuilder b(op.getNextNode());
    for (OpOperand *use : llvm::to_vector(llvm::make_pointer_range(llvm::drop_begin(op.getUses()))))
      use->set(b.clone(op)->getResult(0));
  }
  eraseDeadOps(body);
  for (Operation &op : body)
    for (OpOperand &operand : op.getOpOperands())
      if (isOfEntry(operand.get()))
        captured[operand.get()].push_back(&operand);
}

Value UpdateFunctions::hoisted(Operation *op) {
  std::vector<const void *> key = {op->getName().getAsOpaquePointer(),
                                   op->getResult(0).getType().getAsOpaquePointer(),
                                   op->getAttrDictionary().getAsOpaquePointer()};
  IRMapping mapping;
  for (Value operand : op->getOperands()) {
    mapping.map(operand, isOfEntry(operand) ? operand : hoisted(operand.getDefiningOp()));
    key.push_back(mapping.lookup(operand).getAsOpaquePointer());
  }
  Value &value = known[key];
  if (!value)
    value = scalars.clone(*op, mapping)->getResult(0);
  return value;
}

void UpdateFunctions::finish() {
  if (captured.empty())
    return;
  bool fitsF32 = llvm::all_of(captured.keys(), [](Value scalar) {
    return llvm::is_contained({DType::F32, DType::Bool}, typeOf(scalar).getDtype());
  });
  Tensors parts;
  for (Value scalar : captured.keys())
    parts.push_back(
        reshape(convert(scalars.use(scalar), fitsF32 ? DType::F32 : DType::F64), Expr(1)));
  Tensor vector = concatInStages(parts, 0);
  for (CallOp call : calls) {
    call.getInputsMutable().append(vector.value());
    call->moveBefore(entry.front().getTerminator());
  }
  for (func::FuncOp function : llvm::make_second_range(functions)) {
    Ports ports = portsOf(function);
    ports.arguments.push_back({.name = "scalars"});
    function.front().addArgument(vector.type(), function.getLoc());
    setPorts(function, ports.arguments, ports.results);
  }
  // Each use has a read of its own: fusion might store one that they shared.
  for (auto [index, scalar] : llvm::enumerate(captured)) {
    for (OpOperand *use : scalar.second) {
      Operation *user = use->getOwner();
      prim::Builder b(user->getLoc(), user);
      Tensor element =
          slice(b.use(user->getBlock()->getArguments().back()), 0, static_cast<int64_t>(index), 1);
      use->set(convert(reshape(element, {}), typeOf(scalar.first).getDtype()).value());
    }
  }
}

} // namespace tcc::train
