#include "Bufferize.h"
#include "LibraryWorkspace.h"
#include "Memory.h"
#include "Offload/Offload.h"
#include "Projections.h"
#include "SpentOperands.h"
#include "Waits.h"
#include "prim/Attributes.h"
#include "prim/Port.h"
#include "tcc/Plan/Passes.h"

using namespace mlir;

namespace tcc {

#define GEN_PASS_DEF_PLANPASS
#include "tcc/Plan/Passes.h.inc"

struct PlanProgram : impl::PlanPassBase<PlanProgram> {
  using Base::Base;

  void run(ModuleOp program) override {
    require(!plan::isPlanned(program), "the program is planned already");
    SymbolTable kernels(program);
    if (FloatAttr price = prim::memoryPriceAttribute.of(program);
        price && !price.getValue().isZero())
      for (func::FuncOp entry : prim::entryPointsOf(program))
        plan::tieSpentOperands(entry, kernels);
    plan::LoopBodies bodies;
    plan::CacheBlock cache;
    prim::Entries primaries = prim::primaryEntriesOf(program);
    OpBuilder builder(program.getContext());
    plan::MemoryOp previous;
    prim::forEachEntry(primaries, [&](func::FuncOp primary) {
      plan::SavedBlock saved;
      prim::Entries group = prim::groupOf(primary);
      for (func::FuncOp &entry : group) {
        require(entry.getBody().hasOneBlock(), "an entry point must have one block");
        entry = plan::bufferize(entry, saved, cache, kernels, bodies);
        plan::insertWaits(entry, plan::Lane::Ranks);
        // An update on the branch would keep its offloaded state on the device for longer.
        if (!offloads && llvm::is_contained({prim::EntryKind::Step, prim::EntryKind::Accumulate},
                                            prim::kindOf(entry)))
          plan::branchUpdates(entry, kernels);
      }
      Expr temporaries = plan::placeTemporaries(group);
      previous ? builder.setInsertionPointAfter(previous)
               : builder.setInsertionPointToStart(program.getBody());
      previous = plan::MemoryOp::create(
          builder, program.getLoc(), saved.bytes(), temporaries, plan::libraryWorkspaceOf(group),
          primaries.size() > 1 ? FlatSymbolRefAttr::get(group.front()) : FlatSymbolRefAttr(),
          /*host=*/prim::ExprAttr());
    });
    for (auto &body : bodies)
      body.second.erase();
    if (offloads)
      plan::offload(program, budget);
    plan::batchProjections(program);
  }
};

} // namespace tcc
