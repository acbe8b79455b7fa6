#include "DnnEngines.h"

#include <algorithm>
#include <span>

namespace tcc::runtime {

DnnEngines::DnnEngines(const Cudnn &dnn, const NameDevice &nameDevice, Rules rules,
                       const std::function<DnnDescriptor &(DnnDescriptors &)> &describe)
    : dnn(dnn), nameDevice(nameDevice), rules(rules), descriptors(dnn) {
  DnnDescriptor &operation = describe(descriptors);
  if (dnn.accepts(dnn.cudnnBackendFinalize(operation.handle), "describe an operation", refusal))
    rank(operation);
  if (rules.offer < std::ssize(engines))
    std::swap(engines.front(), engines[rules.offer]);
  chooseNext();
}

void DnnEngines::chooseNext() {
  chosen = nullptr; // It stays among the descriptors, since a graph may hold its kernels.
  while (!chosen && tried < engines.size()) {
    const Engine &engine = engines[tried++];
    if (const DnnDescriptor *configuration =
            rules.stages ? withStages(engine, *rules.stages) : engine.configuration)
      build(*configuration);
  }
}

std::string DnnEngines::outcome() const {
  return usesTensorCores() ? "planned on tensor cores" : chosen ? "planned" : refusal;
}

cudnnStatus_t DnnEngines::finalizeForDevice(DnnDescriptor &descriptor) const {
  nameDevice(descriptor);
  return dnn.cudnnBackendFinalize(descriptor.handle);
}

void DnnEngines::rank(const DnnDescriptor &operation) {
  DnnDescriptor &graph = descriptors.add(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                             .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation);
  if (!dnn.accepts(finalizeForDevice(graph), "describe an operation", refusal))
    return;
  for (cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    DnnDescriptor &ranking = descriptors.add(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                 .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                                 .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    if (!dnn.accepts(finalizeForDevice(ranking), "rank its engines", refusal))
      continue;
    constexpr auto results = CUDNN_ATTR_ENGINEHEUR_RESULTS;
    int64_t count = ranking.get<void>(results, CUDNN_TYPE_BACKEND_DESCRIPTOR, nullptr, 0);
    for (const DnnDescriptor *configuration :
         listOf(ranking, results, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count))
      consider(*configuration);
  }
}

std::vector<const DnnDescriptor *> DnnEngines::listOf(const DnnDescriptor &owner,
                                                      cudnnBackendAttributeName_t name,
                                                      cudnnBackendDescriptorType_t type,
                                                      int64_t most) {
  std::vector<const DnnDescriptor *> list;
  std::vector<cudnnBackendDescriptor_t> handles;
  for (int64_t index = 0; index < most; ++index) {
    list.push_back(&descriptors.add(type));
    handles.push_back(list.back()->handle);
  }
  if (most > 0)
    list.resize(
        std::min(most, owner.get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles.data(), most)));
  return list;
}

bool DnnEngines::isForbidden(cudnnBackendNumericalNote_t note) const {
  if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE)
    return !rules.allowsTensorCores;
  return note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
         note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
         note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION;
}

void DnnEngines::consider(const DnnDescriptor &configuration) {
  const DnnDescriptor *engine =
      listOf(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> room{};
  int64_t count = engine->get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                              room.data(), std::ssize(room));
  auto notes = std::span(room).first(std::min<size_t>(count, room.size()));
  if (std::ranges::any_of(notes, [&](auto note) { return isForbidden(note); }))
    return;
  Engine found{&configuration, engine,
               std::ranges::count(notes, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) > 0};
  bool precedesPlainOnes = found.usesTensorCores && rules.prefersTensorCores;
  engines.insert(precedesPlainOnes ? std::ranges::find(engines, false, &Engine::usesTensorCores)
                                   : engines.end(),
                 found);
}

/// Null if the engine has no such setting.
const DnnDescriptor *DnnEngines::withStages(const Engine &engine, int64_t stages) {
  std::vector<cudnnBackendDescriptor_t> knobs;
  for (const DnnDescriptor *knob :
       listOf(*engine.configuration, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
              CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, CUDNN_KNOB_TYPE_COUNTS)) {
    cudnnBackendKnobType_t type{};
    knob->get(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, &type);
    if (type != CUDNN_KNOB_TYPE_STAGES)
      knobs.push_back(knob->handle);
  }
  knobs.push_back(
      descriptors.add(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR)
          .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, CUDNN_KNOB_TYPE_STAGES)
          .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64, stages)
          .finalize()
          .handle);
  DnnDescriptor &configuration =
      descriptors.add(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)
          .set(CUDNN_ATTR_ENGINECFG_ENGINE, *engine.engine)
          .set(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_TYPE_BACKEND_DESCRIPTOR, knobs.front(),
               std::ssize(knobs));
  return dnn.accepts(dnn.cudnnBackendFinalize(configuration.handle), "configure an engine", refusal)
             ? &configuration
             : nullptr;
}

/// A ranked engine may still fail to build, for any reason; the next may not.
void DnnEngines::build(const DnnDescriptor &configuration) {
  DnnDescriptor &plan = descriptors.add(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                            .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
  if (cudnnStatus_t status = finalizeForDevice(plan)) {
    refusal = dnn.describe(status);
    return descriptors.dropLast();
  }
  int64_t bytes = 0;
  plan.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, &bytes);
  if (bytes > rules.workspaceBytes) {
    refusal = concatenate("its last engine needs ", bytes, " bytes of workspace, and there are ",
                          rules.workspaceBytes);
    return descriptors.dropLast();
  }
  chosen = &plan;
}

} // namespace tcc::runtime
