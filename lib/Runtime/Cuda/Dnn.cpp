#include "Dnn.h"

#include "DnnPlanner.h"
#include "Executor.h"
#include "Failure.h"
#include "Libraries.h"

namespace tcc::runtime {

/// The library, its handle for the device, and the plans made with that.
struct Dnn::Session {
  Session(const Device &device, Shortcuts shortcuts)
      : dnn(failingWith(TCC_NO_DEVICE,
                        [&] {
                          return Cudnn{loadCudnn(device.backend()),
                                       [&device] { return device.driver().faultDetail(); }};
                        })),
        handle(createHandle(), dnn.cudnnDestroy),
        planner(dnn, std::bind_front(&Session::nameDevice, this),
                shortcuts.allow(Shortcut::ConvolutionTensorCores)) {}

  cudnnHandle_t createHandle() const {
    cudnnHandle_t created = nullptr;
    dnn.check(dnn.cudnnCreate(&created), "start");
    return created;
  }

  void nameDevice(DnnDescriptor &descriptor) const {
    if (descriptor.type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      descriptor.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle.get());
    else if (descriptor.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
      descriptor.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle.get());
  }

  cudnnStatus_t execute(const DnnPlanner::Call &call, CUdeviceptr workspace) const {
    static_assert(sizeof(uint64_t) == sizeof(void *));
    DnnDescriptor pointers(dnn, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pointers.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, call.addresses[0], 3)
        .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, tensorIds[0], 3)
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
        .finalize();
    return dnn.cudnnBackendExecute(handle.get(), call.executionPlan.handle, pointers.handle);
  }

  Cudnn dnn;
  std::unique_ptr<cudnnContext, decltype(Cudnn::cudnnDestroy)> handle;
  DnnPlanner planner;
};

Dnn::Dnn(const Device &device, Shortcuts shortcuts)
    : device(device), session(std::make_unique<Session>(device, shortcuts)) {}

Dnn::~Dnn() {
  device.cleanUp([&] { session.reset(); });
}

void Dnn::convolve(const abi::Convolution &convolution, const abi::Program &program,
                   const Frame &frame) {
  auto problem = ConvolutionProblem::of(convolution, program, frame.sizes);
  ByRole<uint64_t> addresses = {frame.addressOf(convolution.input),
                                frame.addressOf(convolution.weight),
                                frame.addressOf(convolution.output)};
  if (problem.isEmpty()) {
    auto result = static_cast<size_t>(problem.yields);
    const Driver &cuda = device.driver();
    if (int64_t bytes = problem.bytesOf(result))
      cuda.check(cuda.cuMemsetD8Async(addresses[result], 0, bytes, frame.stream),
                 "clear the result of an empty convolution");
    return;
  }
  const Cudnn &dnn = session->dnn;
  dnn.check(dnn.cudnnSetStream(session->handle.get(), frame.stream), "use the stream");
  CUdeviceptr workspace = frame.workspace + frame.sizes(program.libraryWorkspaceOffset);
  session->planner.run(problem, addresses, device.isCapturing(frame.stream),
                       [this, workspace](const DnnPlanner::Call &call) {
                         return session->execute(call, workspace);
                       });
}

} // namespace tcc::runtime
