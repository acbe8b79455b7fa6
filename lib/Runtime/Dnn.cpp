#include "Dnn.h"

#include "Executor.h"
#include "Failure.h"
#include "Libraries.h"
#include "tcc/Support/TensorLayout.h"

#include <cudnn_graph.h>

#include <algorithm>
#include <bit>
#include <deque>
#include <numeric>
#include <span>
#include <utility>

namespace tcc::runtime {
namespace {

constexpr size_t inputRole = 0, weightRole = 1, outputRole = 2;

/// What cuDNN knows the three tensors by.
constexpr std::array<int64_t, 3> tensorIds = {'x', 'w', 'y'};

/// Bounds the cache when sizes keep changing. Plans that a graph has captured stay beyond it.
constexpr size_t mostPlans = 4096;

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
  case DType::F64:
    return CUDNN_DATA_DOUBLE;
  default:
    failWith(TCC_INTERNAL_ERROR, "cuDNN cannot convolve tensors of ", nameOf(type));
  }
}

bool meansUnsupported(cudnnStatus_t status) {
  return CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED;
}

} // namespace

struct Dnn::Library {
  void check(cudnnStatus_t status, std::string_view action) const {
    if (status != CUDNN_STATUS_SUCCESS)
      failWith(status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ? TCC_OUT_OF_MEMORY
                                                                              : TCC_DEVICE_ERROR,
               "cuDNN cannot ", action, ": ", cudnnGetErrorString(status), driver.faultDetail());
  }

  cudnnHandle_t createHandle() const {
    cudnnHandle_t created = nullptr;
    check(cudnnCreate(&created), "start");
    return created;
  }

  const Driver &driver;
  SharedLibrary library;
  TCC_IMPORT(cudnnGetErrorString);
  TCC_IMPORT(cudnnCreate);
  TCC_IMPORT(cudnnDestroy);
  TCC_IMPORT(cudnnSetStream);
  TCC_IMPORT(cudnnBackendCreateDescriptor);
  TCC_IMPORT(cudnnBackendDestroyDescriptor);
  TCC_IMPORT(cudnnBackendSetAttribute);
  TCC_IMPORT(cudnnBackendGetAttribute);
  TCC_IMPORT(cudnnBackendFinalize);
  TCC_IMPORT(cudnnBackendExecute);
  std::unique_ptr<cudnnContext, decltype(cudnnDestroy)> handle{createHandle(), cudnnDestroy};
};

class Dnn::Descriptor {
public:
  Descriptor(const Library &dnn, cudnnBackendDescriptorType_t type) : dnn(dnn) {
    dnn.check(dnn.cudnnBackendCreateDescriptor(type, &handle), "create a descriptor");
  }
  Descriptor(const Descriptor &) = delete;
  Descriptor &operator=(const Descriptor &) = delete;
  ~Descriptor() { dnn.cudnnBackendDestroyDescriptor(handle); }

  template <typename T>
  Descriptor &set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                  const T &first, int64_t count = 1) {
    dnn.check(
        dnn.cudnnBackendSetAttribute(handle, name, type, count, static_cast<const void *>(&first)),
        "set an attribute");
    return *this;
  }
  Descriptor &set(cudnnBackendAttributeName_t name, const Descriptor &value) {
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, value.handle);
  }

  /// Reads at most `count` elements, and returns how many there are.
  template <typename T>
  int64_t get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T *first,
              int64_t count = 1) const {
    int64_t found = 0;
    dnn.check(
        dnn.cudnnBackendGetAttribute(handle, name, type, count, &found, static_cast<void *>(first)),
        "read an attribute");
    return found;
  }

  /// False if cuDNN does not support what is described.
  bool tryToFinalize() {
    cudnnStatus_t status = dnn.cudnnBackendFinalize(handle);
    if (!meansUnsupported(status))
      dnn.check(status, "describe a convolution");
    return status == CUDNN_STATUS_SUCCESS;
  }
  Descriptor &finalize() {
    dnn.check(dnn.cudnnBackendFinalize(handle), "describe a convolution");
    return *this;
  }

  cudnnBackendDescriptor_t handle = nullptr;

private:
  const Library &dnn;
};

/// The first engine in cuDNN's own ranking that keeps tcc's promises and fits in the workspace.
/// Nothing is timed, so the choice repeats.
class Dnn::Plan {
public:
  Plan(const Library &dnn, const Problem &problem) : dnn(dnn), problem(problem) {
    Descriptor &operation = describeOperation();
    if (!operation.tryToFinalize())
      return;
    Descriptor &graph =
        add(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
            .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation)
            .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, dnn.handle.get());
    if (!graph.tryToFinalize())
      return;
    for (cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK})
      if (!chosen)
        chooseEngine(graph, mode);
  }
  Plan(const Plan &) = delete;
  Plan &operator=(const Plan &) = delete;
  /// A descriptor goes before those that it refers to.
  ~Plan() {
    while (!descriptors.empty())
      descriptors.pop_back();
  }

  bool hasEngine() const { return chosen != nullptr; }

  /// A plan may own the kernels that it launches, so it must outlive any graph that holds them.
  bool isCaptured = false;

  void execute(const ByRole<CUdeviceptr> &addresses, CUdeviceptr workspace) const {
    static_assert(sizeof(CUdeviceptr) == sizeof(void *));
    Descriptor pointers(dnn, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pointers.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses[0], 3)
        .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, tensorIds[0], 3)
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
        .finalize();
    dnn.check(dnn.cudnnBackendExecute(dnn.handle.get(), chosen->handle, pointers.handle),
              "run a convolution");
  }

private:
  Descriptor &add(cudnnBackendDescriptorType_t type) { return descriptors.emplace_back(dnn, type); }

  Descriptor &describeTensor(size_t role) {
    const Dimensions &sizes = problem.sizes[role];
    Dimensions strides{};
    int64_t stride = 1;
    for (size_t axis : problem.channelsLast ? std::array<size_t, 5>{1, 4, 3, 2, 0}
                                            : std::array<size_t, 5>{4, 3, 2, 1, 0})
      strides[axis] = std::exchange(stride, stride * sizes[axis]);
    return add(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, cudnnTypeOf(problem.type))
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, sizes[0], problem.rank)
        .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides[0], problem.rank)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, tensorIds[role])
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, problem.alignments[role])
        .finalize();
  }

  /// The number of groups follows from the channels of the input and of the weight.
  Descriptor &describeWindow() {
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

  Descriptor &describeOperation() {
    const Operation &names = operations.at(static_cast<size_t>(problem.yields));
    ByRole<Descriptor *> tensors = {&describeTensor(inputRole), &describeTensor(weightRole),
                                    &describeTensor(outputRole)};
    Descriptor &window = describeWindow();
    Descriptor &operation = add(names.type);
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

  bool isForbidden(cudnnBackendNumericalNote_t note) const {
    // For f32, tensor cores mean TF32.
    if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE)
      return problem.type == DType::F32 && !problem.allowTf32;
    return note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
           note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION;
  }

  bool keepsPromises(const Descriptor &configuration) const {
    Descriptor engine(dnn, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    configuration.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, &engine.handle);
    std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
    int64_t count = engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                               notes.data(), std::ssize(notes));
    return std::ranges::none_of(std::span(notes).first(std::min<size_t>(count, notes.size())),
                                [&](auto note) { return isForbidden(note); });
  }

  void chooseEngine(const Descriptor &graph, cudnnBackendHeurMode_t mode) {
    Descriptor &ranking = add(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                              .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                              .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
    if (!ranking.tryToFinalize())
      return;
    int64_t count =
        ranking.get<void>(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, nullptr, 0);
    if (count == 0)
      return;
    size_t first = descriptors.size();
    std::vector<cudnnBackendDescriptor_t> handles(count);
    std::ranges::generate(handles, [&] { return add(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).handle; });
    count = std::min(count, ranking.get(CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                        CUDNN_TYPE_BACKEND_DESCRIPTOR, handles.data(), count));
    for (int64_t index = 0; index < count && !chosen; ++index)
      if (keepsPromises(descriptors[first + index]))
        tryEngine(descriptors[first + index]);
  }

  /// A ranked engine may still fail to build, for any reason; the next may not.
  void tryEngine(const Descriptor &configuration) {
    Descriptor &plan =
        add(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
            .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)
            .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, dnn.handle.get());
    if (dnn.cudnnBackendFinalize(plan.handle) == CUDNN_STATUS_SUCCESS) {
      int64_t bytes = 0;
      plan.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, &bytes);
      if (bytes <= problem.workspaceBytes)
        chosen = &plan;
    }
    if (!chosen)
      descriptors.pop_back();
  }

  const Library &dnn;
  Problem problem;
  std::deque<Descriptor> descriptors;
  const Descriptor *chosen = nullptr;
};

int64_t Dnn::Problem::bytesOf(size_t role) const {
  return std::accumulate(sizes[role].begin(), sizes[role].end(),
                         static_cast<int64_t>(byteWidth(type)), std::multiplies());
}

Dnn::Dnn(const Device &device) : device(device) {
  library = failingWith(TCC_NO_DEVICE, [&] {
    return std::make_unique<Library>(device.driver(), loadCudnn(device.backend()));
  });
}

Dnn::~Dnn() {
  device.cleanUp([&] {
    plans.clear();
    library.reset();
  });
}

void Dnn::convolve(const abi::Convolution &convolution, const abi::Program &program,
                   const Frame &frame) {
  // Most engines want two spatial dimensions, so a single one becomes the width of one row.
  int64_t spatial = convolution.strides.count;
  int64_t skipped = spatial == 1 ? 1 : 0;
  Problem problem{.yields = convolution.yields,
                  .type = static_cast<DType>(convolution.type),
                  .allowTf32 = convolution.allowTf32 != 0,
                  .channelsLast = convolution.channelsLast != 0,
                  .rank = 2 + skipped + spatial,
                  .strides = {1, 1, 1},
                  .dilations = {1, 1, 1},
                  .workspaceBytes = frame.sizes(program.libraryWorkspaceBytes)};
  for (int64_t axis = 0; axis < spatial; ++axis) {
    problem.strides.at(skipped + axis) = convolution.strides[axis];
    problem.padding.at(skipped + axis) = convolution.padding[axis];
    problem.dilations.at(skipped + axis) = convolution.dilations[axis];
  }
  ByRole<abi::Table<abi::Size>> sizes = {convolution.inputSizes, convolution.weightSizes,
                                         convolution.outputSizes};
  bool isEmpty = false;
  for (size_t role : {inputRole, weightRole, outputRole}) {
    problem.sizes[role].fill(1);
    for (int64_t axis = 0; axis < 2 + spatial; ++axis)
      problem.sizes[role].at(axis < 2 ? axis : skipped + axis) = frame.sizes(sizes[role][axis]);
    isEmpty |= problem.bytesOf(role) == 0;
  }
  ByRole<CUdeviceptr> addresses = {frame.addressOf(convolution.input),
                                   frame.addressOf(convolution.weight),
                                   frame.addressOf(convolution.output)};
  if (isEmpty) {
    auto result = static_cast<size_t>(problem.yields);
    const Driver &cuda = device.driver();
    if (int64_t bytes = problem.bytesOf(result))
      cuda.check(cuda.cuMemsetD8Async(addresses[result], 0, bytes, frame.stream),
                 "clear the result of an empty convolution");
    return;
  }
  library->check(library->cudnnSetStream(library->handle.get(), frame.stream), "use the stream");
  run(problem, addresses, frame.workspace + frame.sizes(program.libraryWorkspaceOffset),
      device.isCapturing(frame.stream));
}

void Dnn::run(Problem problem, ByRole<CUdeviceptr> addresses, CUdeviceptr workspace,
              bool isCapturing) {
  // Claiming more would let the engine depend on where the caller's memory happens to lie.
  std::ranges::transform(addresses, problem.alignments.begin(), [](CUdeviceptr address) {
    return int64_t{1} << std::countr_zero(address | abi::tensorAlignment);
  });
  if (Plan &plan = planFor(problem); plan.hasEngine()) {
    plan.isCaptured |= isCapturing;
    return plan.execute(addresses, workspace);
  }

  // Half of the batch needs less workspace, and may be within an engine's 32-bit indices.
  int64_t batch = problem.sizes[inputRole][0];
  auto shape = [&](size_t role) {
    return formatShape(
        std::vector(problem.sizes[role].begin(), problem.sizes[role].begin() + problem.rank));
  };
  if (batch == 1)
    failWith(TCC_DEVICE_ERROR, "cuDNN has no deterministic engine for a convolution of ",
             nameOf(problem.type), shape(inputRole), " with ", shape(weightRole), " that fits in ",
             problem.workspaceBytes, " bytes of workspace; try a newer cuDNN or smaller images");
  for (int64_t part : {batch / 2, batch - batch / 2}) {
    problem.sizes[inputRole][0] = problem.sizes[outputRole][0] = part;
    run(problem, addresses, workspace, isCapturing);
    for (size_t role : {inputRole, outputRole})
      addresses[role] += problem.bytesOf(role);
    problem.accumulates = problem.yields == abi::ConvolutionRole::Weight;
  }
}

Dnn::Plan &Dnn::planFor(const Problem &problem) {
  if (auto found = plans.find(problem); found != plans.end())
    return *found->second;
  if (plans.size() >= mostPlans)
    std::erase_if(plans, [](const auto &entry) { return !entry.second->isCaptured; });
  return *plans.emplace(problem, std::make_unique<Plan>(*library, problem)).first->second;
}

} // namespace tcc::runtime
