// A libcuda.so.1 with no device. cuDNN compiles a fused routine while it plans it, and then loads
// the code, which here always succeeds.

// NOLINTBEGIN(readability-identifier-naming): the names are the driver's.
extern "C" {

int cuInit() { return 100; } // CUDA_ERROR_NO_DEVICE

int cuLibraryLoadData(void **handle) {
  *handle = static_cast<void *>(handle);
  return 0;
}

int cuLibraryGetKernel(void **handle) { return cuLibraryLoadData(handle); }

// cuDNN offers no engine unless it finds these too.
int cuCtxGetCurrent() { return 0; }
int cuCtxGetLimit() { return 0; }
int cuCtxPopCurrent() { return 0; }
int cuCtxPushCurrent() { return 0; }
int cuDeviceGet() { return 0; }
int cuDeviceGetCount() { return 0; }
int cuDriverGetVersion() { return 0; }
int cuGetErrorName() { return 0; }
int cuGetErrorString() { return 0; }
int cuKernelGetAttribute() { return 0; }
int cuKernelGetFunction() { return 0; }
int cuKernelSetAttribute() { return 0; }
int cuLaunchCooperativeKernel() { return 0; }
int cuLaunchKernel() { return 0; }
int cuLaunchKernelEx() { return 0; }
int cuLibraryLoadFromFile() { return 0; }
int cuLibraryUnload() { return 0; }
int cuLinkAddData() { return 0; }
int cuLinkComplete() { return 0; }
int cuLinkCreate() { return 0; }
int cuLinkDestroy() { return 0; }
int cuOccupancyMaxPotentialClusterSize() { return 0; }
int cuStreamGetCtx() { return 0; }
}
// NOLINTEND(readability-identifier-naming)
