#include "prim/Attributes.h"
#include "prim/Collective.h"
#include "prim/Float8.h"
#include "prim/Rewrite.h"
#include "tcc/Distributed/Passes.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

#define GEN_PASS_DEF_REPLICATEPASS
#include "tcc/Distributed/Passes.h.inc"

namespace {

/// What a result becomes on every rank, or null if it is the rank's own or equal already.
Tensor agreeOn(Tensor value, const Port &port, RankReduction ofGradients) {
  if (port.role == Role::Gradient)
    return port.of == Role::Parameter ? allReduce(value, ofGradients) : Tensor();
  if (port.role != Role::Update || port.of == Role::Input || port.of == Role::Random)
    return {};
  if (value.value().getDefiningOp<CallOp>()) // The optimizer's updates agree already.
    return {};
  // As in DistributedDataParallel, a batch norm's statistics are those of rank 0.
  if (port.of != Role::Optimizer)
    return broadcastFrom(value, 0);
  return StringRef(port.name).starts_with(historyPrefix) ? allReduce(value, RankReduction::Max)
                                                         : Tensor();
}

void agreeOnResults(func::FuncOp entry, RankReduction ofGradients) {
  requirePrimitives(entry);
  for (OpOperand &result : entry.front().getTerminator()->getOpOperands()) {
    prim::Builder b(result.get().getLoc(), entry.getContext());
    b.setInsertionPointAfterValue(result.get());
    if (Tensor agreed =
            agreeOn(b.use(result.get()), resultPort(entry, result.getOperandNumber()), ofGradients))
      result.set(agreed.value());
  }
}

} // namespace

struct Replicate : impl::ReplicatePassBase<Replicate> {
  using Base::Base;

  void run(ModuleOp program) override {
    require(!isReplicated(program), "the program is data-parallel already");
    for (func::FuncOp primary : primaryEntriesOf(program)) {
      RankReduction ofGradients =
          sumsGradientsAttribute.remove(primary) ? RankReduction::Sum : RankReduction::Mean;
      // A micro-batch talks to no one, so the ranks may take different numbers of them.
      for (func::FuncOp entry : groupOf(primary))
        if (prim::kindOf(entry) != EntryKind::Accumulate)
          agreeOnResults(entry, ofGradients);
    }
    replicationAttribute.set(program,
                             ReplicationAttr::get(program.getContext(), fewestRanks, bucketBytes));
    if (shardsOptimizer)
      addNote(program,
              concatenate("the optimizer's state is sharded, and counted for ",
                          fewestRanks.getValue(), " rank", fewestRanks.getValue() > 1 ? "s" : "",
                          "; --min-ranks changes that"));
  }
};

} // namespace tcc
