#include "Resources.h"
#include "Step.h"

namespace tcc::runtime {
namespace {

class JumpStep : public Step {
public:
  explicit JumpStep(const StepSite &site)
      : record(site.program.jumps[site.index]), goesForward(record.target > site.position) {}

  const char *name() const override { return goesForward ? "while" : "repeat"; }
  std::vector<abi::Buffer> buffers() const override { return {record.condition}; }
  bool canCapture() const override { return false; }
  bool waitsForDevice() const override { return record.condition.space != abi::Space::Null; }

  void load(Resources &resources) override { device = resources.device.get(); }
  void run(const Frame &frame) override {}
  int64_t jumpTarget(const Frame &frame) const override {
    uint8_t holds = 0;
    if (waitsForDevice())
      device->download(&holds, frame.addressOf(record.condition), sizeof holds, frame.stream);
    return holds ? abi::none : record.target;
  }

private:
  abi::Jump record;
  bool goesForward;
  const Device *device = nullptr;
};

} // namespace

template <> std::unique_ptr<Step> makeStep<abi::StepKind::Jump>(const StepSite &site) {
  return std::make_unique<JumpStep>(site);
}

} // namespace tcc::runtime
