#include "DnnPlanner.h"

#include "Failure.h"

#include <algorithm>
#include <bit>
#include <span>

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

/// The engines for one problem that keep tcc's promises, best first. The chosen one is the first
/// that builds, fits in the workspace and has not been refused.
class DnnPlanner::Plan {
public:
  Plan(const DnnPlanner &planner, const ConvolutionProblem &problem)
      : planner(planner), dnn(planner.dnn), problem(problem), descriptors(dnn) {
    DnnDescriptor &operation = descriptors.addOperation(problem);
    if (dnn.accepts(dnn.cudnnBackendFinalize(operation.handle), "describe a convolution", refusal))
      rankEngines(operation);
    chooseNextEngine();
  }

  bool hasEngine() const { return executionPlan != nullptr; }
  bool usesTensorCores() const { return hasEngine() && engines[tried - 1].usesTensorCores; }

  /// If the call is refused, this returns false and moves on to the next engine.
  bool run(const ByRole<uint64_t> &addresses, const Execute &execute) {
    if (dnn.accepts(execute({problem, addresses, *executionPlan, usesTensorCores()}), "run it",
                    refusal))
      return true;
    planner.log.add("cuDNN", problem, "refused to run: " + refusal);
    chooseNextEngine();
    return false;
  }

  bool isCaptured = false;
  /// Why the latest engine failed, or why there was none.
  std::string refusal = "no engine is deterministic and keeps the precision";

private:
  struct Engine {
    const DnnDescriptor *configuration;
    bool usesTensorCores;
  };

  cudnnStatus_t finalizeForDevice(DnnDescriptor &descriptor) const {
    planner.nameDevice(descriptor);
    return dnn.cudnnBackendFinalize(descriptor.handle);
  }

  void rankEngines(const DnnDescriptor &operation) {
    DnnDescriptor &graph = descriptors.add(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                               .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation);
    if (!dnn.accepts(finalizeForDevice(graph), "describe a convolution", refusal))
      return;
    for (cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
      DnnDescriptor &ranking = descriptors.add(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                   .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                                   .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
      if (dnn.accepts(finalizeForDevice(ranking), "rank its engines", refusal))
        std::ranges::for_each(resultsOf(ranking), [&](auto *result) { consider(*result); });
    }
  }

  std::vector<const DnnDescriptor *> resultsOf(const DnnDescriptor &ranking) {
    constexpr auto name = CUDNN_ATTR_ENGINEHEUR_RESULTS;
    int64_t count = ranking.get<void>(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, nullptr, 0);
    std::vector<const DnnDescriptor *> results;
    std::vector<cudnnBackendDescriptor_t> handles;
    for (int64_t index = 0; index < count; ++index) {
      results.push_back(&descriptors.add(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR));
      handles.push_back(results.back()->handle);
    }
    if (count > 0)
      results.resize(
          std::min(count, ranking.get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles.data(), count)));
    return results;
  }

  bool isForbidden(cudnnBackendNumericalNote_t note) const {
    if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE) // For f32, they mean TF32.
      return !planner.allowsTensorCores || (problem.type == DType::F32 && !problem.allowTf32);
    return note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
           note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION;
  }

  void consider(const DnnDescriptor &configuration) {
    DnnDescriptor engine(dnn, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    configuration.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, &engine.handle);
    std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> room{};
    int64_t count = engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                               room.data(), std::ssize(room));
    auto notes = std::span(room).first(std::min<size_t>(count, room.size()));
    if (std::ranges::any_of(notes, [&](auto note) { return isForbidden(note); }))
      return;
    Engine found{&configuration, std::ranges::count(notes, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) > 0};
    bool precedesPlainOnes = found.usesTensorCores && suitsTensorCores(problem);
    engines.insert(precedesPlainOnes ? std::ranges::find(engines, false, &Engine::usesTensorCores)
                                     : engines.end(),
                   found);
  }

  void chooseNextEngine() {
    executionPlan = nullptr; // It stays among the descriptors, since a graph may hold its kernels.
    while (!executionPlan && tried < engines.size())
      build(*engines[tried++].configuration);
    planner.log.add("cuDNN", problem,
                    usesTensorCores() ? "planned on tensor cores"
                    : hasEngine()     ? "planned"
                                      : refusal);
  }

  /// A ranked engine may still fail to build, for any reason; the next may not.
  void build(const DnnDescriptor &configuration) {
    DnnDescriptor &plan = descriptors.add(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                              .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
    if (cudnnStatus_t status = finalizeForDevice(plan)) {
      refusal = dnn.describe(status);
      return descriptors.dropLast();
    }
    int64_t bytes = 0;
    plan.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, &bytes);
    if (bytes > problem.workspaceBytes) {
      refusal = concatenate("its last engine needs ", bytes, " bytes of workspace, and there are ",
                            problem.workspaceBytes);
      return descriptors.dropLast();
    }
    executionPlan = &plan;
  }

  const DnnPlanner &planner;
  const Cudnn &dnn;
  ConvolutionProblem problem;
  DnnDescriptors descriptors;
  std::vector<Engine> engines;
  size_t tried = 0;
  const DnnDescriptor *executionPlan = nullptr;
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
  while (plan.hasEngine() && !gainsByHalving(problem, plan)) {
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
