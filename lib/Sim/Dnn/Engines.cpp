#include "Dnn/Engines.h"

#include "Library.h"

#include <cstring>

namespace tcc::sim::dnn {
namespace {

constexpr uint64_t kWorkspaceAlignment = 16;
constexpr int64_t kSmallWorkspace = 4096;
constexpr int64_t kHugeWorkspace = int64_t{1} << 40;

/// The device memory of one call: the three tensors, then the workspace.
struct Binding : RoutineRun {
  Binding(Device &device, const Engine &engine, const Pointers &pointers)
      : RoutineRun{device, "cudnnBackendExecute"} {
    auto bind = [&](std::string_view name, uint64_t address, uint64_t bytes, uint64_t alignment,
                    bool writes) {
      demand(address != 0, CUDNN_STATUS_BAD_PARAM_NULL_POINTER, name, " is null");
      demand(address % alignment == 0, CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER, name, " at ",
             Hex{address}, " is not aligned to ", alignment, " bytes");
      Use use{{address, address + bytes}, writes};
      for (const Use &earlier : uses)
        demand(!(writes || earlier.writes) || !use.range.overlaps(earlier.range), kBad, name,
               " overlaps another tensor, and one of the two is written");
      return bindMemory(name, address, bytes, writes);
    };
    for (auto [role, name] : {std::pair(X, "the input"), {W, "the weight"}, {Y, "the output"}}) {
      const Tensor &tensor = engine.convolution.tensors[role];
      auto found = pointers.byId.find(tensor.id);
      demand(found != pointers.byId.end(), kBad, "the variant pack lacks ", name);
      tensors[role] = bind(name, found->second, tensor.bytes(), tensor.alignment,
                           role == engine.convolution.result);
    }
    workspace =
        bind("the workspace", pointers.workspace, engine.workspaceBytes, kWorkspaceAlignment, true);
  }

  std::array<std::byte *, 3> tensors{};
  std::byte *workspace = nullptr;
};

int64_t tensorBytes(const Convolution &convolution) {
  const auto &[x, w, y] = convolution.tensors;
  return static_cast<int64_t>(x.bytes() + w.bytes() + y.bytes());
}

/// An engine on tensor cores copies its tensors, and pads the images' channels to a multiple of 8.
int64_t paddedBytes(const Convolution &convolution) {
  auto padded = [](const Tensor &images) {
    int64_t channels = images.sizes[1];
    return images.bytes() / channels * ((channels + 7) / 8 * 8);
  };
  const auto &[x, w, y] = convolution.tensors;
  return static_cast<int64_t>(padded(x) + w.bytes() + padded(y));
}

bool isRefusedOnRequest(const Engine &engine) {
  Refused refused = simulator().settings.refused;
  return refused == Refused::All || (refused == Refused::First && engine.isRankedFirst) ||
         (refused == Refused::Shortcuts && !engine.notes.empty());
}

void run(Device &device, Stream &stream, const Engine &engine, const Pointers &pointers) {
  const Convolution &convolution = engine.convolution;
  const auto &[x, w, y] = convolution.tensors;
  Binding binding(device, engine, pointers);
  binding.enqueue(stream);
  std::memset(binding.workspace, kPoison, engine.workspaceBytes);
  convolve(convolution, binding.tensors,
           /*tf32=*/x.type == CUDNN_DATA_FLOAT && !engine.notes.empty());

  binding.count(2 * y.elementCount() * (w.elementCount() / w.sizes[0]), tensorBytes(convolution));
}

} // namespace

std::vector<Engine> rankEngines(const Convolution &convolution, cudnnBackendHeurMode_t mode) {
  if (simulator().settings.refuseEpilogues && convolution.tensors[X].sizes[0] > 1)
    return {};
  auto twice = [](const Engine &engine) {
    std::vector both = {engine, engine};
    both.back().isRankedFirst = false;
    return both;
  };
  if (mode == CUDNN_HEUR_MODE_FALLBACK)
    return twice({convolution, {}, kSmallWorkspace});
  std::vector<Engine> engines = {
      {convolution, {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}, kSmallWorkspace},
      {convolution, {CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS}, kSmallWorkspace},
      {convolution, {CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION}, kSmallWorkspace},
      {convolution, {}, kSmallWorkspace, /*builds=*/false},
      {convolution, {}, kHugeWorkspace}};
  if (convolution.tensors[X].type != CUDNN_DATA_DOUBLE)
    std::ranges::copy(
        twice({convolution, {CUDNN_NUMERICAL_NOTE_TENSOR_CORE}, paddedBytes(convolution)}),
        std::back_inserter(engines));
  return engines;
}

void submitConvolution(Device &device, CUstream stream, const Engine &engine,
                       const Pointers &pointers, const std::weak_ptr<void> &plan) {
  // This is a failure, since a caller would answer a refusal with the next engine and hide it.
  for (cudnnBackendNumericalNote_t note : engine.notes)
    demand(note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE, CUDNN_STATUS_EXECUTION_FAILED,
           "the simulator does not run an engine that is nondeterministic or loses precision");
  demand(!isRefusedOnRequest(engine), kUnsupported, "TCC_SIM_REFUSE refuses this call");
  // A mistake belongs to this call, even if the work only runs in a graph.
  Binding checked(device, engine, pointers);
  device.submit(stream, [=, &device](Stream &target) {
    if (plan.expired())
      fault(CUDA_ERROR_LAUNCH_FAILED, "a graph runs a convolution whose plan has been destroyed");
    run(device, target, engine, pointers);
  });
}

} // namespace tcc::sim::dnn
