// Collectives run on the group's stream, beside the other steps, until a step waits for them.
#include "Distributed/Group.h"
#include "Failure.h"
#include "Resources.h"
#include "Step.h"

namespace tcc::runtime {
namespace {

struct CollectiveEvents {
  explicit CollectiveEvents(const Resources &resources)
      : inputsReady(resources.device->createEvent(Event::Use::Ordering)),
        finished(resources.program.collectives.count) {
    for (std::unique_ptr<Event> &event : finished)
      event = resources.device->createEvent(Event::Use::Ordering);
  }

  std::unique_ptr<Event> inputsReady;
  std::vector<std::unique_ptr<Event>> finished; ///< By the collective's index.
};

class CollectiveStep : public Step {
public:
  explicit CollectiveStep(const StepSite &site)
      : record(site.program.collectives[site.index]), index(site.index) {}

  const char *name() const override { return "collective"; }
  std::vector<abi::Buffer> buffers() const override {
    std::vector<abi::Buffer> all;
    for (abi::Transfer transfer : record.transfers)
      all.insert(all.end(), {transfer.from, transfer.to});
    return all;
  }
  /// The group watches each one as it is queued.
  bool canCapture() const override { return false; }

  void load(Resources &resources) override {
    group = resources.group.get();
    if (record.ranks != 0 && record.ranks != group->size())
      failWith(TCC_INCOMPATIBLE, "the model was exported for ", record.ranks,
               " ranks, but runs on ", group->size());
    if (record.root >= group->size())
      failWith(TCC_INCOMPATIBLE, "the model broadcasts from rank ", record.root,
               ", but runs on only ", group->size());
    events = &resources.shared<CollectiveEvents>();
  }

  void run(const Frame &frame) override {
    pieces.clear();
    for (abi::Transfer transfer : record.transfers)
      pieces.push_back({frame.addressOf(transfer.from), frame.addressOf(transfer.to),
                        static_cast<size_t>(frame.sizes(transfer.from.bytes)),
                        static_cast<size_t>(frame.sizes(transfer.to.bytes)),
                        static_cast<DType>(transfer.dtype)});
    events->inputsReady->record(frame.stream);
    events->inputsReady->precede(group->stream());
    group->start({record.kind, record.reduction, static_cast<int>(record.root), pieces});
    events->finished[index]->record(group->stream());
  }

private:
  abi::Collective record;
  int64_t index;
  Group *group = nullptr;
  CollectiveEvents *events = nullptr;
  std::vector<Exchange::Piece> pieces; ///< Kept between calls, so that a call does not allocate.
};

class WaitStep : public Step {
public:
  explicit WaitStep(const StepSite &site) : index(site.index) {}

  const char *name() const override { return "wait"; }
  std::vector<abi::Buffer> buffers() const override { return {}; }
  bool canCapture() const override { return false; }

  void load(Resources &resources) override {
    finished = resources.shared<CollectiveEvents>().finished.at(index).get();
  }
  void run(const Frame &frame) override { finished->precede(frame.stream); }

private:
  int64_t index;
  const Event *finished = nullptr;
};

} // namespace

template <> std::unique_ptr<Step> makeStep<abi::StepKind::Collective>(const StepSite &site) {
  return std::make_unique<CollectiveStep>(site);
}

template <> std::unique_ptr<Step> makeStep<abi::StepKind::Wait>(const StepSite &site) {
  return std::make_unique<WaitStep>(site);
}

} // namespace tcc::runtime
