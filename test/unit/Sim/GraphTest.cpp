#include "Harness.h"

#include <bit>
#include <cublasLt.h>
#include <future>

using namespace tcc::sim::test;

namespace {

constexpr auto kUnsupported = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
constexpr auto kInvalidated = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
using Words = std::vector<uint32_t>;

CUstream newStream(unsigned flags = CU_STREAM_NON_BLOCKING) {
  CUstream stream = nullptr;
  ok(cuStreamCreate(&stream, flags));
  return stream;
}

CUevent recordedOn(CUstream stream, unsigned flags = CU_EVENT_DEFAULT) {
  CUevent event = nullptr;
  ok(cuEventCreate(&event, flags));
  ok(cuEventRecord(event, stream));
  return event;
}

template <typename Body> CUresult onAnotherThread(Body body) {
  CUcontext context = nullptr;
  ok(cuCtxGetCurrent(&context));
  auto inContext = [&] {
    cuCtxSetCurrent(context);
    return body();
  };
  return std::async(std::launch::async, inContext).get();
}

CUresult allocateAWord() {
  CUdeviceptr address = 0;
  return cuMemAlloc(&address, 4);
}

struct Capturing {
  void begin(CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL) const {
    ok(cuStreamBeginCapture(stream, mode));
  }
  CUresult end() { return cuStreamEndCapture(stream, &graph); }
  CUgraphExec instantiate() {
    ok(end());
    CUgraphExec executable = nullptr;
    ok(cuGraphInstantiate(&executable, graph, 0));
    ok(cuGraphDestroy(graph));
    return executable;
  }
  /// Another stream, which has joined the capture.
  CUstream fork() const {
    CUstream side = newStream();
    ok(cuStreamWaitEvent(side, recordedOn(stream), 0));
    return side;
  }
  CUresult addOne(CUdeviceptr from, CUdeviceptr to, CUstream on) const {
    return launch(increment, {.stream = on}, from, to);
  }
  Words contents() const {
    ok(cuCtxSynchronize());
    return download<uint32_t>(words, 4);
  }

  Session session;
  CUfunction increment =
      buildKernel({"ld.global.b32 %r0, [%at]; add.u32 %r0, %r0, 1; st.global.b32 [%bt], %r0;"});
  CUdeviceptr words = upload(Words(4));
  Words initial = contents();
  CUstream stream = newStream();
  CUgraph graph = nullptr;
};

} // namespace

TEST_CASE_METHOD(Capturing, "captured work runs at each launch, with the arguments that it had") {
  begin();
  CUdeviceptr target = words;
  std::array<void *, 2> arguments{&target, &target};
  ok(cuLaunchKernel(increment, 1, 1, 1, 1, 1, 1, 0, stream, arguments.data(), nullptr));
  target += 12;
  ok(cuMemcpyDtoDAsync(words + 4, words, 4, stream));
  ok(cuMemsetD32Async(words + 8, 7, 1, stream));
  CUgraphExec executable = instantiate();
  CHECK(contents() == initial);
  CHECK(counter("launches") == 0);

  ok(cuGraphLaunch(executable, stream));
  ok(cuGraphLaunch(executable, nullptr)); // It waits for the first launch, so the two do not race.
  ok(cuGraphExecDestroy(executable));
  CHECK(contents() == Words{2, 2, 7, 0});
  CHECK(counter("launches") == 2);
  CHECK(counter("graph_launches") == 2);
  CHECK(counter("graph_nodes") == 6);
  CHECK(counter("graphs_instantiated") == 1);
  CHECK(counter("graphs_destroyed") == 1);
  fails(cuGraphLaunch(executable, stream), CUDA_ERROR_INVALID_VALUE, "destroyed");
}

TEST_CASE_METHOD(Capturing, "a captured product keeps its descriptors and the host's scalars") {
  auto pointer = [](CUdeviceptr address) { return std::bit_cast<void *>(address); };
  CUdeviceptr a = upload<float>({3}), d = upload<float>({100}), scalars = upload<float>({2, 1});
  ok(cuCtxSynchronize());
  cublasLtHandle_t handle = nullptr;
  ok(cublasLtCreate(&handle));
  cublasLtMatmulDescOpaque_t operation;
  ok(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  cublasLtMatrixLayoutOpaque_t layout;
  ok(cublasLtMatrixLayoutInit(&layout, CUDA_R_32F, 1, 1, 1));
  auto multiply = [&](const void *alpha, const void *beta, CUdeviceptr result) {
    return cublasLtMatmul(handle, &operation, alpha, pointer(a), &layout, pointer(a), &layout, beta,
                          pointer(result), &layout, pointer(result), &layout, nullptr, nullptr, 0,
                          stream);
  };

  begin();
  float alpha = 2, beta = 1;
  ok(multiply(&alpha, &beta, d));
  fails(multiply(&alpha, &beta, a), CUBLAS_STATUS_INVALID_VALUE, "overlaps");
  int32_t mode = CUBLASLT_POINTER_MODE_DEVICE;
  ok(cublasLtMatmulDescSetAttribute(&operation, CUBLASLT_MATMUL_DESC_POINTER_MODE, &mode, 4));
  ok(multiply(pointer(scalars), pointer(scalars + 4), d));
  CUgraphExec executable = instantiate();

  alpha = beta = 0;
  ok(cublasLtMatrixLayoutInit(&layout, CUDA_R_64F, 9, 9, 9));
  ok(cuMemsetD32Async(scalars, std::bit_cast<uint32_t>(1000.0F), 1, stream));
  ok(cuGraphLaunch(executable, stream));
  ok(cuStreamSynchronize(stream));
  CHECK(download<float>(d, 1)[0] == 100 + 2 * 9 + 1000 * 9);
  ok(cublasLtDestroy(handle));
}

TEST_CASE_METHOD(Capturing, "events fork and join a capture") {
  begin();
  ok(addOne(words, words, stream));
  CUstream side = fork();
  ok(addOne(words, words + 4, side));

  SECTION("and order its branches") {
    ok(addOne(words, words + 8, stream));
    ok(cuStreamWaitEvent(stream, recordedOn(side), 0));
    ok(addOne(words + 4, words + 12, stream));
    ok(cuGraphLaunch(instantiate(), side));
    CHECK(contents() == Words{1, 2, 2, 3});
  }
  SECTION("whose races are found at launch") {
    ok(addOne(words + 4, words + 8, stream));
    ok(cuStreamWaitEvent(stream, recordedOn(side), 0));
    fails(cuGraphLaunch(instantiate(), stream), CUDA_ERROR_LAUNCH_FAILED, "race between streams");
  }
  SECTION("which cannot end before the join") {
    fails(end(), CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "has not waited");
    CHECK(cuStreamSynchronize(side) == CUDA_SUCCESS);
  }
}

TEST_CASE_METHOD(Capturing, "a graph is checked like direct work when it runs") {
  CUmodule module = nullptr;
  ok(cuModuleLoadData(&module, moduleText({"st.global.b32 [%bt], 1;"}).c_str()));
  begin();
  ok(launch(findKernel(module, "probe"), {.stream = stream}, words, words));
  CUgraphExec executable = instantiate();

  SECTION("for freed memory") {
    ok(cuMemFree(words));
    fails(cuGraphLaunch(executable, stream), CUDA_ERROR_ILLEGAL_ADDRESS, "kernel 'probe'");
  }
  SECTION("for an unloaded module") {
    ok(cuModuleUnload(module));
    fails(cuGraphLaunch(executable, stream), CUDA_ERROR_INVALID_HANDLE, "no kernel");
  }
  SECTION("for races with other streams") {
    ok(cuMemsetD32Async(words, 0, 1, newStream()));
    fails(cuGraphLaunch(executable, stream), CUDA_ERROR_LAUNCH_FAILED, "race between streams");
  }
}

TEST_CASE_METHOD(Capturing, "what a capture forbids is refused, and invalidates it") {
  begin();
  CUgraphExec earlier = instantiate();
  CUevent outside = recordedOn(stream);
  CUstream other = newStream();
  uint32_t word = 0;
  begin();

  SECTION("waiting for the stream") { fails(cuStreamSynchronize(stream), kUnsupported, "wait"); }
  SECTION("querying it") { fails(cuStreamQuery(stream), kUnsupported, "query"); }
  SECTION("waiting for another") { fails(cuStreamSynchronize(other), kUnsupported, "a stream"); }
  SECTION("for the context") { fails(cuCtxSynchronize(), kUnsupported, "context"); }
  SECTION("for an event") { fails(cuEventSynchronize(outside), kUnsupported, "an event"); }
  SECTION("for a captured event") {
    fails(cuEventQuery(recordedOn(stream)), CUDA_ERROR_CAPTURED_EVENT, "recorded in a capture");
  }
  SECTION("allocating") { fails(allocateAWord(), kUnsupported, "allocating"); }
  SECTION("freeing") { fails(cuMemFree(words), kUnsupported, "freeing"); }
  SECTION("a synchronous copy") {
    fails(cuMemcpyDtoH(&word, words, 4), kUnsupported, "synchronous copy");
  }
  SECTION("a copy from pageable memory") {
    fails(cuMemcpyHtoDAsync(words, &word, 4, stream), kUnsupported, "pageable");
  }
  SECTION("launching a graph") { fails(cuGraphLaunch(earlier, stream), kUnsupported, "launched"); }
  SECTION("destroying one") { fails(cuGraphExecDestroy(earlier), kUnsupported, "destroying"); }
  SECTION("a dependency on work outside") {
    fails(cuStreamWaitEvent(stream, outside, 0), CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "outside");
  }
  SECTION("a dependency on another capture") {
    ok(cuStreamBeginCapture(other, CU_STREAM_CAPTURE_MODE_GLOBAL));
    fails(cuStreamWaitEvent(stream, recordedOn(other), 0), CUDA_ERROR_STREAM_CAPTURE_MERGE,
          "another capture");
  }
  SECTION("a fork to the legacy stream") {
    fails(cuStreamWaitEvent(nullptr, recordedOn(stream), 0), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
          "cannot join");
  }
  SECTION("ending on another stream") {
    fails(cuStreamEndCapture(fork(), &graph), CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "began it");
  }
  SECTION("ending on another thread") {
    CHECK(onAnotherThread([&] { return end(); }) == CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  }

  CUstreamCaptureStatus status{};
  ok(cuStreamIsCapturing(stream, &status));
  CHECK(status == CU_STREAM_CAPTURE_STATUS_INVALIDATED);
  fails(addOne(words, words, stream), kInvalidated, "invalidated earlier");
  fails(end(), kInvalidated, "invalidated earlier");
  CHECK(graph == nullptr);
  CHECK(addOne(words, words, stream) == CUDA_SUCCESS);
}

TEST_CASE_METHOD(Capturing, "a capture begins once and ends once, and not on the legacy stream") {
  fails(cuStreamBeginCapture(nullptr, CU_STREAM_CAPTURE_MODE_RELAXED), kUnsupported, "legacy");
  fails(end(), CUDA_ERROR_ILLEGAL_STATE, "not capturing");
  begin();
  fails(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_ERROR_ILLEGAL_STATE,
        "already");
  CUevent captured = recordedOn(stream);
  ok(end());
  fails(cuStreamWaitEvent(stream, captured, 0), CUDA_ERROR_CAPTURED_EVENT, "has ended");
}

TEST_CASE_METHOD(Capturing, "the legacy stream is unusable only while a blocking one captures") {
  begin();
  ok(addOne(words, words, nullptr));
  ok(end());

  stream = newStream(CU_STREAM_DEFAULT);
  begin();
  CUstreamCaptureStatus status{};
  fails(cuStreamIsCapturing(nullptr, &status), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "unusable");
  ok(addOne(words, words, stream));
  fails(addOne(words, words, nullptr), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "legacy");
  fails(end(), kInvalidated, "legacy");
}

TEST_CASE_METHOD(Capturing, "the modes of a capture and of a thread decide who may allocate") {
  constexpr auto kGlobal = CU_STREAM_CAPTURE_MODE_GLOBAL, kRelaxed = CU_STREAM_CAPTURE_MODE_RELAXED,
                 kLocal = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
  for (CUstreamCaptureMode captureMode : {kGlobal, kLocal, kRelaxed}) {
    for (CUstreamCaptureMode threadMode : {kGlobal, kLocal, kRelaxed}) {
      CAPTURE(captureMode, threadMode);
      auto allocateInMode = [mode = threadMode]() mutable {
        cuThreadExchangeStreamCaptureMode(&mode);
        CUresult result = allocateAWord();
        cuThreadExchangeStreamCaptureMode(&mode);
        return result;
      };
      begin(captureMode);
      CHECK((onAnotherThread(allocateInMode) == kUnsupported) ==
            (captureMode == kGlobal && threadMode == kGlobal));
      CHECK((allocateInMode() == kUnsupported) ==
            (captureMode != kRelaxed && threadMode != kRelaxed));
      CHECK(onAnotherThread(cuCtxSynchronize) == kUnsupported);
      CHECK(end() == kInvalidated);
    }
  }
}

TEST_CASE_METHOD(Capturing, "two events give the time of the work between them, once awaited") {
  CUevent start = recordedOn(stream);
  ok(addOne(words, words, stream));
  CUevent stop = recordedOn(stream), again = recordedOn(stream), fresh = nullptr;
  float milliseconds = -1;
  fails(cuEventElapsedTime(&milliseconds, start, stop), CUDA_ERROR_NOT_READY, "not waited");
  ok(cuEventSynchronize(stop));
  ok(cuEventElapsedTime(&milliseconds, start, stop));
  CHECK(milliseconds > 0);
  ok(cuEventElapsedTime(&milliseconds, stop, again));
  CHECK(milliseconds == 0);

  ok(cuEventCreate(&fresh, CU_EVENT_DEFAULT));
  for (CUevent timeless : {fresh, recordedOn(stream, CU_EVENT_DISABLE_TIMING)})
    fails(cuEventElapsedTime(&milliseconds, start, timeless), CUDA_ERROR_INVALID_HANDLE, "timing");
}
