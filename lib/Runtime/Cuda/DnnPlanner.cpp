#include "DnnPlanner.h"

#include "Failure.h"

#include <algorithm>
#include <bit>

namespace tcc::runtime {
namespace {

/// Bounds the cache when sizes keep changing. Plans that a graph has captured stay beyond it.
constexpr size_t mostPlans = 4096;

bool isHalf(const ConvolutionProblem &problem) { return byteWidth(problem.type) == 2; }

/// A depthwise convolution has no channels to sum over. Tensor cores would work on groups that are
/// mostly padding, and cuDNN itself mostly ranks a plain engine first, so there its ranking stands.
bool suitsTensorCores(const ConvolutionProblem &problem) {
  bool isDepthwise = problem.sizes[weightRole][1] == 1 && problem.sizes[inputRole][1] > 1;
  return (isHalf(problem) || problem.allowTf32) && !isDepthwise;
}

} // namespace

class DnnPlanner::Plan : public DnnEngines {
public:
  Plan(const DnnPlanner &planner, const ConvolutionProblem &problem)
      : DnnEngines(planner.dnn, planner.nameDevice,
                   // For f32, tensor cores mean TF32.
                   {planner.allowsTensorCores && (problem.type != DType::F32 || problem.allowTf32),
                    suitsTensorCores(problem), problem.workspaceBytes, problem.offer},
                   [&](DnnDescriptors &descriptors) -> DnnDescriptor & {
                     return descriptors.addOperation(problem);
                   }),
        planner(planner), problem(problem) {
    planner.log.add("cuDNN", problem, outcome());
  }

  /// If the call is refused, this returns false and moves on to the next engine.
  bool run(const ByRole<uint64_t> &addresses, const Execute &execute) {
    if (planner.dnn.accepts(execute({problem, addresses, *executionPlan(), usesTensorCores()}),
                            "run it", refusal))
      return true;
    planner.log.add("cuDNN", problem, "refused to run: " + refusal);
    chooseNext();
    planner.log.add("cuDNN", problem, outcome());
    return false;
  }

  bool isCaptured = false;

private:
  const DnnPlanner &planner;
  ConvolutionProblem problem;
};

DnnPlanner::DnnPlanner(const Cudnn &dnn, NameDevice nameDevice, bool allowsTensorCores)
    : dnn(dnn), nameDevice(std::move(nameDevice)), allowsTensorCores(allowsTensorCores) {}

DnnPlanner::~DnnPlanner() = default;

void DnnPlanner::run(const ConvolutionProblem &problem, const ByRole<uint64_t> &addresses,
                     bool captures, const Execute &execute) {
  if (plans.size() >= mostPlans)
    forgetPlans();
  try {
    runInParts(problem, addresses, captures, execute);
  } catch (const Failure &failure) {
    forgetPlans(); // The fault may be this call's alone, and must not change the next one's bits.
    failWith(failure.status, "cannot ", problem.describe(), ": ", failure.what());
  }
}

void DnnPlanner::runInParts(ConvolutionProblem problem, ByRole<uint64_t> addresses, bool captures,
                            const Execute &execute) {
  // Claiming more would let the engine depend on where the caller's memory happens to lie.
  std::ranges::transform(addresses, problem.alignments.begin(), [](uint64_t address) {
    return int64_t{1} << std::countr_zero(address | abi::tensorAlignment);
  });
  Plan &plan = planFor(problem);
  while (plan.executionPlan() && !gainsByHalving(problem, plan)) {
    plan.isCaptured |= captures;
    if (plan.run(addresses, execute))
      return;
  }

  // Half of the batch needs less workspace, and may be within an engine's 32-bit indices.
  int64_t batch = problem.batch();
  if (batch == 1)
    failWith(TCC_DEVICE_ERROR, "cuDNN refuses even one image: ", plan.refusal);
  // A power of two keeps the second part aligned, and makes few sizes to plan.
  auto first = static_cast<int64_t>(std::bit_floor<uint64_t>(batch - 1));
  for (int64_t images : {first, batch - first}) {
    problem = problem.withBatch(images);
    runInParts(problem, addresses, captures, execute);
    for (size_t role : {inputRole, outputRole})
      addresses[role] += problem.bytesOf(role);
    problem.accumulates = problem.yields == abi::ConvolutionRole::Weight;
  }
}

/// A plain engine nearly always fits, but takes several times as long as one on tensor cores.
bool DnnPlanner::gainsByHalving(const ConvolutionProblem &problem, const Plan &plan) {
  // Each part of a weight's gradient is added in the weight's type, so it would be rounded again.
  bool roundsAgain = problem.yields == abi::ConvolutionRole::Weight && isHalf(problem);
  return allowsTensorCores && !plan.usesTensorCores() && suitsTensorCores(problem) &&
         !roundsAgain && planFor(problem.withBatch(1)).usesTensorCores();
}

DnnPlanner::Plan &DnnPlanner::planFor(const ConvolutionProblem &problem) {
  if (auto found = plans.find(problem); found != plans.end())
    return *found->second;
  return *plans.emplace(problem, std::make_unique<Plan>(*this, problem)).first->second;
}

void DnnPlanner::forgetPlans() {
  std::erase_if(plans, [](const auto &entry) { return !entry.second->isCaptured; });
}

} // namespace tcc::runtime
