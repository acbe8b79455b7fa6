#include "JointGraph.h"

#include "tcc/Support/Error.h"

using namespace mlir;
using tcc::prim::Port;
using tcc::prim::Role;

namespace tcc::importer {

bool JointGraph::isItsOutput(StringRef kind) {
  return kind == "loss_output" || kind == "gradient_to_parameter" ||
         kind == "gradient_to_user_input";
}

std::optional<std::string> JointGraph::addOutput(StringRef kind, const Json &spec, Value value) {
  if (!kind.consume_front("gradient_to_")) {
    require(!loss, "the joint graph has more than one loss");
    loss = value;
    return "loss";
  }
  std::string name(spec[kind.str() + "_name"].asString());
  gradients.push_back({kind == "parameter" ? Role::Parameter : Role::Input, name, value});
  return wantsGradients ? std::nullopt : std::optional("grad_" + name);
}

void JointGraph::connect(ImplicitLocOpBuilder &builder, MutableArrayRef<Port> argumentPorts,
                         MutableArrayRef<Value> results, ArrayRef<Port> resultPorts) const {
  if (!loss && gradients.empty())
    return;
  require(static_cast<bool>(loss), "the joint graph has gradients but no loss");
  for (Port &port : argumentPorts)
    port.requiresGrad = false;
  if (!wantsGradients)
    return;

  SmallVector<Value> primals, values;
  for (const Gradient &gradient : gradients) {
    auto *port = llvm::find_if(argumentPorts, [&](const Port &candidate) {
      return candidate.role == gradient.of && candidate.name == gradient.name &&
             !candidate.requiresGrad;
    });
    require(port != argumentPorts.end(), "the joint graph has a gradient of '", gradient.name,
            "', but no such argument");
    port->requiresGrad = true;
    Value primal = builder.getBlock()->getArgument(port - argumentPorts.begin());
    if (primal.use_empty()) // Such as the spare name of a tied parameter.
      continue;
    primals.push_back(primal);
    values.push_back(gradient.value);
  }

  auto withGradients = [&](Value self, ArrayRef<Value> of, ArrayRef<Value> slopes) {
    Attribute operand = builder.getUnitAttr();
    Attribute list = builder.getArrayAttr(SmallVector<Attribute>(of.size(), operand));
    SmallVector<Value> operands = {self};
    llvm::append_range(operands, of);
    llvm::append_range(operands, slopes);
    return aten::CallOp::create(builder, TypeRange(self.getType()), "tcc::with_gradients",
                                builder.getStrArrayAttr({"self", "primals", "gradients"}),
                                builder.getArrayAttr({operand, list, list}), operands)
        .getResult(0);
  };
  // The file has no gradient of any other output.
  for (auto [result, port] : llvm::zip_equal(results, resultPorts))
    if (port.role == Role::Output)
      result =
          result == loss ? withGradients(loss, primals, values) : withGradients(result, {}, {});
}

} // namespace tcc::importer
