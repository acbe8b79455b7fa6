include "prim/ProgramPass.td"

def ShardParametersPass : ProgramPass<"tcc-shard-parameters"> {
  let summary = "Give each rank a shard of each large parameter";
  let description = [{
    The parameter's port becomes the shard, and an `unshard` collective gathers it before its first
    use. Backward gathers it again. Each gradient becomes this rank's shard of the mean over the ranks,
    or all of that mean if its parameter stays whole.
  }];
  let options = [
    Option<"fewestRanks", "min-ranks", "int64_t", "1", "Plan memory for at least this many ranks">
  ];
}

def ReplicatePass : ProgramPass<"tcc-replicate"> {
  let summary = "Keep the gradients and state of all ranks equal";
  let description = [{
    Adds the collectives that keep the ranks' buffers equal, and in a backward function those that
    average the parameters' gradients.
  }];
  let options = [
    Option<"shardsOptimizer", "shard-optimizer", "bool", "false",
           "Each rank keeps a shard of the optimizer's state">,
    Option<"fewestRanks", "min-ranks", "int64_t", "1",
           "Plan memory for at least this many ranks">,
    Option<"bucketBytes", "bucket-size", "int64_t", "ParallelOptions().bucketBytes",
           "Bytes of gradients that are sent together">
  ];
}

def FillBucketsPass : ProgramPass<"tcc-fill-buckets"> {
  let summary = "Start collectives early, and join the small ones";
  let description = [{
    Moves each collective up to its producer, and joins neighbours of one kind into a bucket, which
    is one NCCL group. Nothing is copied into a flat buffer. The gathers of sharded parameters start two
    buckets before they are needed.
  }];
}
