include "prim/ProgramPass.td"

defvar BatchWeightOptions = [
  Option<"weighBy", "weigh-by", "BatchWeight::Kind", "BatchWeight::Kind::Inferred",
         "What weighs a micro-batch or a rank: inferred, each, numbered, equal or sum",
         [{::llvm::cl::values(clEnumValN(BatchWeight::Kind::Inferred, "inferred", ""),
                              clEnumValN(BatchWeight::Kind::Each, "each", ""),
                              clEnumValN(BatchWeight::Kind::Numbered, "numbered", ""),
                              clEnumValN(BatchWeight::Kind::Equal, "equal", ""),
                              clEnumValN(BatchWeight::Kind::Sum, "sum", ""))}]>,
  Option<"denominator", "denominator", "int64_t", "0", "The number for weigh-by=numbered, from 1">
];

// The fields of TrainOptions. lib/Train/PassOptions.h converts between the two.
defvar TrainingOptions = !listconcat(BatchWeightOptions, [
  Option<"optimizer", "optimizer", "Optimizer", "Optimizer::AdamW", "adamw or sgd",
         [{::llvm::cl::values(clEnumValN(Optimizer::AdamW, "adamw", ""),
                              clEnumValN(Optimizer::Sgd, "sgd", ""))}]>,
  ListOption<"hyperparameters", "hyperparameters", "std::string", "First values, such as lr:0.1">,
  Option<"nesterov", "nesterov", "bool", "false", "Nesterov's momentum, for sgd">,
  ListOption<"noDecay", "no-decay", "std::string", "Globs of parameters without weight decay">,
  Option<"accumulate", "accumulate", "bool", "false", "Add an entry point for micro-batches">,
  ListOption<"rateGlobs", "rate-globs", "std::string", "Globs of the groups with their own lr">,
  Option<"stateType", "optimizer-state", "StateType", "StateType::OfParameter",
         "The type of the moments: parameter, f32 or 8bit",
         [{::llvm::cl::values(clEnumValN(StateType::OfParameter, "parameter", ""),
                              clEnumValN(StateType::F32, "f32", ""),
                              clEnumValN(StateType::EightBits, "8bit", ""))}]>,
  Option<"roundsStochastically", "stochastic-rounding", "bool", "false", "Round to bf16 at random">,
  Option<"masterWeights", "master-weights", "bool", "false", "Update f32 copies of the parameters">,
  Option<"lossScale", "loss-scale", "std::string", "", "Where loss scaling starts; 0 turns it off">,
  ListOption<"keptOutputs", "keep-outputs", "int64_t", "Outputs to return beside the loss">,
  Option<"dataParallel", "data-parallel", "bool", "false", "Train all ranks as one large batch">,
  Option<"shardsOptimizer", "shard-optimizer", "bool", "false", "Shard the optimizer's state">,
  Option<"shardsParameters", "shard-parameters", "bool", "false", "Shard the parameters too">,
  Option<"fewestRanks", "min-ranks", "int64_t", "1", "Plan memory for at least this many ranks">
]);

def FreezePass : ProgramPass<"tcc-freeze"> {
  let summary = "Take the gradient away from some parameters";
  let description = [{
    A frozen parameter is not differentiated, and has no optimizer state. A glob that matches
    nothing is an error.
  }];
  let options = [
    ListOption<"globs", "parameters", "std::string",
               "Globs of the parameters">
  ];
}

def WeighRanksPass : ProgramPass<"tcc-weigh-ranks"> {
  let summary = "Weigh the gradient of each rank's loss";
  let description = [{
    For `--mode=grad` on several ranks: weighs the gradient of each output that is one float, as a
    training step does that of its loss.
  }];
  let options = !listconcat(BatchWeightOptions, [
    ListOption<"gradOutputs", "grad-outputs", "int64_t",
               "The outputs that take a gradient (default: all that can)">
  ]);
}

def DifferentiateLossPass : ProgramPass<"tcc-differentiate-loss"> {
  let summary = "Add the gradients of the loss to the forward function";
  let description = [{
    Extends the forward function to a joint one that also returns the gradients of output 0. A large
    language-model head and its loss are computed in chunks of rows.
  }];
  let options = TrainingOptions;
}

def BuildStepPass : ProgramPass<"tcc-build-step"> {
  let summary = "Join forward, backward and the optimizer";
  let description = [{
    Makes the entry point `step`, and `accumulate` if asked, from the two halves of the partition.
    Each value that backward reads passes through a `prim.barrier`. Each parameter's update is a
    `prim.call` of a private function, one for each kind of update. Its rule is that of the options,
    or a function with the attribute `train.traced`, which the pass then erases.
  }];
  let options = TrainingOptions;
}
