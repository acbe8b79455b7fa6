#pragma once

#include "Resources.h"
#include "Step.h"

#include <map>

namespace tcc::runtime {

/// The streams on which a model's launches and copies run beside its other steps. In a graph each
/// is a parallel branch.
class Lanes {
public:
  explicit Lanes(const Resources &resources);

  /// For each step that will run in one.
  void add(const StepSite &site);
  bool areUsedIn(const Frame &frame) const { return areAllowed && !frame.isSerial; }
  /// Queues `work` in the step's lane, after all that is queued on the frame's stream.
  template <typename Work> void run(const StepSite &site, Frame frame, Work work) {
    if (!areUsedIn(frame))
      return work(frame);
    fork->record(frame.stream);
    frame.stream = queues.at(site.record.lane)->stream();
    fork->precede(frame.stream);
    work(frame);
    finished.at(site.id)->record(frame.stream);
  }
  void join(uint32_t id, const Frame &frame) const { finished.at(id)->precede(frame.stream); }

private:
  const Device &device;
  bool areAllowed;
  std::map<abi::Lane, std::unique_ptr<Queue>> queues;
  std::unique_ptr<Event> fork;
  std::map<uint32_t, std::unique_ptr<Event>> finished;
};

} // namespace tcc::runtime
