#include "LiveBytes.h"

#include <map>
#include <numeric>

namespace tcc {

std::vector<int64_t> liveBytesOfSteps(const plan::Signature &signature) {
  struct Life {
    size_t first, last;
    int64_t bytes;
  };
  // Forward and backward each have an op for a saved value, with one label.
  std::map<std::pair<size_t, const void *>, Life> lives;
  size_t count = 0;
  for (plan::Signature::Entry entry : signature.entries) {
    for (plan::Step step : entry.function.getOps<plan::Step>()) {
      for (mlir::Value buffer : step->getOperands()) {
        auto saved = buffer.getDefiningOp<plan::SavedOp>();
        if ((!saved && !buffer.getDefiningOp<plan::TemporaryOp>()) || plan::isOnHost(buffer))
          continue;
        const void *key =
            saved ? saved.getLabelAttr().getAsOpaquePointer() : buffer.getAsOpaquePointer();
        lives.try_emplace({entry.primary, key}, Life{count, count, plan::bytesOf(buffer).hint()})
            .first->second.last = count;
      }
      ++count;
    }
  }
  std::vector<int64_t> changes(count + 1);
  for (const Life &life : llvm::make_second_range(lives)) {
    changes[life.first] += life.bytes;
    changes[life.last + 1] -= life.bytes;
  }
  changes.pop_back();
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return changes;
}

} // namespace tcc
