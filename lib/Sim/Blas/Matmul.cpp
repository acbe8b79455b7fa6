#include "Blas/Matmul.h"

#include "Blas/Multiply.h"
#include "Library.h"

#include <cstring>
#include <unistd.h>

namespace tcc::sim::blas {
namespace {

constexpr auto kInvalid = CUBLAS_STATUS_INVALID_VALUE;
constexpr auto kUnsupported = CUBLAS_STATUS_NOT_SUPPORTED;
constexpr uint64_t kWorkspaceAlignment = 256;
/// How much of each end of the workspace a matmul overwrites. All of it would take too long.
constexpr uint64_t kScribbledBytes = 16384;

/// How many bytes lie in at least one of the ranges.
uint64_t distinctBytes(std::vector<Range> ranges) {
  std::ranges::sort(ranges);
  uint64_t bytes = 0;
  uint64_t covered = 0;
  for (Range range : ranges) {
    bytes += range.end - std::clamp(covered, range.begin, range.end);
    covered = std::max(covered, range.end);
  }
  return bytes;
}

std::vector<Range> joined(std::vector<Range> first, const std::vector<Range> &second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

bool areDisjoint(const std::vector<Range> &first, const std::vector<Range> &second) {
  return distinctBytes(joined(first, second)) == distinctBytes(first) + distinctBytes(second);
}

/// The device memory of one call.
struct Binder : RoutineRun {
  std::byte *bind(std::string_view name, uint64_t address, uint64_t bytes, uint64_t alignment,
                  bool writes) {
    demand(address != 0, kInvalid, name, " is null");
    demand(address % alignment == 0, kUnsupported, name, " at ", Hex{address},
           " is not aligned to ", alignment, " bytes, as the algorithm needs");
    return bindMemory(name, address, bytes, writes);
  }

  std::byte *bindMatrix(std::string_view name, const MatrixLayout &layout, uint64_t address,
                        uint64_t alignment, std::vector<Range> &ranges, bool writes = false) {
    std::byte *host = bind(name, address, layout.spanBytes(),
                           std::max<uint64_t>(alignment, bytesOf(layout.type)), writes);
    // Another stream may use what lies between the matrices of a batch, as it does between
    // projections.
    MatrixLayout one = layout;
    one.batchCount = 1;
    uint64_t stride = layout.batchStride * bytesOf(layout.type), length = one.spanBytes();
    if (constexpr int32_t mostApart = 16; stride > length && layout.batchCount <= mostApart) {
      uses.pop_back();
      for (uint64_t begin = address; begin < address + layout.spanBytes(); begin += stride)
        uses.push_back({{begin, begin + length}, writes});
    }
    ranges = joined(std::move(ranges), layout.rangesAt(address));
    return host;
  }

  double scalar(std::string_view name, const MatmulDescriptor &operation, const void *pointer) {
    auto address = reinterpret_cast<uint64_t>(pointer);
    unsigned bytes = bytesOf(operation.scaleType);
    if (operation.pointerMode == CUBLASLT_POINTER_MODE_DEVICE)
      pointer = bind(name, address, bytes, bytes, /*writes=*/false);
    else
      demand(pointer && DeviceMemory::deviceOf(address) < 0, kInvalid, name,
             " must be in host memory");
    return readScalar(operation.scaleType, pointer);
  }
};

void checkEpilogueAllowed(const Problem &problem) {
  demand(!problem.hasEpilogue() || !simulator().settings.refuseEpilogues, kUnsupported,
         "no algorithm has an epilogue, because TCC_SIM_NO_EPILOGUES is set");
}

void plantFault(Device &device, const Problem &problem, Operands &operands) {
  if (isPlanted(Planted::Matmul) || (isPlanted(Planted::Epilogue) && problem.hasEpilogue()))
    operands.alpha *= kPlantedScale;
  if (isPlanted(Planted::LateError)) // As on a GPU, the call succeeds and a later one fails.
    device.context().stickyFault = Fault(CUDA_ERROR_ILLEGAL_ADDRESS, "TCC_SIM_PLANT is set");
  if (isPlanted(Planted::Crash))
    std::abort();
  while (isPlanted(Planted::Hang))
    pause();
}

bool isRefusedOnRequest(const Problem &problem, const Algorithm &algorithm) {
  switch (simulator().settings.refused) {
  case Refused::None:
    return false;
  case Refused::First:
    return algorithm.isRankedFirst;
  case Refused::Shortcuts:
    return problem.hasEpilogue() || problem.d.batchCount > 1 || problem.operation.fastAccumulation;
  case Refused::Narrow:
    return std::min({problem.m(), problem.n(), problem.k()}) < 8;
  case Refused::All:
    break;
  }
  return true;
}

} // namespace

Algorithm chooseAlgorithm(const Problem &problem, const Preference &preference) {
  problem.validate();
  checkEpilogueAllowed(problem);
  if (isFloat8(problem.a.type)) {
    unsigned architecture = simulator().settings.architecture.number;
    demand(architecture >= 89, kUnsupported, "sm_", architecture, " has no float8 matmuls");
    demand(std::ranges::min(preference.alignments) >= 16, kUnsupported,
           "a float8 matmul needs matrices that are aligned to 16 bytes");
  }
  for (uint32_t alignment : preference.alignments)
    demand(std::has_single_bit(alignment), kInvalid, "an alignment of ", alignment,
           " is no power of two");
  // The heuristic takes the alignment of the bias from the pointer that it sees.
  uint32_t biasAlignment = 1U << std::countr_zero(problem.operation.bias | kWidestAccess);
  return {.epilogue = problem.operation.epilogue,
          .inputType = problem.a.type,
          .outputType = problem.d.type,
          .workspaceBytes = preference.maxWorkspaceBytes,
          .alignments = preference.alignments,
          .biasAlignment = biasAlignment,
          .takesBatches = problem.d.batchCount > 1 || !simulator().settings.refuseEpilogues};
}

void checkAlgorithm(const Problem &problem, const Algorithm &algorithm) {
  problem.validate();
  demand(algorithm.magic == Algorithm::kMagic, kInvalid, "the algorithm is not from the heuristic");
  demand(algorithm.epilogue == problem.operation.epilogue &&
             algorithm.inputType == problem.a.type && algorithm.outputType == problem.d.type,
         kUnsupported, "the algorithm was chosen for other types or another epilogue");
  demand(algorithm.takesBatches || problem.d.batchCount == 1, kUnsupported,
         "the algorithm was chosen without a batch, and TCC_SIM_NO_EPILOGUES is set");
}

void runMatmul(Device &device, const Problem &problem, const Algorithm &algorithm,
               const Arguments &arguments) {
  checkAlgorithm(problem, algorithm);
  demand(!isRefusedOnRequest(problem, algorithm), kUnsupported, "TCC_SIM_REFUSE refuses this call");
  demand(arguments.workspaceBytes >= algorithm.workspaceBytes, kInvalid, "the algorithm needs ",
         algorithm.workspaceBytes, " bytes of workspace, but has ", arguments.workspaceBytes);
  Stream &stream = device.stream(arguments.stream);

  auto [a, b, c, d] = arguments.matrices;
  Binder binder{{device, "cublasLtMatmul"}};
  std::vector<Range> inputs;
  std::vector<Range> addend;
  std::vector<Range> output;
  Operands operands{.alpha = binder.scalar("alpha", problem.operation, arguments.alpha),
                    .beta = binder.scalar("beta", problem.operation, arguments.beta)};
  for (uint64_t scale : {problem.operation.aScale, problem.operation.bScale})
    if (scale != 0)
      operands.alpha *= readScalar(CUDA_R_32F, binder.bind("a scale", scale, 4, 16, false));
  operands.a = binder.bindMatrix("A", problem.a, a, algorithm.alignments[0], inputs);
  operands.b = binder.bindMatrix("B", problem.b, b, algorithm.alignments[1], inputs);
  if (operands.beta != 0)
    operands.c = binder.bindMatrix("C", problem.c, c, algorithm.alignments[2], addend);
  operands.d = binder.bindMatrix("D", problem.d, d, algorithm.alignments[3], output, true);
  if (problem.hasBias())
    operands.bias = binder.bindMatrix("the bias", problem.biasLayout(), problem.operation.bias,
                                      algorithm.biasAlignment, inputs);

  uint64_t outputElements = problem.m() * problem.n() * problem.d.batchCount;
  uint64_t outputBytes = outputElements * bytesOf(problem.d.type);
  demand(distinctBytes(output) == outputBytes, kInvalid, "the matrices of D overlap each other");
  if (problem.sumsA() || problem.sumsB()) {
    operands.biasGradient =
        binder.bindMatrix("the bias gradient", problem.biasLayout(), problem.operation.bias,
                          algorithm.biasAlignment, output, true);
    outputBytes += problem.biasLayout().spanBytes();
    demand(distinctBytes(output) == outputBytes, kInvalid, "the bias gradient overlaps D");
  }
  if (bool writes = problem.keepsGeluInput(); writes || problem.hasGeluSlope()) {
    operands.geluInput =
        binder.bindMatrix("GELU's input", problem.geluInputLayout(), problem.operation.geluInput,
                          kWidestAccess, writes ? output : inputs, writes);
    outputBytes *= writes ? 2 : 1;
    demand(distinctBytes(output) == outputBytes, kInvalid, "GELU's input overlaps D");
  }
  demand(areDisjoint(output, inputs), kInvalid, "D overlaps A, B or the bias");
  demand((c == d && problem.c == problem.d) || areDisjoint(output, addend), kInvalid,
         "D overlaps C without being the same matrix");
  inputs = joined(std::move(inputs), addend);

  if (uint64_t bytes = arguments.workspaceBytes; bytes != 0) {
    std::byte *workspace =
        binder.bind("the workspace", arguments.workspace, bytes, kWorkspaceAlignment, true);
    demand(areDisjoint({binder.uses.back().range}, joined(inputs, output)), kInvalid,
           "the workspace overlaps an operand");
    uint64_t scribbled = arguments.onlyCheck ? 0 : std::min(bytes, kScribbledBytes);
    std::memset(workspace, kPoison, scribbled);
    std::memset(workspace + bytes - scribbled, kPoison, scribbled);
  }

  if (arguments.onlyCheck)
    return;
  binder.enqueue(stream);
  plantFault(device, problem, operands);
  if (isPlanted(Planted::SecondOffer) && !algorithm.isRankedFirst)
    operands.alpha *= kPlantedScale;
  device.spendInjectedTime(concatenate("cublasLtMatmul offer ", algorithm.isRankedFirst ? 1 : 2,
                                       " rows ", problem.n(),
                                       problem.hasEpilogue() ? " epilogue" : ""));
  multiply(problem, operands);

  binder.count(2 * outputElements * problem.k(), distinctBytes(inputs) + outputBytes);
}

} // namespace tcc::sim::blas
