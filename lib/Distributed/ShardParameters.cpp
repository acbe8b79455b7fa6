#include "prim/Collective.h"
#include "prim/Rewrite.h"
#include "tcc/Distributed/Passes.h"
#include "tcc/Train/Names.h"

#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

#define GEN_PASS_DEF_SHARDPARAMETERSPASS
#include "tcc/Distributed/Passes.h.inc"

namespace {

/// The optimizer updates what the model has made of such a parameter, so it needs all of it.
llvm::StringSet<> changedByModel(ModuleOp program) {
  llvm::StringSet<> names;
  for (func::FuncOp entry : entryPointsOf(program))
    for (const Port &port : portsOf(entry).results)
      if (port.role == Role::Update && port.of == Role::Parameter)
        names.insert(port.name);
  return names;
}

void gatherBeforeUse(BlockArgument parameter, Port &port, int64_t fewestRanks) {
  prim::TensorType whole = typeOf(parameter);
  for (const Expr &size : whole.getSizes())
    port.wholeSizes.push_back(size.constantTerm());
  parameter.setType(
      whole.with(Shape{shardOf(whole.getNumElements().constantTerm(), fewestRanks).count}));
  if (parameter.use_empty())
    return;
  Operation *first =
      *llvm::min_element(parameter.getUsers(), std::mem_fn(&Operation::isBeforeInBlock));
  prim::Builder b(NameLoc::get(StringAttr::get(first->getContext(), port.name)), first);
  Value gathered = unshard(b.use(parameter), whole.getSizes()).value();
  parameter.replaceAllUsesExcept(gathered, gathered.getDefiningOp());
}

} // namespace

struct ShardParameters : impl::ShardParametersPassBase<ShardParameters> {
  using Base::Base;

  void run(ModuleOp program) override {
    llvm::StringSet<> changed = changedByModel(program);
    for (func::FuncOp entry : entryPointsOf(program))
      shard(entry, changed);
    addNote(program, concatenate("the parameters, their gradients and the optimizer's state are "
                                 "sharded, and counted for ",
                                 fewestRanks.getValue(), " rank", fewestRanks > 1 ? "s" : "",
                                 "; --min-ranks changes that"));
  }

private:
  void shard(func::FuncOp entry, const llvm::StringSet<> &changed) const {
    requirePrimitives(entry);
    Ports ports = portsOf(entry);
    llvm::StringSet<> sharded;
    for (auto [argument, port] : llvm::zip_equal(entry.getArguments(), ports.arguments)) {
      if (port.role != Role::Parameter || changed.contains(port.name) ||
          typeOf(argument).getNumElements().constantTerm() <= train::mostToLeaveUnsharded)
        continue;
      gatherBeforeUse(argument, port, fewestRanks);
      sharded.insert(port.name);
    }
    for (auto [result, port] :
         llvm::zip_equal(entry.front().getTerminator()->getOpOperands(), ports.results)) {
      if (port.role != Role::Gradient)
        continue;
      std::string parameter = train::partAndParameter(port).second;
      prim::Builder b(NameLoc::get(StringAttr::get(entry.getContext(), parameter)),
                      entry.getContext());
      b.setInsertionPointAfterValue(result.get());
      Tensor own = b.use(result.get());
      result.set((sharded.contains(parameter) ? meanOfShard(own, fewestRanks)
                                              : allReduce(own, RankReduction::Mean))
                     .value());
    }
    setPorts(entry, ports.arguments, ports.results);
  }
};

} // namespace tcc
