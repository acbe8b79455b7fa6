#include "DnnDescriptors.h"

#include "Failure.h"
#include "Sizes.h"
#include "tcc/Support/TensorLayout.h"

#include <numeric>
#include <utility>

namespace tcc::runtime {
namespace {

/// Each of the three operations has its own names for the same attributes.
struct Operation {
  cudnnBackendDescriptorType_t type;
  cudnnBackendAttributeName_t alpha, beta, window;
  std::array<cudnnBackendAttributeName_t, 3> tensors;
};

/// By the role of the result.
constexpr std::array<Operation, 3> operations = {{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY}},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY}},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y}},
}};

cudnnDataType_t cudnnTypeOf(DType type) {
  switch (type) {
  case DType::F16:
    return CUDNN_DATA_HALF;
  case DType::BF16:
    return CUDNN_DATA_BFLOAT16;
  case DType::F32:
    return CUDNN_DATA_FLOAT;
  case DType::I32:
    return CUDNN_DATA_INT32;
  case DType::F64:
    return CUDNN_DATA_DOUBLE;
  default:
    failWith(TCC_INTERNAL_ERROR, "cuDNN cannot convolve tensors of ", nameOf(type));
  }
}

} // namespace

ConvolutionProblem ConvolutionProblem::of(const abi::Convolution &convolution, const Sizes &sizes,
                                          int64_t workspaceBytes) {
  // Most engines want two spatial dimensions, so a single one becomes the width of one row.
  int64_t spatial = convolution.strides.count;
  int64_t skipped = spatial == 1 ? 1 : 0;
  ConvolutionProblem problem{.yields = convolution.yields,
                             .type = static_cast<DType>(convolution.type),
                             .allowTf32 = convolution.allowTf32 != 0,
                             .channelsLast = convolution.channelsLast != 0,
                             .rank = 2 + skipped + spatial,
                             .strides = {1, 1, 1},
                             .dilations = {1, 1, 1},
                             .workspaceBytes = workspaceBytes};
  for (int64_t axis = 0; axis < spatial; ++axis) {
    problem.strides.at(skipped + axis) = convolution.strides[axis];
    problem.padding.at(skipped + axis) = convolution.padding[axis];
    problem.dilations.at(skipped + axis) = convolution.dilations[axis];
  }
  problem.alignments.fill(abi::tensorAlignment);
  ByRole<abi::Table<abi::Size>> shapes = {convolution.inputSizes, convolution.weightSizes,
                                          convolution.outputSizes};
  for (size_t role : {inputRole, weightRole, outputRole}) {
    problem.sizes[role].fill(1);
    for (int64_t axis = 0; axis < 2 + spatial; ++axis)
      problem.sizes[role].at(axis < 2 ? axis : skipped + axis) = sizes(shapes[role][axis]);
  }
  return problem;
}

ConvolutionProblem ConvolutionProblem::withBatch(int64_t images) const {
  ConvolutionProblem part = *this;
  part.sizes[inputRole][0] = part.sizes[outputRole][0] = images;
  return part;
}

int64_t ConvolutionProblem::bytesOf(size_t role) const {
  return std::accumulate(sizes[role].begin(), sizes[role].end(),
                         static_cast<int64_t>(byteWidth(type)), std::multiplies());
}

bool ConvolutionProblem::isEmpty() const {
  return !bytesOf(inputRole) || !bytesOf(weightRole) || !bytesOf(outputRole);
}

std::string ConvolutionProblem::describe() const {
  auto tensor = [&](size_t role) {
    return formatType(type, {sizes[role].begin(), sizes[role].begin() + rank});
  };
  auto window = [&](const std::array<int64_t, 3> &values) {
    return formatShape(std::span(values).first(rank - 2));
  };
  constexpr ByRole<const char *> actions = {"take the input's gradient of",
                                            "take the weight's gradient of", "compute"};
  return concatenate(actions.at(static_cast<size_t>(yields)), " the convolution of ",
                     tensor(inputRole), " with ", tensor(weightRole), " into ", tensor(outputRole),
                     " (stride ", window(strides), ", padding ", window(padding), ", dilation ",
                     window(dilations), channelsLast ? ", channels last)" : ")");
}

std::string Cudnn::statusText(cudnnStatus_t status) const {
  std::array<char, 512> condition{};
  if (cudnnGetLastErrorString)
    cudnnGetLastErrorString(condition.data(), condition.size());
  return concatenate(cudnnGetErrorString(status), condition[0] ? ": " : "", condition.data());
}

DnnDescriptor &DnnDescriptors::addTensor(const ConvolutionProblem &problem, size_t role) {
  const ConvolutionProblem::Dimensions &sizes = problem.sizes[role];
  ConvolutionProblem::Dimensions strides{};
  int64_t stride = 1;
  for (size_t axis : problem.channelsLast ? std::array<size_t, 5>{1, 4, 3, 2, 0}
                                          : std::array<size_t, 5>{4, 3, 2, 1, 0})
    strides[axis] = std::exchange(stride, stride * sizes[axis]);
  return addTensor(tensorIds[role], problem.type, std::span(sizes).first(problem.rank),
                   std::span(strides).first(problem.rank), problem.alignments[role])
      .finalize();
}

DnnDescriptor &DnnDescriptors::addTensor(int64_t id, DType type, std::span<const int64_t> sizes,
                                         std::span<const int64_t> strides, int64_t alignment) {
  return add(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, cudnnTypeOf(type))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, sizes[0], std::ssize(sizes))
      .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides[0], std::ssize(strides))
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, alignment);
}

/// The number of groups follows from the channels of the input and of the weight.
DnnDescriptor &DnnDescriptors::addWindow(const ConvolutionProblem &problem) {
  int64_t spatial = problem.rank - 2;
  return add(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
           cudnnTypeOf(computeType(problem.type)))
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, spatial)
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, problem.padding[0], spatial)
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, problem.padding[0], spatial)
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, problem.dilations[0], spatial)
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, problem.strides[0], spatial)
      .finalize();
}

DnnDescriptor &DnnDescriptors::addOperation(const ConvolutionProblem &problem) {
  const Operation &names = operations.at(static_cast<size_t>(problem.yields));
  ByRole<DnnDescriptor *> tensors = {&addTensor(problem, inputRole),
                                     &addTensor(problem, weightRole),
                                     &addTensor(problem, outputRole)};
  DnnDescriptor &window = addWindow(problem);
  DnnDescriptor &operation = add(names.type);
  for (size_t role : {inputRole, weightRole, outputRole})
    operation.set(names.tensors[role], *tensors[role]);
  operation.set(names.window, window);
  for (auto [name, factor] : {std::pair(names.alpha, true), {names.beta, problem.accumulates}}) {
    if (problem.type == DType::F64)
      operation.set(name, CUDNN_TYPE_DOUBLE, factor ? 1.0 : 0.0);
    else
      operation.set(name, CUDNN_TYPE_FLOAT, factor ? 1.0F : 0.0F);
  }
  return operation;
}

} // namespace tcc::runtime
