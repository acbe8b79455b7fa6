#include "Offload.h"

#include "../Memory.h"
#include "Stays.h"
#include "prim/Attributes.h"
#include "tcc/Plan/Signature.h"
#include "tcc/Support/Units.h"

using namespace mlir;

namespace tcc::plan {
namespace {

int64_t peakOf(const Signature &signature) {
  return llvm::sum_of(llvm::map_range(llvm::make_second_range(signature.memoryParts()), mostOf));
}

/// The largest first. Of equal ones, any first few are spread over the layers, and so over time.
SmallVector<size_t> optimizerStateOf(const Signature &signature, int64_t leastBytes) {
  auto bytes = [&](size_t index) { return mostOf(signature.tensors[index].type.getNumBytes()); };
  auto state = llvm::filter_to_vector(llvm::seq(signature.tensors.size()), [&](size_t index) {
    return signature.tensors[index].port.role == prim::Role::Optimizer &&
           bytes(index) >= leastBytes;
  });
  constexpr uint64_t goldenRatio = 0x9e3779b97f4a7c15;
  llvm::sort(state, [&](size_t a, size_t b) {
    return std::pair(bytes(a), a * goldenRatio) > std::pair(bytes(b), b * goldenRatio);
  });
  return state;
}

/// `target` is for the live bytes. Their places leave gaps, so the peak may come out higher.
void offloadTo(ModuleOp program, int64_t target) {
  Signature signature(program);
  SymbolTable kernels(program);
  std::vector<Timeline> timelines;
  int64_t mostLive = 0, temporaries = 0, peak = peakOf(signature);
  for (Signature::Entry entry : signature.entries) {
    for (int64_t bytes : timelines.emplace_back(entry.function, kernels).liveBytes())
      mostLive = std::max(mostLive, bytes);
    temporaries = std::max(temporaries, mostOf(entry.memory.getTemporaries()));
  }
  constexpr int64_t slackDivisor = 32, smallDivisor = 1 << 17, leastBytes = 256;
  OffloadLimits limits{.room = target - (peak - temporaries),
                       .slack = target / slackDivisor,
                       .leastBytes = std::max(leastBytes, peak / smallDivisor)};

  // For the same bytes on the bus, state frees memory for the whole step and a temporary for less.
  DenseSet<size_t> onHost;
  for (size_t index : optimizerStateOf(signature, limits.leastBytes)) {
    if (mostLive <= limits.room - limits.slack)
      break;
    onHost.insert(index);
    limits.room += mostOf(signature.tensors[index].type.getNumBytes());
  }
  for (auto [entry, timeline] : llvm::zip_equal(signature.entries, timelines)) {
    for (BlockArgument argument : entry.function.getArguments()) {
      prim::Port port = prim::portOf(argument);
      port.isOnHost = onHost.contains(signature.indexOf(argument));
      prim::setPort(argument, port);
    }
    addStays(entry.function, std::move(timeline), limits);
  }
  for (func::FuncOp primary : prim::primaryEntriesOf(program)) {
    MemoryOp memory = memoryOf(primary);
    memory.setTemporaries(placeTemporaries(prim::groupOf(primary)));
    if (Expr host = placeTemporaries(prim::groupOf(primary), Side::Host); host != 0)
      memory.setHost(host);
  }
}

void explain(ModuleOp program) {
  Signature signature(program);
  int64_t state = 0;
  for (const Signature::Tensor &tensor : signature.tensors)
    state += tensor.port.isOnHost ? mostOf(tensor.type.getNumBytes()) : 0;
  prim::addNote(program,
                concatenate("the host holds ", formatBytes(state), " of the optimizer's state and ",
                            formatBytes(mostOf(signature.hostBytes()) - state), " of temporaries"));
}

} // namespace

void offload(ModuleOp program, int64_t budget) {
  constexpr int mostAttempts = 8;
  int64_t lowest = peakOf(Signature(program)), target = budget;
  OwningOpRef<ModuleOp> best;
  for (int attempt = 1; lowest > budget; ++attempt) {
    OwningOpRef<ModuleOp> copy = program.clone();
    offloadTo(*copy, target);
    int64_t peak = peakOf(Signature(*copy));
    if (peak < lowest) {
      lowest = peak;
      best = std::move(copy);
    }
    if (target == 0)
      break;
    // The last attempt is that for the least memory, so any budget that it meets can be met.
    target -= std::max(peak - budget, budget >> (mostAttempts + 2 - attempt));
    target = attempt + 1 == mostAttempts ? 0 : std::max<int64_t>(target, 0);
  }
  if (!best)
    return;
  program.getBodyRegion().takeBody(best->getBodyRegion());
  explain(program);
}

} // namespace tcc::plan
