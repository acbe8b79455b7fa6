// The driver's entry points for stream capture and graphs.

#include "Driver/Simulator.h"

using namespace tcc::sim;

namespace {

void checkMode(CUstreamCaptureMode mode) {
  check(mode == CU_STREAM_CAPTURE_MODE_GLOBAL || mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL ||
            mode == CU_STREAM_CAPTURE_MODE_RELAXED,
        CUDA_ERROR_INVALID_VALUE, "unknown capture mode");
}

template <typename T> using Registry = std::map<const void *, std::unique_ptr<T>>;

template <typename Handle, typename T> Handle keep(Registry<T> &registry, T object) {
  auto made = std::make_unique<T>(std::move(object));
  auto handle = reinterpret_cast<Handle>(made.get());
  registry.emplace(handle, std::move(made));
  return handle;
}

/// A graph may be used from any context, and brings its own.
template <typename T, typename Body>
CUresult withGraph(Registry<T> Context::*registry, const void *handle, Body body) {
  return guarded([&] {
    Device *owner =
        findDevice([&](Device &device) { return (*device.primary.*registry).contains(handle); });
    check(owner, CUDA_ERROR_INVALID_VALUE, "that is no graph, or it has been destroyed");
    withDevice(*owner,
               [&](Device &device) { body(device, *(device.context().*registry).at(handle)); });
  });
}

} // namespace

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  return releasing([&] {
    return guarded([&] {
      simulator();
      checkMode(required(mode));
      std::swap(*mode, caller().captureMode);
    });
  });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return guarded([&] {
    checkMode(mode);
    withStream(handle, [&](Device &device, Stream &stream) {
      check(!device.context().streams.isLegacy(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            "the legacy stream cannot be captured");
      check(!stream.capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is already capturing");
      stream.capture = std::make_shared<Capture>(mode);
      stream.capture->join(stream, {});
    });
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph) {
  return releasing([&] {
    return guarded([&] {
      required(graph) = nullptr;
      withStream(handle, [&](Device &device, Stream &stream) {
        std::shared_ptr<Capture> capture = stream.capture;
        check(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
        if (stream.lane != 0)
          capture->refuse(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
                          "a capture must end on the stream that began it");
        if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
            capture->thread != std::this_thread::get_id())
          capture->refuse(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
                          "a capture that is not relaxed must end on the thread that began it");
        for (Stream *lane : std::exchange(capture->lanes, {}))
          lane->capture.reset();
        capture->checkValid();
        check(capture->isJoined(stream), CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
              "another stream has captured work that this one has not waited for");
        *graph = keep<CUgraph>(device.context().graphs, std::move(capture->graph));
      });
    });
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status) {
  return guarded([&] {
    withDevice(ownerOf(handle), [&](Device &device) {
      const Stream &stream = device.findStream(handle);
      // Unlike a use of the legacy stream, this leaves the capture valid.
      check(!device.context().streams.captureBlocking(stream), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
            "the legacy stream is unusable while a blocking stream is capturing");
      required(status) = !stream.capture           ? CU_STREAM_CAPTURE_STATUS_NONE
                         : stream.capture->mistake ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                                   : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    });
  });
}

CUresult cuGraphDestroy(CUgraph handle) {
  return releasing([&] {
    return withGraph(&Context::graphs, handle,
                     [&](Device &device, Graph &) { device.context().graphs.erase(handle); });
  });
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph handle, unsigned long long flags) {
  return withGraph(&Context::graphs, handle, [&](Device &device, const Graph &graph) {
    check(flags == 0, CUDA_ERROR_NOT_SUPPORTED, "the simulator instantiates graphs without flags");
    CUgraphExec &result = required(executable);
    result = keep<CUgraphExec>(device.context().executables, ExecutableGraph{graph});
    ledger().count(Counter::GraphsInstantiated);
  });
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
  return releasing([&] {
    return withGraph(&Context::executables, handle, [&](Device &device, ExecutableGraph &) {
      device.checkSafeDuringCapture("destroying an executable graph");
      device.context().executables.erase(handle);
      ledger().count(Counter::GraphsDestroyed);
    });
  });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream streamHandle) {
  return withGraph(&Context::executables, handle, [&](Device &device, ExecutableGraph &executable) {
    if (Capture *capture = device.stream(streamHandle).capture.get())
      capture->refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                      "a graph cannot be launched into a capturing stream");
    device.submit(streamHandle,
                  [&](Stream &stream) { executable.launch(device.context().streams, stream); });
    ledger().count(Counter::GraphLaunches);
    ledger().count(Counter::GraphNodes, executable.graph.nodes.size());
  });
}
