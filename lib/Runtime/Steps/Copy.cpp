#include "Lanes.h"

namespace tcc::runtime {
namespace {

class CopyStep : public Step {
public:
  explicit CopyStep(const StepSite &site) : site(site), record(site.program.copies[site.index]) {}

  const char *name() const override {
    abi::Lane lane = site.record.lane;
    return lane == abi::Lane::None ? "copy" : lane == abi::Lane::ToHost ? "to_host" : "to_device";
  }
  std::vector<abi::Buffer> buffers() const override { return {record.to, record.from}; }

  void load(Resources &resources) override {
    device = resources.device.get();
    if (site.record.lane != abi::Lane::None) {
      lanes = &resources.shared<Lanes>();
      lanes->add(site);
    }
  }
  void run(const Frame &frame) override {
    auto copy = [&](const Frame &own) {
      device->copy(own.addressOf(record.to), own.addressOf(record.from), own.sizes(record.to.bytes),
                   own.stream);
    };
    lanes ? lanes->run(site, frame, copy) : copy(frame);
  }

private:
  StepSite site;
  abi::Copy record;
  const Device *device = nullptr;
  Lanes *lanes = nullptr;
};

} // namespace

template <> std::unique_ptr<Step> makeStep<abi::StepKind::Copy>(const StepSite &site) {
  return std::make_unique<CopyStep>(site);
}

} // namespace tcc::runtime
