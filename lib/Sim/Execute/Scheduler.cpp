#include "Execute/Scheduler.h"

#include "Driver/Settings.h"
#include "Range.h"

namespace tcc::sim {

Scheduler::Scheduler(FiberPool &pool, Observer &observer, std::vector<ThreadState *> states)
    : pool(pool), observer(observer), threads(std::move(states)), fibers(threads.size()),
      meetings(threads.size()), warps(alignUp(threads.size(), kWarpSize) / kWarpSize) {
  for (unsigned thread = 0; thread < threads.size(); ++thread)
    warps[thread / kWarpSize].present |= laneBit(thread);
}

void Scheduler::runBlock(KernelEntry entry, std::span<const unsigned> order) {
  for (Warp &warp : warps)
    warp.exited = 0;
  ready.assign(order.begin(), order.end());
  while (!ready.empty()) {
    unsigned thread = ready.back();
    ready.pop_back();
    run(entry, thread);
    if (ready.empty()) {
      refuseStuckWarps();
      releaseBarrier(order);
    }
  }
}

void Scheduler::run(KernelEntry entry, unsigned thread) {
  std::unique_ptr<Fiber> &fiber = fibers[thread];
  if (!fiber) {
    fiber = pool.take();
    fiber->assign(entry, threads[thread]);
  }
  if (fiber->resume()) {
    pool.giveBack(std::move(fiber));
    warps[thread / kWarpSize].exited |= laneBit(thread);
  }
}

uint64_t Scheduler::meetWarp(unsigned thread, const Meeting &meeting) {
  Warp &warp = warps[thread / kWarpSize];
  uint32_t mask = meeting.mask;
  check((mask & laneBit(thread)) != 0, CUDA_ERROR_ILLEGAL_INSTRUCTION, "the mask ", Hex{mask},
        " lacks the thread's own lane");
  check((mask & ~warp.present) == 0, CUDA_ERROR_ILLEGAL_INSTRUCTION, "the mask names absent lanes ",
        Hex{mask & ~warp.present});
  meetings[thread] = meeting;
  warp.waiting |= laneBit(thread);

  unsigned first = thread / kWarpSize * kWarpSize;
  Action action = meeting.site->action;
  bool complete = (warp.waiting & mask) == mask;
  forEachLane(complete ? mask : 0, [&](unsigned lane) {
    const Meeting &other = meetings[first + lane];
    complete = complete && other.mask == mask && other.site->action == action &&
               (action != Action::Matrix || other.site == meeting.site);
  });
  if (!complete) {
    fibers[thread]->suspend();
    return meetings[thread].result;
  }

  observer.warpMet(thread / kWarpSize, mask, *meeting.site);
  if (action != Action::WarpBarrier && action != Action::Matrix)
    completeWarpOperation(&meetings[first], mask);
  if (action == Action::ShuffleButterfly && isPlanted(Planted::Shuffle))
    meetings[thread].result = meetings[thread].value;
  warp.waiting &= ~mask;
  forEachLane(mask & ~laneBit(thread), [&](unsigned lane) { ready.push_back(first + lane); });
  return meetings[thread].result;
}

uint64_t Scheduler::meetBlock(unsigned thread, const Meeting &meeting) {
  meetings[thread] = meeting;
  fibers[thread]->suspend();
  return meetings[thread].result;
}

std::string Scheduler::describeWait(unsigned thread) const {
  const ptx::Instruction &instruction = *meetings[thread].site->instruction;
  return concatenate("thread ", thread, " waits at ", instruction.mnemonic, " (PTX line ",
                     instruction.line, ")");
}

void Scheduler::refuseStuckWarps() const {
  for (unsigned index = 0; index < warps.size(); ++index) {
    const Warp &warp = warps[index];
    if (warp.waiting == 0)
      continue;
    unsigned thread = index * kWarpSize + std::countr_zero(warp.waiting);
    uint32_t mask = meetings[thread].mask;
    if ((mask & warp.exited) != 0)
      fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, describeWait(thread),
            ", but its mask names exited lanes ", Hex{mask & warp.exited});
    fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "divergent warp: ", describeWait(thread), " for lanes ",
          Hex{mask}, ", but some wait elsewhere or with another mask");
  }
}

void Scheduler::releaseBarrier(std::span<const unsigned> order) {
  uint64_t votes = 0;
  for (unsigned thread : order) {
    if (!fibers[thread])
      continue;
    ready.push_back(thread);
    const Meeting &meeting = meetings[thread];
    const Meeting &first = meetings[ready.front()];
    // A barrier does not wait for a warp that has left as a whole.
    if (uint32_t exited = warps[thread / kWarpSize].exited; exited != 0)
      fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "divergent barrier: ", describeWait(thread),
            ", but lanes ", Hex{exited}, " of its warp have exited");
    if (meeting.site != first.site || meeting.mask != first.mask)
      fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "divergent barrier: ", describeWait(thread), ", but ",
            describeWait(ready.front()));
    votes += meeting.value;
  }
  for (unsigned thread : ready) {
    Action action = meetings[thread].site->action;
    meetings[thread].result = action == Action::BarrierAnd  ? votes == ready.size()
                              : action == Action::BarrierOr ? votes != 0
                                                            : votes;
  }
  observer.blockMet();
}

} // namespace tcc::sim
