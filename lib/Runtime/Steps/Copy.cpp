#include "Resources.h"
#include "Step.h"

namespace tcc::runtime {
namespace {

class CopyStep : public Step {
public:
  explicit CopyStep(const StepSite &site) : record(site.program.copies[site.index]) {}

  const char *name() const override { return "copy"; }
  std::vector<abi::Buffer> buffers() const override { return {record.to, record.from}; }

  void load(Resources &resources) override { device = resources.device.get(); }
  void run(const Frame &frame) override {
    device->copy(frame.addressOf(record.to), frame.addressOf(record.from),
                 frame.sizes(record.to.bytes), frame.stream);
  }

private:
  abi::Copy record;
  const Device *device = nullptr;
};

} // namespace

template <> std::unique_ptr<Step> makeStep<abi::StepKind::Copy>(const StepSite &site) {
  return std::make_unique<CopyStep>(site);
}

} // namespace tcc::runtime
