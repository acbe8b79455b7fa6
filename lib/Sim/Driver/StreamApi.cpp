// The driver's entry points for streams and events.

#include "Driver/Simulator.h"

using namespace tcc::sim;

namespace {

Event &eventOf(Device &device, CUevent handle) {
  auto found = device.context().events.find(handle);
  check(found != device.context().events.end(), CUDA_ERROR_INVALID_HANDLE,
        "that is no event of device ", device.ordinal);
  return *found->second;
}

template <typename Body> void withEvent(CUevent handle, Body body) {
  Device *owner =
      findDevice([&](Device &device) { return device.primary->events.contains(handle); });
  check(owner, CUDA_ERROR_INVALID_HANDLE, "that is no event");
  withDevice(*owner, [&](Device &device) { body(device, eventOf(device, handle)); });
}

/// A captured event stands for nodes of a graph, and not for work that the host could wait for.
void checkNotCaptured(const Event &event) {
  if (event.capture)
    event.capture->refuse(CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded in a capture");
}

void waitForEvent(Streams &streams, Stream &stream, const Event &event) {
  if (!event.capture) {
    if (stream.capture && event.time)
      stream.capture->refuse(CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                             "a capturing stream waits for an event from outside its capture");
    return Streams::waitFor(stream, event.clock);
  }
  check(!event.capture->lanes.empty(), CUDA_ERROR_CAPTURED_EVENT,
        "the event was last recorded in a capture that has ended");
  if (streams.isLegacy(stream))
    event.capture->refuse(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                          "the legacy stream cannot join a capture");
  if (stream.capture && stream.capture != event.capture)
    stream.capture->refuse(CUDA_ERROR_STREAM_CAPTURE_MERGE,
                           "a capturing stream waits for an event of another capture");
  event.capture->join(stream, event.clock);
  stream.capture = event.capture;
}

} // namespace

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  return onCurrentDevice([&](Device &device) {
    check(flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE, "unknown stream flags");
    CUstream &result = required(stream);
    result = reinterpret_cast<CUstream>(&device.context().streams.create(flags));
  });
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int /*priority*/) {
  return cuStreamCreate(stream, flags);
}

CUresult cuStreamDestroy(CUstream handle) {
  return releasing([&] {
    return guarded([&] {
      check(!isDefault(handle), CUDA_ERROR_INVALID_HANDLE, "a default stream cannot be destroyed");
      withStream(handle, [](Device &, Stream &stream) { stream.isDestroyed = true; });
    });
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  outwaitStall();
  return guarded([&] {
    withStream(handle, [](Device &device, Stream &stream) {
      if (stream.capture)
        stream.capture->refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                               "the host cannot wait for a capturing stream, or query it");
      device.checkSafeDuringCapture("waiting for a stream");
      Streams &streams = device.context().streams;
      streams.hostWaitsFor(streams.position(stream));
    });
  });
}

// Unless the device is stalled the work has been done, and a caller who learns that has waited for
// it.
CUresult cuStreamQuery(CUstream handle) {
  return isStalled() ? CUDA_ERROR_NOT_READY : cuStreamSynchronize(handle);
}
CUresult cuEventQuery(CUevent handle) {
  return isStalled() ? CUDA_ERROR_NOT_READY : cuEventSynchronize(handle);
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext *context) {
  return guarded([&] {
    withDevice(ownerOf(handle),
               [&](Device &device) { required(context) = reinterpret_cast<CUcontext>(&device); });
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return guarded([&] {
    check(flags == CU_EVENT_WAIT_DEFAULT, CUDA_ERROR_INVALID_VALUE, "unknown wait flags");
    Event recorded;
    const Device *recorder = nullptr;
    withEvent(event, [&](Device &device, const Event &found) {
      recorded = found;
      recorder = &device;
    });
    withStream(stream, [&](Device &device, Stream &waiting) {
      check(!recorded.capture || recorder == &device, CUDA_ERROR_NOT_SUPPORTED,
            "the simulator has no captures that span devices");
      if (!isPlanted(Planted::LostJoin) || !device.context().streams.isLegacy(waiting))
        waitForEvent(device.context().streams, waiting, recorded);
    });
  });
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  return onCurrentDevice([&](Device &device) {
    check(flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING), CUDA_ERROR_INVALID_VALUE,
          "unknown event flags");
    auto made = std::make_unique<Event>((flags & CU_EVENT_DISABLE_TIMING) == 0);
    required(event) = reinterpret_cast<CUevent>(made.get());
    device.context().events.emplace(*event, std::move(made));
  });
}

CUresult cuEventDestroy(CUevent handle) {
  return releasing([&] {
    return guarded([&] {
      withEvent(handle, [&](Device &device, Event &) { device.context().events.erase(handle); });
    });
  });
}

CUresult cuEventRecord(CUevent handle, CUstream streamHandle) {
  return guarded([&] {
    withStream(streamHandle, [&](Device &device, Stream &stream) {
      Event &event = eventOf(device, handle);
      if (stream.capture) {
        stream.capture->checkValid();
        event = {event.isTimed, stream.captured, std::nullopt, stream.capture};
      } else {
        event = {event.isTimed, device.context().streams.position(stream), device.busyTime};
      }
    });
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  outwaitStall();
  return guarded([&] {
    withEvent(handle, [](Device &device, Event &event) {
      checkNotCaptured(event);
      device.checkSafeDuringCapture("waiting for an event");
      device.context().streams.hostWaitsFor(event.clock);
    });
  });
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  return guarded([&] {
    withEvent(start, [&](Device &device, const Event &first) {
      auto timeOf = [&](const Event &event) {
        checkNotCaptured(event);
        if (!event.isTimed || !event.time)
          fault(CUDA_ERROR_INVALID_HANDLE, "an event has no timing, or was never recorded");
        check(device.context().streams.hostHasWaitedFor(event.clock), CUDA_ERROR_NOT_READY,
              "the host has not waited for an event, so it may not have happened yet");
        return *event.time;
      };
      Duration elapsed = timeOf(eventOf(device, end)) - timeOf(first);
      required(milliseconds) = std::chrono::duration<float, std::milli>(elapsed).count();
    });
  });
}
