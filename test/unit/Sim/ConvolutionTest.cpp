#include "Harness.h"

#include <cudnn_graph.h>

using namespace tcc::sim::test;

namespace {

using Numbers = std::vector<int64_t>;
using Floats = std::vector<float>;
using Descriptor = cudnnBackendDescriptor_t;

constexpr auto kBad = CUDNN_STATUS_BAD_PARAM;
constexpr auto kUnsupported = CUDNN_STATUS_NOT_SUPPORTED;

/// A 2 x 3 image under a 2 x 2 weight. A test changes one member, and `run` returns the status of
/// the first descriptor or call that is refused.
struct Call {
  Call() { ok(cudnnCreate(&handle)); }
  Call(const Call &) = delete;
  Call &operator=(const Call &) = delete;
  ~Call() {
    for (Descriptor descriptor : made)
      cudnnBackendDestroyDescriptor(descriptor);
    cudnnDestroy(handle);
  }

  Descriptor begin(cudnnBackendDescriptorType_t type) {
    ok(cudnnBackendCreateDescriptor(type, &made.emplace_back()));
    return made.back();
  }
  template <typename T>
  void set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
           const std::vector<T> &values) {
    ok(cudnnBackendSetAttribute(made.back(), name, type, std::ssize(values),
                                static_cast<const void *>(values.data())));
  }
  void refer(cudnnBackendAttributeName_t name, Descriptor other) {
    set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::vector{other});
  }
  Descriptor end() {
    if (cudnnStatus_t status = cudnnBackendFinalize(made.back()))
      throw cudnnStatus_t{status};
    return made.back();
  }

  Descriptor tensor(int64_t id, const Numbers &sizes, int64_t gap = 0) {
    begin(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    int64_t row = sizes[3] + gap;
    set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, std::vector{CUDNN_DATA_FLOAT});
    set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, sizes);
    set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64,
        Numbers{sizes[1] * sizes[2] * row, sizes[2] * row, row, 1});
    set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, Numbers{id});
    set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, Numbers{16});
    return end();
  }

  Descriptor graph() {
    std::array tensors = {tensor(0, xSizes, rowGap), tensor(1, wSizes), tensor(2, ySizes)};
    begin(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, std::vector{computeType});
    set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, std::vector{mode});
    set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, Numbers{2});
    set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, padding);
    set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, padding);
    set(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, Numbers{1, 1});
    set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, strides);
    Descriptor window = end();
    begin(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
    refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, tensors[0]);
    refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, tensors[1]);
    refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, tensors[2]);
    refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, window);
    set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, Floats{1});
    set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, Floats{0});
    Descriptor operation = end();
    begin(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    refer(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation);
    set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, std::vector{handle});
    return end();
  }

  /// Of the first engine that the heuristic names.
  Descriptor plan() {
    Descriptor operations = graph();
    begin(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    refer(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, operations);
    set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, std::vector{heuristic});
    Descriptor ranking = end();
    Descriptor engine = begin(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    ok(cudnnBackendGetAttribute(ranking, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, nullptr,
                                static_cast<void *>(&engine)));
    begin(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    refer(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engine);
    set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, std::vector{handle});
    return end();
  }

  cudnnStatus_t execute(Descriptor chosen) {
    begin(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids);
    set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, std::vector{x, w, y});
    set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, std::vector{workspace});
    return cudnnBackendExecute(handle, chosen, end());
  }

  cudnnStatus_t run() {
    try {
      return execute(plan());
    } catch (cudnnStatus_t status) {
      return status;
    }
  }

  cudnnHandle_t handle = nullptr;
  std::vector<Descriptor> made;
  Numbers xSizes{1, 1, 2, 3}, wSizes{1, 1, 2, 2}, ySizes{1, 1, 1, 2};
  Numbers padding{0, 0}, strides{1, 1}, ids{0, 1, 2};
  int64_t rowGap = 0;
  cudnnDataType_t computeType = CUDNN_DATA_FLOAT;
  cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  cudnnBackendHeurMode_t heuristic = CUDNN_HEUR_MODE_FALLBACK;
  CUdeviceptr x = upload(Floats{1, 2, 3, 4, 5, 6}), w = upload(Floats{1000, 100, 10, 1});
  CUdeviceptr y = allocate(8), workspace = allocate(4096);
};

} // namespace

TEST_CASE("cuDNN correlates or convolves, and is counted") {
  Session session;
  tcc_sim_measure(TCC_SIM_MEASURE_FOOTPRINT);
  Call call;
  ok(call.run());
  CHECK(download<float>(call.y, 2) == Floats{1245, 2356});
  CHECK(counter("library_calls") == 1);
  CHECK(counter("matmul_flops") == 16);
  CHECK(counter("library_bytes") == 48);
  call.mode = CUDNN_CONVOLUTION;
  ok(call.run());
  CHECK(download<float>(call.y, 2) == Floats{5421, 6532});
}

TEST_CASE("cuDNN refuses a planted fault") {
  Session session;
  auto refuses = [](auto plant, int status, const char *message) {
    Call call;
    plant(call);
    fails(call.run(), status, message);
  };
  refuses([](Call &c) { c.xSizes[0] = 0; }, kBad, "must be positive");
  refuses([](Call &c) { c.ySizes[3] = 3; }, kBad, "size 3 of the output is 3, but must be 2");
  refuses([](Call &c) { c.wSizes[1] = 2; }, kBad, "into groups");
  refuses([](Call &c) { c.wSizes[2] = 3; }, kBad, "larger than the padded input");
  refuses([](Call &c) { c.strides[0] = 0; }, kBad, "strides and dilations");
  refuses([](Call &c) { c.padding[0] = -1; }, kBad, "cannot be negative");
  refuses([](Call &c) { c.padding = {0}; }, kBad, "has a list of 1");
  refuses([](Call &c) { c.rowGap = 1; }, kUnsupported, "packed");
  refuses([](Call &c) { c.computeType = CUDNN_DATA_HALF; }, kUnsupported, "compute type");
  refuses([](Call &c) { c.heuristic = CUDNN_HEUR_MODE_A; }, CUDNN_STATUS_EXECUTION_FAILED,
          "nondeterministic");
  refuses([](Call &c) { c.ids[2] = 7; }, kBad, "lacks the tensor with id 2");
  refuses([](Call &c) { c.ids[2] = 0; }, CUDNN_STATUS_BAD_PARAM_DUPLICATED_ENTRIES, "twice");
  refuses([](Call &c) { c.x += 4; }, CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER, "the input at");
  refuses([](Call &c) { c.workspace = 0; }, CUDNN_STATUS_BAD_PARAM_NULL_POINTER, "the workspace");
  refuses([](Call &c) { c.y = c.x; }, kBad, "overlaps");
  // Last, because it spoils the context.
  refuses([](Call &c) { c.workspace = allocate(16); }, CUDNN_STATUS_EXECUTION_FAILED,
          "the workspace");
}

TEST_CASE("a descriptor of cuDNN is set, then finalized, then used") {
  Session session;
  Call call;
  int64_t id = 0;
  Descriptor open = call.begin(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  fails(cudnnBackendSetAttribute(open, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_FLOAT, 1, &id),
        CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE, "does not have type");
  fails(cudnnBackendFinalize(open), kBad, "is not set");
  fails(cudnnBackendSetAttribute(call.begin(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR),
                                 CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                 static_cast<void *>(&open)),
        CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED, "not finalized");
  fails(cudnnBackendSetAttribute(call.tensor(0, call.xSizes), CUDNN_ATTR_TENSOR_UNIQUE_ID,
                                 CUDNN_TYPE_INT64, 1, &id),
        CUDNN_STATUS_NOT_INITIALIZED, "finalized already");
}

TEST_CASE("a graph runs a convolution only while its plan lives") {
  Session session;
  CUstream stream = nullptr;
  ok(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  CUgraphExec executable = nullptr;
  {
    Call call;
    Descriptor plan = call.plan();
    ok(cudnnSetStream(call.handle, stream));
    ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    ok(call.execute(plan));
    CUgraph graph = nullptr;
    ok(cuStreamEndCapture(stream, &graph));
    cudnnBackendDestroyDescriptor(call.made.back()); // The graph has its own copy of the pointers.
    call.made.pop_back();
    CHECK(counter("library_calls") == 0);
    ok(cuGraphInstantiate(&executable, graph, 0));
    ok(cuCtxSynchronize());
    ok(cuGraphLaunch(executable, stream));
    ok(cuStreamSynchronize(stream));
    CHECK(download<float>(call.y, 2) == Floats{1245, 2356});
  }
  fails(cuGraphLaunch(executable, stream), CUDA_ERROR_LAUNCH_FAILED, "plan has been destroyed");
}
