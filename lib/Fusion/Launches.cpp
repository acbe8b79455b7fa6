#include "Launches.h"

#include "kernel/Variant.h"
#include "tcc/Fusion/KernelWriter.h"

using namespace mlir;

namespace tcc::fusion {

static Block *addSpace(KernelWriter &writer, const KernelPlan::Schedule &schedule) {
  kernel::SpaceOp space =
      writer.addSpace(schedule.kind, schedule.sizes, schedule.lanes, schedule.team);
  space.setTwin(schedule.twin);
  space.setBand(schedule.band);
  space.setSkewed(schedule.skewed);
  if (schedule.mostLanes > schedule.lanes)
    space->setAttr(kernel::mostLanesAttribute,
                   Builder(space).getI64IntegerAttr(schedule.mostLanes));
  return space.getBody();
}

void writeLaunch(CallBuilder &b, const Group &group, const Grouping &grouping,
                 const Anchors &anchors) {
  SmallVector<const KernelPlan *, 2> plans = {&group.plan};
  if (group.tail)
    plans.push_back(&*group.tail);
  SmallVector<Value> outputs;
  SmallVector<StringRef> notes;
  for (const KernelPlan *plan : plans) {
    for (const Node *member : plan->members()) {
      if (plan->stores(member)) {
        outputs.push_back(member->result());
        notes.push_back(grouping.reasons.at(member));
      }
    }
  }
  if (outputs.empty()) // Its only reader was the part of a concatenation that a slice skips.
    return;

  KernelWriter writer(b.getContext(), outputs);
  SmallVector<Location> lines;
  Expr bytes = 0;
  for (const KernelPlan *plan : plans) {
    KernelPlan::Schedule schedule = plan->schedule();
    BodyBuilder scalars(anchors, addSpace(writer, schedule), b.getContext(),
                        [&](Value stored) { return writer.bufferFor(stored); });
    for (const Node *member : plan->members()) {
      scalars.compute(member->op, plan->domainPosition(member, schedule));
      if (plan->stores(member))
        scalars.store(member->op, plan->resultPosition(member, schedule));
    }
    lines.push_back(scalars.location());
    bytes = bytes + plan->bytes();
  }

  auto inputs = llvm::map_to_vector(writer.inputs(), [&](Value v) { return b.lowered(v); });
  auto types = llvm::map_to_vector(outputs, [&](Value v) { return b.bufferType(v); });
  auto launch =
      kernel::LaunchOp::create(b, b.getFusedLoc(lines), types, b.kernels.add(writer.finish(bytes)),
                               inputs, b.getStrArrayAttr(notes));
  for (auto [stored, result] : llvm::zip_equal(outputs, launch.getOutputs()))
    b.replace(stored, result);
}

} // namespace tcc::fusion
