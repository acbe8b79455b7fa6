#pragma once

#include "Resources.h"
#include "Step.h"

#include <map>

namespace tcc::runtime {

/// A stream on which a model's launches run beside its other steps. In a graph it is a parallel
/// branch.
class Branch {
public:
  explicit Branch(const Resources &resources);

  /// For each step that will run there.
  void add(uint32_t id);
  bool isUsedIn(const Frame &frame) const { return isAllowed && !frame.isSerial; }
  /// Queues `work` there, after all that is queued on the frame's stream.
  template <typename Work> void run(uint32_t id, Frame frame, Work work) {
    fork->record(frame.stream);
    frame.stream = queue->stream();
    fork->precede(frame.stream);
    work(frame);
    finished.at(id)->record(frame.stream);
  }
  void join(uint32_t id, const Frame &frame) const { finished.at(id)->precede(frame.stream); }

private:
  const Device &device;
  bool isAllowed;
  std::unique_ptr<Queue> queue;
  std::unique_ptr<Event> fork;
  std::map<uint32_t, std::unique_ptr<Event>> finished;
};

} // namespace tcc::runtime
