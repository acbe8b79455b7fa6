include "mlir/IR/Interfaces.td"

def CallLowering : OpInterface<"CallLowering"> {
  let cppNamespace = "::tcc";
  let description = [{
    How a target runs a primitive that is never fused. Each routine's file in lib/Target/Calls
    attaches this to its primitive as an external model, so that no pass needs to know the routine.
  }];
  let methods = [
    InterfaceMethod<"How an operand must lie in memory.",
      "::tcc::OperandLayout", "operandLayout", (ins "unsigned":$operand)>,
    InterfaceMethod<"What the report says of a value that goes through memory for this call's sake.",
      "const char *", "whyUnfused">,
    InterfaceMethod<"Writes the steps that compute the results.",
      "void", "lower", (ins "::tcc::fusion::CallBuilder &":$b)>];
}
