#include "tcc/Plan/Duration.h"

#include "prim/Entry.h"
#include "prim/Target.h"
#include "tcc/Plan/Report.h"

#include <map>

using namespace mlir;

namespace tcc::plan {

double secondsToCopy(int64_t bytes) {
  // About what 16 lanes of PCIe 4.0 carry each way. The bus is the machine's, so --arch cannot say.
  constexpr double bytesPerSecond = 24e9, latency = 5e-6;
  return latency + static_cast<double>(bytes) / bytesPerSecond;
}

double secondsOf(Step step, const SymbolTable &kernels) {
  if (isa<WaitOp, CollectiveOp>(*step))
    return 0;
  if (isa<CopyOp>(*step) && laneOf(step))
    return secondsToCopy(bytesOf(step.getWrites()).hint());
  Totals totals;
  if (auto call = dyn_cast<LibraryCall>(*step)) {
    call.count(totals);
  } else if (auto launch = dyn_cast<LaunchOp>(*step)) {
    auto kernel = kernels.lookup<kernel::FuncOp>(launch.getKernel());
    totals.addCalls(1, kernel.getBytes(), kernel.getBuiltin() ? kernel.getBuiltin().getFlops() : 0);
  } else {
    totals.addCalls(1, bytesOf(step->getOperands()), 0);
  }
  prim::TargetAttr target = prim::targetOf(step);
  DType factors =
      step.getReads().empty() ? DType::F32 : prim::typeOf(step.getReads()[0]).getDtype();
  double bytes =
      static_cast<double>(target.getBytesPerLaunch()) +
      std::max(static_cast<double>(totals.libraryBytes.hint()),
               static_cast<double>(totals.matmulFlops.hint()) / target.getFlopsPerByte(factors));
  return bytes / static_cast<double>(target.getGigabytesPerSecond()) * 1e-9;
}

double secondsOf(ModuleOp program) {
  SymbolTable kernels(program);
  double now = 0;
  std::map<Lane, std::vector<double>> ends;
  for (func::FuncOp entry : prim::entryPointsOf(program)) {
    for (Step step : entry.getOps<Step>()) {
      if (auto wait = dyn_cast<WaitOp>(*step)) {
        now = std::max(now, ends[wait.getLane()].rbegin()[wait.getPending()]);
      } else if (std::optional<Lane> lane = laneOf(step)) {
        std::vector<double> &own = ends[*lane];
        own.push_back(std::max(now, own.empty() ? 0 : own.back()) + secondsOf(step, kernels));
      } else {
        now += secondsOf(step, kernels);
      }
    }
  }
  return now;
}

} // namespace tcc::plan
