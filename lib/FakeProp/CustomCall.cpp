#include "CustomCall.h"

using namespace mlir;

namespace tcc::fakeprop {
namespace {

/// The arguments of a call, with lists flattened and numbers resolved.
struct Arguments {
  Arguments(ProgramState &state, aten::CallOp call) : state(state), unread(call.getInputs()) {
    for (auto [name, value] : llvm::zip_equal(call.getNames(), call.getValues()))
      add(cast<StringAttr>(name), value);
  }

  void add(StringAttr name, Attribute value) {
    if (auto list = dyn_cast<ArrayAttr>(value)) {
      for (Attribute element : list) {
        require(!isa<ArrayAttr>(element), "'", name.str(), "' is a list of lists");
        add(name, element);
      }
      return;
    }
    names.push_back(name);
    values.push_back(isa<UnitAttr>(value) ? readOperand(name) : value);
  }

  Attribute readOperand(StringAttr name) {
    Value operand = unread.front();
    unread = unread.drop_front();
    const auto *number = std::get_if<ops::Number>(&state.bindings.at(operand));
    if (!number) {
      tensors.push_back(state.read(operand).value());
      return state.builder.getUnitAttr();
    }
    require(!number->onDevice(), "'", name.str(),
            "' is a number that only the device knows; pass it as a tensor");
    if (number->isFloat())
      return state.builder.getF64FloatAttr(number->toDouble());
    return prim::ExprAttr::get(name.getContext(), number->toExpr());
  }

  ProgramState &state;
  ValueRange unread;
  SmallVector<Attribute> names, values;
  SmallVector<Value> tensors;
};

void build(ProgramState &state, aten::CallOp call) {
  Arguments arguments(state, call);
  auto types = llvm::map_to_vector(call.getResultTypes(), [](Type type) -> Type {
    require(isa<aten::TensorType>(type), "it returns a number; return a tensor");
    return cast<aten::TensorType>(type).getValueType();
  });
  prim::Builder &b = state.builder;
  BoolAttr hasBackward = aten::customAttribute.of(call);
  auto custom = b.makeOp<prim::CustomOp>(
      types, arguments.tensors, call.getTarget(), b.getArrayAttr(arguments.names),
      b.getArrayAttr(arguments.values), hasBackward && hasBackward.getValue());
  for (auto [result, output] : llvm::zip_equal(call->getResults(), custom.getOutputs())) {
    auto recorded = cast<aten::TensorType>(result.getType());
    Tensor value = b.use(output);
    if (!state.gradEnabled)
      value = state.memory.withoutGradient(value);
    state.bindings.try_emplace(result, &state.memory.allocate(recorded, value));
  }
}

} // namespace

void runCustomCall(ProgramState &state, aten::CallOp call) {
  try {
    build(state, call);
  } catch (const Error &error) {
    fail("the custom op ", call.getTarget().str(), ": ", error.what());
  }
}

} // namespace tcc::fakeprop
