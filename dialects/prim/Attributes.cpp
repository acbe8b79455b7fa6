#include "prim/Attributes.h"

#include "prim/Entry.h"

using namespace mlir;

namespace tcc::prim {

static LogicalResult verifyStage(ModuleOp program) {
  if (!hasReached(program, Stage::Decomposed))
    return success();
  // A gradient would pass where the model stops it, or a later pass would meet an op too late.
  WalkResult result = program.walk([](Operation *op) {
    return isa<DetachOp, CustomVjpOp>(op)
               ? WalkResult(op->emitOpError("cannot be in a program that is decomposed"))
               : WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

LogicalResult PrimDialect::verifyOperationAttribute(Operation *op, NamedAttribute attribute) {
  if (failed(verifyAmong(op, attribute, targetAttribute, stageAttribute, replicationAttribute,
                         settingsAttribute, tuningAttribute, tunablesAttribute,
                         memoryPriceAttribute, untoldTiesAttribute, lostGradientAttribute,
                         entryAttribute, guardsAttribute, sumsGradientsAttribute, divisorAttribute,
                         notesAttribute, recomputedAttribute, float8LayersAttribute,
                         savedAttribute)))
    return failure();
  if (attribute.getName() == stageAttribute.name)
    return verifyStage(cast<ModuleOp>(op));
  return attribute.getName() == entryAttribute.name ? verifyEntry(cast<func::FuncOp>(op))
                                                    : success();
}

LogicalResult ReplicationAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                      int64_t fewestRanks, int64_t bucketBytes) {
  if (fewestRanks < 1 || bucketBytes < 0)
    return emitError() << "expected at least one rank, and a bucket size that is not negative";
  return success();
}

bool hasReached(ModuleOp program, Stage stage) {
  StageAttr reached = stageAttribute.of(program);
  return (reached ? reached.getValue() : Stage::Functional) >= stage;
}

void markReached(ModuleOp program, Stage stage) {
  if (!hasReached(program, stage))
    stageAttribute.set(program, StageAttr::get(program.getContext(), stage));
}

void addNote(ModuleOp program, const Twine &text) {
  notesAttribute.append(program, StringAttr::get(program.getContext(), text));
}

void addSetting(ModuleOp program, StringRef flag, StringRef word) {
  mlir::Builder b(program);
  SmallVector<SettingAttr> settings = settingsAttribute.of(program);
  auto *place = llvm::partition_point(
      settings, [&](SettingAttr setting) { return setting.getFlag().getValue() < flag; });
  auto withValue = [&](const Twine &value) {
    return SettingAttr::get(b.getContext(), b.getStringAttr(flag), b.getStringAttr(value));
  };
  if (place != settings.end() && place->getFlag() == flag)
    *place = withValue(place->getValue().getValue() + " " + word);
  else
    settings.insert(place, withValue(word));
  settingsAttribute.set(program, settings);
}

} // namespace tcc::prim
