// The entry points of cuDNN's graph API.

#include "Dnn/Descriptor.h"
#include "Library.h"

using namespace tcc::sim;
using namespace tcc::sim::dnn;

Device &cudnnContext::deviceOf(const cudnnContext *handle) {
  demand(handle != nullptr, CUDNN_STATUS_BAD_PARAM_NULL_POINTER, "the handle is null");
  Device &current = currentDevice();
  demand(current.ordinal == handle->device, kBad, "the handle is of device ", handle->device,
         ", but device ", current.ordinal, " is current");
  return current;
}

constexpr Library<cudnnStatus_t> kLibrary{"cuDNN", kBad, CUDNN_STATUS_EXECUTION_FAILED,
                                          CUDNN_STATUS_NOT_INITIALIZED,
                                          CUDNN_STATUS_EXECUTION_FAILED};

/// The first release whose fused attention has a backward that is one operation.
size_t cudnnGetVersion() { return 92900; }

const char *cudnnGetErrorString(cudnnStatus_t status) {
  switch (CUDNN_STATUS_CATEGORY(status)) {
  case CUDNN_STATUS_SUCCESS:
    return "CUDNN_STATUS_SUCCESS";
  case CUDNN_STATUS_BAD_PARAM:
    return "CUDNN_STATUS_BAD_PARAM";
  case CUDNN_STATUS_NOT_SUPPORTED:
    return "CUDNN_STATUS_NOT_SUPPORTED";
  case CUDNN_STATUS_EXECUTION_FAILED:
    return "CUDNN_STATUS_EXECUTION_FAILED";
  default:
    return "CUDNN_STATUS_NOT_INITIALIZED";
  }
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
  return kLibrary.call([&] {
    cudnnHandle_t &result = required(handle);
    withDevice(currentDevice(), [&](Device &device) {
      device.checkSafeDuringCapture("cudnnCreate");
      result = new cudnnContext{device.ordinal};
    });
  });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return kLibrary.call([&] {
    withDevice(cudnnContext::deviceOf(handle), [&](Device &device) { device.findStream(stream); });
    handle->stream = stream;
  });
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t *descriptor) {
  return kLibrary.call([&] {
    cudnnBackendDescriptor_t &result = required(descriptor);
    result = new Descriptor(type);
  });
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  delete static_cast<Descriptor *>(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void *elements) {
  return kLibrary.call([&] { Descriptor::at(descriptor).set(name, type, count, elements); });
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  return kLibrary.call([&] { Descriptor::at(descriptor).finalize(); });
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t capacity,
                                       int64_t *count, void *elements) {
  return kLibrary.call([&] {
    int64_t found = Descriptor::at(descriptor).get(name, type, capacity, elements);
    if (count)
      *count = found;
  });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t pack) {
  return kLibrary.call([&] {
    withDevice(cudnnContext::deviceOf(handle), [&](Device &device) {
      submit(device, handle->stream,
             Descriptor::at(plan).as<Engine>(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR),
             Descriptor::at(pack).as<Pointers>(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR),
             Descriptor::at(plan).lifetime());
    });
  });
}
