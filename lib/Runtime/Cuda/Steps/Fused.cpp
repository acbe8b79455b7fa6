// Attention or a grouped matmul through cuDNN, or else through tcc's own kernels.
#include "Cuda/DnnSession.h"
#include "Cuda/FusedPlan.h"
#include "Cuda/LibraryLog.h"
#include "Failure.h"
#include "Steps/Launch.h"

#include <algorithm>
#include <bit>
#include <map>

namespace tcc::runtime {
namespace {

class FusedSession {
public:
  explicit FusedSession(Resources &resources)
      : library(resources.shared<DnnSession>()),
        nameDevice(std::bind_front(&DnnSession::nameDevice, &library)) {}

  /// Null if cuDNN has none. Planning compiles a kernel, which takes about a second.
  const DnnDescriptor *planFor(const FusedProblem &problem) {
    auto [found, isNew] = plans.try_emplace(problem);
    try {
      if (isNew) {
        found->second = planFused(library.dnn, nameDevice, library.device.arch(), problem);
        log.add("cuDNN", problem, found->second->outcome());
      }
    } catch (const Failure &failure) {
      log.add("cuDNN", problem, failure.what());
    }
    return found->second ? found->second->executionPlan() : nullptr;
  }

  const DnnSession &library;

private:
  NameDevice nameDevice;
  LibraryLog log;
  std::map<FusedProblem, std::unique_ptr<DnnEngines>> plans;
};

class FusedStep : public Step {
public:
  explicit FusedStep(const StepSite &site)
      : site(site), record(site.program.fusedCalls[site.index]) {}

  const char *name() const override {
    return record.routine == abi::FusedRoutine::GroupedMatmul ? "grouped matmul" : "attention";
  }

  std::vector<abi::Buffer> buffers() const override {
    std::vector<abi::Buffer> all;
    for (abi::FusedTensor tensor : record.tensors)
      all.push_back(tensor.buffer);
    for (int64_t launch : record.fallback)
      for (abi::Buffer buffer : site.program.launches[launch].buffers)
        all.push_back(buffer);
    return all;
  }

  void load(Resources &resources) override {
    launcher = &resources.shared<KernelLauncher>();
    if (!resources.shortcuts.allow(Shortcut::CudnnFused))
      return;
    auto &session = resources.shared<FusedSession>();
    library = &session.library;
    // Only where it was tuned has it been checked.
    if (library->isTuned)
      plan = session.planFor(FusedProblem::of(record, site.record.offer));
  }

  void run(const Frame &frame) override {
    if (plan && runInLibrary(frame))
      return;
    for (int64_t launch : record.fallback)
      launcher->launch(site.program.launches[launch], site.id, frame);
  }

private:
  bool runInLibrary(const Frame &frame) const {
    std::vector<int64_t> ids;
    std::vector<uint64_t> addresses;
    auto pass = [&](int64_t id, uint64_t address) {
      ids.push_back(id);
      addresses.push_back(address);
    };
    for (int64_t number = 0; number < record.tensors.count; ++number)
      if (abi::FusedTensor tensor = record.tensors[number]; tensor.buffer.space != abi::Space::Null)
        pass(number, frame.addressOf(tensor.buffer) +
                         tensor.offset * byteWidth(static_cast<DType>(tensor.type)));
    if (std::ranges::any_of(addresses,
                            [](uint64_t address) { return address % abi::tensorAlignment != 0; }))
      return false;
    alignas(abi::tensorAlignment) auto scale =
        static_cast<float>(std::bit_cast<double>(record.scale));
    alignas(abi::tensorAlignment) float hiddenScore = -std::numeric_limits<float>::infinity();
    if (record.routine != abi::FusedRoutine::GroupedMatmul)
      pass(scaleId, reinterpret_cast<uint64_t>(&scale));
    if (record.isCausal)
      pass(hiddenScoreId, reinterpret_cast<uint64_t>(&hiddenScore));
    std::string refusal;
    return library->dnn.accepts(library->execute(*plan, ids, addresses, frame),
                                concatenate("run ", name()), refusal);
  }

  StepSite site;
  abi::Fused record;
  KernelLauncher *launcher = nullptr;
  const DnnSession *library = nullptr;
  const DnnDescriptor *plan = nullptr;
};

} // namespace

template <> std::unique_ptr<Step> makeStep<abi::StepKind::Fused>(const StepSite &site) {
  return std::make_unique<FusedStep>(site);
}

} // namespace tcc::runtime
