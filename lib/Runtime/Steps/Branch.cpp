#include "Branch.h"

namespace tcc::runtime {
namespace {

class JoinStep : public Step {
public:
  explicit JoinStep(const StepSite &site) : awaited(site.id - site.position + site.index) {}

  const char *name() const override { return "join"; }
  std::vector<abi::Buffer> buffers() const override { return {}; }
  void load(Resources &resources) override { branch = &resources.shared<Branch>(); }
  void run(const Frame &frame) override {
    if (branch->isUsedIn(frame))
      branch->join(awaited, frame);
  }

private:
  uint32_t awaited;
  const Branch *branch = nullptr;
};

} // namespace

template <> std::unique_ptr<Step> makeStep<abi::StepKind::Join>(const StepSite &site) {
  return std::make_unique<JoinStep>(site);
}

Branch::Branch(const Resources &resources)
    : device(*resources.device), isAllowed(resources.shortcuts.allow(Shortcut::Branch)),
      queue(device.createQueue()), fork(device.createEvent(Event::Use::Ordering)) {}

void Branch::add(uint32_t id) { finished[id] = device.createEvent(Event::Use::Ordering); }

} // namespace tcc::runtime
