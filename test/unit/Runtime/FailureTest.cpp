#include "Cuda/CudaDevice.h"
#include "Harness.h"

#include <catch2/catch.hpp>

using namespace tcc;
using namespace tcc::test;

namespace {

/// From opening the device to closing it, with calls that are direct, captured, replayed and timed.
void useModel() {
  Harness h;
  h.prepare();
  void *x = h.put({1, 0, 0, 1, 1, 1}), *ids = h.put<int64_t>({3, 1}), *dy = h.put({1, 0, 2, 1});
  void *y = h.allocate(16), *picked = h.allocate(8), *dx = h.allocate(24), *saved = h.allocate(24);
  for (int call = 0; call < 3; ++call)
    succeed(h.call(0, {x, ids, y, picked}, 2, saved));
  succeed(tcc_model_set_profiling(h.model, 1));
  succeed(h.call(1, {dy, dx}, 2, saved));
  succeed(tcc_model_check(h.model, nullptr));
  succeed(tcc_model_save_checkpoint(h.model, (h.folder.write("checkpoint", "")).c_str()));
  // A failure that the runtime works around must not change a result.
  Floats forward = h.get(y, 4), backward = h.get(dx, 6);
  CHECK(forward == Floats{11, 24, 16, 35});
  CHECK(backward == Floats{1, 2, 3, 6, 9, 12});
  succeed(tcc_device_free(h.device, x));
}

uint64_t liveBytes() {
  uint64_t bytes = 0;
  tcc_sim_counter("live_bytes", &bytes);
  return bytes;
}

} // namespace

TEST_CASE("a failure of each call to the driver or a library in turn leaks nothing") {
  CUresult status = GENERATE(CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_UNKNOWN);
  Harness keepsTheContext; // Its end would hide every leak.
  uint64_t bytes = liveBytes(), objects = tcc_sim_live_objects(), refusals = 0, call = 1;
  for (bool wasReached = true; wasReached; ++call) {
    CAPTURE(call);
    tcc_sim_fail_call(call, status);
    try {
      useModel();
    } catch (const Error &error) {
      CHECK_THAT(error.what(), Catch::Contains("cannot") || Catch::Contains("no device is usable"));
      ++refusals;
    }
    wasReached = tcc_sim_fail_call(0, 0) == 0;
    REQUIRE(liveBytes() == bytes);
    REQUIRE(tcc_sim_live_objects() == objects);
    CUcontext current = nullptr;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    REQUIRE(cuCtxGetCurrent(&current) == CUDA_SUCCESS);
    REQUIRE(cuThreadExchangeStreamCaptureMode(&mode) == CUDA_SUCCESS);
    REQUIRE((current == nullptr && mode == CU_STREAM_CAPTURE_MODE_GLOBAL));
  }
  CHECK(refusals > call / 3);
}
