include "prim/ProgramPass.td"

def DifferentiatePass : ProgramPass<"tcc-differentiate"> {
  let summary = "Add the gradients to the forward function";
  let description = [{
    Extends the forward function to a joint one, which also takes the outputs' gradients and returns
    those of the inputs and parameters.
  }];
  let options = [
    ListOption<"gradOutputs", "grad-outputs", "int64_t",
               "The outputs that take a gradient (default: all that can)">,
    Option<"createGraph", "create-graph", "bool", "false",
           "Make the gradients ordinary inputs and outputs, so that this pass can run again">
  ];
}
