#include "DnnSession.h"

#include "Libraries.h"
#include "Tuning.h"

namespace tcc::runtime {

DnnSession::DnnSession(Resources &resources)
    : device(CudaDevice::of(*resources.device)), dnn(device.loadLibrary<Cudnn>(loadCudnn)),
      isTuned(resources.shared<Tuning>().holdsFor(Cudnn::title, dnn.cudnnGetVersion())),
      handle(nullptr, dnn.cudnnDestroy) {
  cudnnHandle_t created = nullptr;
  dnn.check(dnn.cudnnCreate(&created), "start");
  handle.reset(created);
}

void DnnSession::nameDevice(DnnDescriptor &descriptor) const {
  if (descriptor.type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
    descriptor.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle.get());
  else if (descriptor.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
    descriptor.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle.get());
}

cudnnStatus_t DnnSession::execute(const DnnDescriptor &plan, std::span<const int64_t> ids,
                                  std::span<const uint64_t> addresses, const Frame &frame) const {
  static_assert(sizeof(uint64_t) == sizeof(void *));
  dnn.check(dnn.cudnnSetStream(handle.get(), frame.stream), "use the stream");
  DnnDescriptor pointers(dnn, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pointers
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses.front(),
           std::ssize(addresses))
      .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids.front(), std::ssize(ids))
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, frame.scratch)
      .finalize();
  return dnn.cudnnBackendExecute(handle.get(), plan.handle, pointers.handle);
}

} // namespace tcc::runtime
