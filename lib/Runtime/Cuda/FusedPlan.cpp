#include "FusedPlan.h"

#include "Failure.h"

#include <algorithm>

namespace tcc::runtime {
namespace {

using Name = cudnnBackendAttributeName_t;
using enum abi::FusedRoutine;

struct AttentionNames {
  cudnnBackendDescriptorType_t type;
  std::vector<Name> tensors;
  Name scale, subgraph, subgraphInput, subgraphOutput;
};

#define TCC_ATTENTION(PASS, ...)                                                                   \
  AttentionNames {                                                                                 \
    CUDNN_BACKEND_OPERATION_SDPA_##PASS##_DESCRIPTOR,                                              \
        {CUDNN_ATTR_OPERATION_SDPA_##PASS##_QDESC,     CUDNN_ATTR_OPERATION_SDPA_##PASS##_KDESC,   \
         CUDNN_ATTR_OPERATION_SDPA_##PASS##_VDESC,     CUDNN_ATTR_OPERATION_SDPA_##PASS##_ODESC,   \
         CUDNN_ATTR_OPERATION_SDPA_##PASS##_STATSDESC, __VA_ARGS__},                               \
        CUDNN_ATTR_OPERATION_SDPA_##PASS##_SCALEDESC, CUDNN_ATTR_OPERATION_SDPA_##PASS##_SUBGRAPH, \
        CUDNN_ATTR_OPERATION_SDPA_##PASS##_SUBGRAPH_INPUT_UID,                                     \
        CUDNN_ATTR_OPERATION_SDPA_##PASS##_SUBGRAPH_OUTPUT_UID                                     \
  }

AttentionNames namesOf(abi::FusedRoutine routine) {
  if (routine == Attention)
    return TCC_ATTENTION(FWD, );
  return TCC_ATTENTION(BWD, CUDNN_ATTR_OPERATION_SDPA_BWD_DODDESC,
                       CUDNN_ATTR_OPERATION_SDPA_BWD_DQDESC, CUDNN_ATTR_OPERATION_SDPA_BWD_DKDESC,
                       CUDNN_ATTR_OPERATION_SDPA_BWD_DVDESC);
}
#undef TCC_ATTENTION

class Describer {
public:
  Describer(DnnDescriptors &descriptors, const FusedProblem &problem, const NameDevice &nameDevice)
      : descriptors(descriptors), problem(problem), nameDevice(nameDevice) {}

  DnnDescriptor &attention() {
    constexpr size_t statistics = 4;
    AttentionNames names = namesOf(problem.routine);
    Settings settings = {{names.scale, &hostScalar(scaleId)}};
    for (size_t number = 0; number < names.tensors.size(); ++number)
      if (problem.sizes[number][0] > 0)
        settings.emplace_back(names.tensors[number],
                              &tensor(number, number == statistics ? DType::F32 : problem.type, 4));
    if (problem.isCausal)
      settings.emplace_back(names.subgraph, &causalMask());
    DnnDescriptor &operation = add(names.type, settings);
    if (problem.isCausal)
      operation.set(names.subgraphInput, CUDNN_TYPE_INT64, scoresId)
          .set(names.subgraphOutput, CUDNN_TYPE_INT64, maskedScoresId);
    return operation;
  }

  DnnDescriptor &groupedMatmul() {
    return add(CUDNN_BACKEND_OPERATION_MOE_GROUPED_MATMUL_DESCRIPTOR,
               {{CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_TOKEN_DESC, &tensor(0, problem.type, 3)},
                {CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_WEIGHT_DESC, &tensor(1, problem.type, 3)},
                {CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_FIRST_TOKEN_OFFSET_DESC,
                 &tensor(2, DType::I32, 3)},
                {CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_OUTPUT_DESC, &tensor(3, problem.type, 3)}})
        .set(CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_MODE, CUDNN_TYPE_MOE_GROUPED_MATMUL_MODE,
             CUDNN_MOE_GROUPED_MATMUL_MODE_NONE)
        .set(CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_MATH_PREC, CUDNN_TYPE_DATA_TYPE,
             CUDNN_DATA_FLOAT);
  }

private:
  using Settings = std::vector<std::pair<Name, const DnnDescriptor *>>;
  static constexpr int64_t scoresId = hiddenScoreId + 1, maskedScoresId = scoresId + 1;

  DnnDescriptor &add(cudnnBackendDescriptorType_t type, const Settings &settings) {
    DnnDescriptor &descriptor = descriptors.add(type);
    for (auto [name, value] : settings)
      descriptor.set(name, *value);
    return descriptor;
  }

  DnnDescriptor &tensor(size_t number, DType type, size_t rank) {
    return descriptors
        .addTensor(static_cast<int64_t>(number), type, std::span(problem.sizes[number]).first(rank),
                   std::span(problem.strides[number]).first(rank), abi::tensorAlignment)
        .finalize();
  }

  DnnDescriptor &hostScalar(int64_t id) {
    constexpr FusedProblem::Dimensions ones = {1, 1, 1, 1};
    return descriptors.addTensor(id, DType::F32, ones, ones, abi::tensorAlignment)
        .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, true)
        .finalize();
  }

  DnnDescriptor &scores(int64_t id) {
    FusedProblem::Dimensions sizes = problem.sizes[0];
    sizes[3] = problem.sizes[1][2];
    std::array<int64_t, 4> strides = {sizes[1] * sizes[2] * sizes[3], sizes[2] * sizes[3], sizes[3],
                                      1};
    return descriptors.addTensor(id, DType::F32, sizes, strides, abi::tensorAlignment)
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, true)
        .finalize();
  }

  /// It keeps a score whose row is at least its column.
  DnnDescriptor &causalMask() {
    DnnDescriptor &mask =
        add(CUDNN_BACKEND_OPERATION_DIAGONAL_BAND_MASK_DESCRIPTOR,
            {{CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_XDESC, &scores(scoresId)},
             {CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_BDESC, &hostScalar(hiddenScoreId)},
             {CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_YDESC, &scores(maskedScoresId)}})
            .set(CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_COMPARISON_MODE, CUDNN_TYPE_POINTWISE_MODE,
                 CUDNN_POINTWISE_CMP_GE)
            .finalize();
    DnnDescriptor &graph =
        add(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, {{CUDNN_ATTR_OPERATIONGRAPH_OPS, &mask}});
    nameDevice(graph);
    return graph.finalize();
  }

  DnnDescriptors &descriptors;
  const FusedProblem &problem;
  const NameDevice &nameDevice;
};

} // namespace

FusedProblem FusedProblem::of(const abi::Fused &record, int64_t offer) {
  FusedProblem problem{record.routine,
                       static_cast<DType>(record.tensors[0].type),
                       record.isCausal != 0,
                       record.allowsAtomics != 0,
                       {},
                       {},
                       record.scratchBytes,
                       offer};
  for (int64_t number = 0; number < record.tensors.count; ++number) {
    abi::FusedTensor tensor = record.tensors[number];
    // cuDNN looks at the stride of a size of 1 too, and wants what a dense tensor would have.
    int64_t span = 1;
    for (int64_t axis = tensor.sizes.count - 1; axis >= 0; --axis) {
      int64_t size = problem.sizes.at(number).at(axis) = tensor.sizes[axis];
      int64_t stride = problem.strides[number][axis] = size == 1 ? span : tensor.strides[axis];
      span = std::max(span, size * stride);
    }
  }
  return problem;
}

std::unique_ptr<DnnEngines> planFused(const Cudnn &dnn, const NameDevice &nameDevice, int arch,
                                      const FusedProblem &problem) {
  auto refuseUnless = [](bool holds, const std::string &reason) {
    if (!holds)
      failWith(TCC_DEVICE_ERROR, reason);
  };
  size_t least = problem.routine == AttentionBackward ? 92900 : 92100;
  refuseUnless(dnn.cudnnGetVersion() >= least, concatenate("it needs cuDNN 9.", least / 100 % 100));
  for (size_t number = 0; number < FusedProblem::mostTensors; ++number)
    refuseUnless(std::ranges::count(problem.strides[number], 0) ==
                     std::ranges::count(problem.sizes[number], 0),
                 "a tensor is broadcast");

  DnnEngines::Rules rules{/*allowsTensorCores=*/true, /*prefersTensorCores=*/true,
                          problem.workspaceBytes, problem.offer};
  // Backward adds the queries' gradient atomically, and no note says so. Only Hopper's engine can
  // be told to add in order.
  if (problem.routine == AttentionBackward && !problem.allowsAtomics) {
    refuseUnless(arch == 90, "it would add atomically on this GPU");
    rules.stages = 4;
  }
  auto engines = std::make_unique<DnnEngines>(
      dnn, nameDevice, rules, [&](DnnDescriptors &descriptors) -> DnnDescriptor & {
        Describer describer(descriptors, problem, nameDevice);
        return problem.routine == GroupedMatmul ? describer.groupedMatmul() : describer.attention();
      });
  refuseUnless(engines->executionPlan() != nullptr, engines->refusal);
  return engines;
}

} // namespace tcc::runtime
