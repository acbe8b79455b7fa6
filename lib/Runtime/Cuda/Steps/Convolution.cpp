// A convolution through cuDNN's graph API.
#include "Cuda/CudaDevice.h"
#include "Cuda/DnnPlanner.h"
#include "Cuda/DnnSession.h"
#include "Cuda/Libraries.h"
#include "Resources.h"
#include "Step.h"

namespace tcc::runtime {
namespace {

struct ConvolutionSession {
  explicit ConvolutionSession(Resources &resources)
      : library(resources.shared<DnnSession>()),
        planner(library.dnn, std::bind_front(&DnnSession::nameDevice, &library),
                resources.shortcuts.allow(Shortcut::ConvolutionTensorCores)) {}

  const DnnSession &library;
  DnnPlanner planner;
};

class ConvolutionStep : public Step {
public:
  explicit ConvolutionStep(const StepSite &site)
      : record(site.program.convolutions[site.index]), offer(site.record.offer) {}

  const char *name() const override { return "convolution"; }
  std::vector<abi::Buffer> buffers() const override {
    return {record.input, record.weight, record.output};
  }
  bool allowsTf32() const override { return record.allowTf32 != 0; }

  void load(Resources &resources) override { session = &resources.shared<ConvolutionSession>(); }

  void run(const Frame &frame) override {
    auto problem =
        ConvolutionProblem::of(record, frame.sizes, static_cast<int64_t>(frame.scratchBytes));
    ByRole<uint64_t> addresses = {frame.addressOf(record.input), frame.addressOf(record.weight),
                                  frame.addressOf(record.output)};
    if (problem.isEmpty()) {
      auto result = static_cast<size_t>(problem.yields);
      return session->library.device.fill(addresses[result], 0, problem.bytesOf(result),
                                          frame.stream);
    }
    const DnnSession &library = session->library;
    problem.offer = library.isTuned ? offer : 0;
    session->planner.run(problem, addresses, library.device.isCapturing(frame.stream),
                         [&](const DnnPlanner::Call &call) {
                           return library.execute(call.executionPlan, tensorIds, call.addresses,
                                                  frame);
                         });
  }

private:
  abi::Convolution record;
  int64_t offer;
  ConvolutionSession *session = nullptr;
};

} // namespace

template <> std::unique_ptr<Step> makeStep<abi::StepKind::Convolution>(const StepSite &site) {
  return std::make_unique<ConvolutionStep>(site);
}

} // namespace tcc::runtime
