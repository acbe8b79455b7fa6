#include "Dnn/Engines.h"

#include "Library.h"

#include <bit>
#include <cstring>

namespace tcc::sim::dnn {
namespace {

constexpr uint64_t kWorkspaceAlignment = 16;
constexpr int64_t kSmallWorkspace = 4096;
constexpr int64_t kHugeWorkspace = int64_t{1} << 40;

/// With it, Hopper's engine for attention's backward adds in order.
constexpr Knob kOrderedSums = {CUDNN_KNOB_TYPE_STAGES, 4};

uint64_t addressOf(const Tensor &tensor, const Pointers &pointers) {
  auto found = pointers.byId.find(tensor.id);
  demand(found != pointers.byId.end(), kBad, "the variant pack lacks the tensor with id ",
         tensor.id);
  return found->second;
}

/// The device memory of one call: the tensors, then the workspace.
struct Binding : RoutineRun {
  Binding(Device &device, const Engine &engine, const Pointers &pointers)
      : RoutineRun{device, "cudnnBackendExecute"} {
    if (const auto *convolution = std::get_if<Convolution>(&engine.operation)) {
      for (auto [role, name] : {std::pair(X, "the input"), {W, "the weight"}, {Y, "the output"}})
        bindTensor(name, convolution->tensors[role], pointers, role == convolution->result);
    } else {
      const auto &fused = std::get<Fused>(engine.operation);
      for (size_t number = 0; number < fused.tensors.size(); ++number)
        bindTensor(concatenate("tensor ", number), fused.tensors[number], pointers,
                   fused.writes(number));
    }
    interleavedWrites = 0;
    workspace =
        bind("the workspace", pointers.workspace, engine.workspaceBytes, kWorkspaceAlignment, true);
  }

  std::vector<std::byte *> tensors;
  std::byte *workspace = nullptr;

private:
  void bindTensor(const std::string &name, const Tensor &tensor, const Pointers &pointers,
                  bool writes) {
    tensors.push_back(
        bind(name, addressOf(tensor, pointers), tensor.spanBytes(), tensor.alignment, writes));
    interleavedWrites += writes && tensor.spanBytes() > tensor.bytes();
  }

  std::byte *bind(std::string_view name, uint64_t address, uint64_t bytes, uint64_t alignment,
                  bool writes) {
    demand(address != 0, CUDNN_STATUS_BAD_PARAM_NULL_POINTER, name, " is null");
    demand(address % alignment == 0, CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER, name, " at ",
           Hex{address}, " is not aligned to ", alignment, " bytes");
    Use use{{address, address + bytes}, writes};
    for (const Use &earlier : std::span(uses).first(uses.size() - interleavedWrites))
      demand(!(writes || earlier.writes) || !use.range.overlaps(earlier.range), kBad, name,
             " overlaps another tensor, and one of the two is written");
    return bindMemory(name, address, bytes, writes);
  }

  /// The latest tensors, whose gaps the next may fill, as the gradients of a joint projection do.
  size_t interleavedWrites = 0;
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

void runConvolution(Device &device, Stream &stream, const Engine &engine,
                    const Pointers &pointers) {
  const auto &convolution = std::get<Convolution>(engine.operation);
  const auto &[x, w, y] = convolution.tensors;
  Binding binding(device, engine, pointers);
  binding.enqueue(stream);
  std::memset(binding.workspace, kPoison, engine.workspaceBytes);
  device.spendInjectedTime(
      concatenate("cudnnBackendExecute convolution offer ", engine.isRankedFirst ? 1 : 2));
  convolve(convolution, {binding.tensors[X], binding.tensors[W], binding.tensors[Y]},
           /*tf32=*/x.type == CUDNN_DATA_FLOAT && !engine.notes.empty());

  binding.count(2 * y.elementCount() * (w.elementCount() / w.sizes[0]), tensorBytes(convolution));
}

/// A graph keeps the values that they had when it was captured.
FusedOperands scalarsOf(const Fused &fused, const Pointers &pointers) {
  auto valueOf = [&](const Tensor &scalar) {
    uint64_t address = addressOf(scalar, pointers);
    demand(address != 0 && DeviceMemory::deviceOf(address) < 0, kBad,
           "a tensor that is passed by value must be in host memory");
    return *std::bit_cast<const float *>(address);
  };
  return {.scale = fused.scale ? valueOf(*fused.scale) : 1,
          .hiddenScore = fused.mask ? valueOf(fused.mask->hidden) : 0};
}

void runFused(Device &device, Stream &stream, const Engine &engine, const Pointers &pointers,
              FusedOperands operands) {
  const auto &fused = std::get<Fused>(engine.operation);
  Binding binding(device, engine, pointers);
  binding.enqueue(stream);
  std::memset(binding.workspace, kPoison, engine.workspaceBytes);
  constexpr std::array names = {"attention", "attention backward", "grouped matmul"};
  device.spendInjectedTime(concatenate("cudnnBackendExecute ", names.at(fused.routine), " offer ",
                                       engine.isRankedFirst ? 1 : 2));
  operands.memory = binding.tensors;
  operands.addsInOrder =
      std::ranges::count(engine.knobs, kOrderedSums) > 0 && !isPlanted(Planted::Atomics);
  compute(fused, operands);
  uint64_t bytes = 0;
  for (const Tensor &tensor : fused.tensors)
    bytes += tensor.bytes();
  binding.count(fused.flops(), bytes);
}

std::vector<Engine> twice(const Engine &engine) {
  std::vector both = {engine, engine};
  both.back().isRankedFirst = false;
  return both;
}

} // namespace

Engine configure(Engine engine, const std::vector<Knob> &knobs) {
  for (const Knob &own : engine.knobs)
    demand(std::ranges::count(knobs, own) == 1, kUnsupported, "the engine needs its knob ",
           own.type);
  const auto *fused = std::get_if<Fused>(&engine.operation);
  bool canOrder = fused && fused->routine == Fused::AttentionBackward &&
                  simulator().settings.architecture.number == 90;
  demand(knobs.size() ==
             engine.knobs.size() + (canOrder ? std::ranges::count(knobs, kOrderedSums) : 0),
         kUnsupported, "the engine has no such knob");
  engine.knobs = knobs;
  return engine;
}

std::vector<Engine> rankEngines(const Operation &operation, cudnnBackendHeurMode_t mode) {
  // As in the real library, no note tells that attention's backward adds atomically.
  if (const auto *fused = std::get_if<Fused>(&operation))
    return mode == CUDNN_HEUR_MODE_FALLBACK || simulator().settings.refuseEpilogues
               ? std::vector<Engine>()
               : twice({.operation = *fused,
                        .notes = {CUDNN_NUMERICAL_NOTE_TENSOR_CORE},
                        .workspaceBytes = fused->workspaceBytes(),
                        .knobs = {{CUDNN_KNOB_TYPE_TILE_M, 2}}});
  const auto &convolution = std::get<Convolution>(operation);
  if (simulator().settings.refuseEpilogues && convolution.tensors[X].sizes[0] > 1)
    return {};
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

void submit(Device &device, CUstream stream, const Engine &engine, const Pointers &pointers,
            const std::weak_ptr<void> &plan) {
  // This is a failure, since a caller would answer a refusal with the next engine and hide it.
  for (cudnnBackendNumericalNote_t note : engine.notes)
    demand(note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE, CUDNN_STATUS_EXECUTION_FAILED,
           "the simulator does not run an engine that is nondeterministic or loses precision");
  demand(!isRefusedOnRequest(engine), kUnsupported, "TCC_SIM_REFUSE refuses this call");
  // A mistake belongs to this call, even if the work only runs in a graph.
  Binding checked(device, engine, pointers);
  const auto *fused = std::get_if<Fused>(&engine.operation);
  std::optional<FusedOperands> scalars =
      fused ? std::optional(scalarsOf(*fused, pointers)) : std::nullopt;
  device.submit(stream, [=, &device](Stream &target) {
    if (plan.expired())
      fault(CUDA_ERROR_LAUNCH_FAILED, "a graph runs a call of cuDNN whose plan has been destroyed");
    if (scalars)
      runFused(device, target, engine, pointers, *scalars);
    else
      runConvolution(device, target, engine, pointers);
  });
}

} // namespace tcc::sim::dnn
