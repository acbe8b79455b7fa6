include "prim/ProgramPass.td"

def SchedulePass : ProgramPass<"tcc-schedule"> {
  let summary = "Reorder launches where that lowers peak memory";
  let description = [{
    Reorders the steps of each entry point, and keeps the new order only if its temporaries peak
    lower.
  }];
}

def ScheduleUpdatesPass : ProgramPass<"tcc-schedule-updates"> {
  let summary = "Order the updates of state, so that they can work in place";
  let description = [{
    Moves each update after the last reader of the old value. An update whose results nothing reads
    then runs as early as it can, which frees its gradient.
  }];
}

def PlanPass : ProgramPass<"tcc-plan"> {
  let summary = "Give every value a buffer, and every buffer a place";
  let description = [{
    Turns values into buffers, and places the temporaries in one workspace by their lifetimes. A
    result shares the buffer of its tied operand if no later step reads that.

    With `offload`, it then moves optimizer state and idle temporaries to the host's memory until the
    peak is within `budget`.
  }];
  let options = [
    Option<"offloads", "offload", "bool", "false", "Use the host's memory to meet the budget">,
    Option<"budget", "budget", "int64_t", "0", "The most bytes at the peak; 0 asks for the least">
  ];
  let dependentDialects = ["::tcc::plan::PlanDialect"];
}

def VerifyPlanPass : ProgramPass<"tcc-verify-plan"> {
  let summary = "Prove that no step overwrites a value that is needed";
  let description = [{
    Proves, for all sizes, that no two live buffers overlap, that each is written before it is read,
    and that nothing overwrites what backward reads.
  }];
}
