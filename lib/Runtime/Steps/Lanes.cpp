#include "Lanes.h"

namespace tcc::runtime {
namespace {

class JoinStep : public Step {
public:
  explicit JoinStep(const StepSite &site) : awaited(site.id - site.position + site.index) {}

  const char *name() const override { return "join"; }
  std::vector<abi::Buffer> buffers() const override { return {}; }
  void load(Resources &resources) override { lanes = &resources.shared<Lanes>(); }
  void run(const Frame &frame) override {
    if (lanes->areUsedIn(frame))
      lanes->join(awaited, frame);
  }

private:
  uint32_t awaited;
  const Lanes *lanes = nullptr;
};

} // namespace

template <> std::unique_ptr<Step> makeStep<abi::StepKind::Join>(const StepSite &site) {
  return std::make_unique<JoinStep>(site);
}

Lanes::Lanes(const Resources &resources)
    : device(*resources.device), areAllowed(resources.shortcuts.allow(Shortcut::Branch)),
      fork(device.createEvent(Event::Use::Ordering)) {}

void Lanes::add(const StepSite &site) {
  if (!queues.contains(site.record.lane))
    queues[site.record.lane] = device.createQueue();
  finished[site.id] = device.createEvent(Event::Use::Ordering);
}

} // namespace tcc::runtime
