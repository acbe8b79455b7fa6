include "prim/ProgramPass.td"

def FitBudgetPass : ProgramPass<"tcc-fit-budget"> {
  let summary = "Choose how much to recompute";
  let description = [{
    Plans copies of the program with different prices for saved memory, and leaves `tcc-partition`
    the lowest price at which the peak fits. If the plans offload, it is the price whose plan should be
    the fastest of those that fit.
  }];
  let options = [
    Option<"budget", "budget", "int64_t", "0",
           "The most bytes at the peak; 0 asks for the least possible">,
    ListOption<"rest", "rest", "::mlir::OpPassManager",
               "The pipelines that lead from here to a plan">,
    Option<"offloads", "offload", "bool", "false", "Those pipelines offload to meet the budget">
  ];
  let dependentDialects = ["::tcc::plan::PlanDialect"];
}

def PartitionPass : ProgramPass<"tcc-partition"> {
  let summary = "Split a joint function into forward and backward";
  let description = [{
    A minimum cut chooses the values that forward saves; backward recomputes the rest. Each value
    costs the memory traffic of saving it.
  }];
}
