// A convolution through cuDNN's graph API.
#include "Cuda/CudaDevice.h"
#include "Cuda/DnnPlanner.h"
#include "Cuda/Libraries.h"
#include "Resources.h"
#include "Step.h"

namespace tcc::runtime {
namespace {

/// The library, its handle for the device, and the plans made with that.
struct ConvolutionSession {
  explicit ConvolutionSession(const Resources &resources)
      : device(CudaDevice::of(*resources.device)), dnn(device.loadLibrary<Cudnn>(loadCudnn)),
        handle(createHandle(), dnn.cudnnDestroy),
        planner(dnn, std::bind_front(&ConvolutionSession::nameDevice, this),
                resources.shortcuts.allow(Shortcut::ConvolutionTensorCores)) {}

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

  cudnnStatus_t execute(const DnnPlanner::Call &call, Address workspace) const {
    static_assert(sizeof(uint64_t) == sizeof(void *));
    DnnDescriptor pointers(dnn, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pointers.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, call.addresses[0], 3)
        .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, tensorIds[0], 3)
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
        .finalize();
    return dnn.cudnnBackendExecute(handle.get(), call.executionPlan.handle, pointers.handle);
  }

  const CudaDevice &device;
  Cudnn dnn;
  std::unique_ptr<cudnnContext, decltype(Cudnn::cudnnDestroy)> handle;
  DnnPlanner planner;
};

class ConvolutionStep : public Step {
public:
  explicit ConvolutionStep(const StepSite &site) : record(site.program.convolutions[site.index]) {}

  const char *name() const override { return "convolution"; }
  std::vector<abi::Buffer> buffers() const override {
    return {record.input, record.weight, record.output};
  }
  bool allowsTf32() const override { return record.allowTf32 != 0; }

  void load(Resources &resources) override { session = &resources.shared<ConvolutionSession>(); }

  void run(const Frame &frame) override {
    auto problem =
        ConvolutionProblem::of(record, frame.sizes, static_cast<int64_t>(frame.scratchBytes));
    ByRole<uint64_t> addresses = {frame.addressOf(record.input), frame.addressOf(record.weight),
                                  frame.addressOf(record.output)};
    if (problem.isEmpty()) {
      auto result = static_cast<size_t>(problem.yields);
      return session->device.fill(addresses[result], 0, problem.bytesOf(result), frame.stream);
    }
    const Cudnn &dnn = session->dnn;
    dnn.check(dnn.cudnnSetStream(session->handle.get(), frame.stream), "use the stream");
    session->planner.run(
        problem, addresses, session->device.isCapturing(frame.stream),
        [&](const DnnPlanner::Call &call) { return session->execute(call, frame.scratch); });
  }

private:
  abi::Convolution record;
  ConvolutionSession *session = nullptr;
};

} // namespace

template <> std::unique_ptr<Step> makeStep<abi::StepKind::Convolution>(const StepSite &site) {
  return std::make_unique<ConvolutionStep>(site);
}

} // namespace tcc::runtime
