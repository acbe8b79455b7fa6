#include "Collectives.h"

#include "Executor.h"
#include "Failure.h"

namespace tcc::runtime {

Collectives::Collectives(std::shared_ptr<Group> ranks, const abi::Program &program)
    : group(std::move(ranks)), program(program) {
  int size = group->size();
  if (size < program.fewestReplicas)
    failWith(TCC_INCOMPATIBLE, "the model was compiled with --min-ranks=", program.fewestReplicas,
             ", but runs on ", size);
  const Device &device = *group->device();
  Device::Scope scope(device);
  inputsReady = device.createEvent();
  for (abi::Collective collective : program.collectives) {
    if (collective.ranks != 0 && collective.ranks != size)
      failWith(TCC_INCOMPATIBLE, "the model was exported for ", collective.ranks,
               " ranks, but runs on ", size);
    if (collective.root >= size)
      failWith(TCC_INCOMPATIBLE, "the model broadcasts from rank ", collective.root,
               ", but runs on only ", size);
    finished.push_back(device.createEvent());
  }
}

void Collectives::start(int64_t index, const Frame &frame) {
  abi::Collective collective = program.collectives[index];
  pieces.clear();
  for (abi::Transfer transfer : collective.transfers)
    pieces.push_back({frame.addressOf(transfer.from), frame.addressOf(transfer.to),
                      static_cast<size_t>(frame.sizes(transfer.from.bytes)),
                      static_cast<size_t>(frame.sizes(transfer.to.bytes)),
                      static_cast<DType>(transfer.dtype)});
  const Driver &cuda = group->device()->driver();
  cuda.check(cuda.cuEventRecord(inputsReady.get(), frame.stream), "record an event");
  cuda.check(cuda.cuStreamWaitEvent(group->stream(), inputsReady.get(), 0), "order two streams");
  group->start({collective.kind, collective.reduction, static_cast<int>(collective.root), pieces});
  cuda.check(cuda.cuEventRecord(finished[index].get(), group->stream()), "record an event");
}

void Collectives::wait(int64_t index, const Frame &frame) const {
  const Driver &cuda = group->device()->driver();
  cuda.check(cuda.cuStreamWaitEvent(frame.stream, finished[index].get(), 0), "order two streams");
}

} // namespace tcc::runtime
