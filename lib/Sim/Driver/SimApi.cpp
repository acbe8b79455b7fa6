// The functions of sim.h.

#include "Driver/Simulator.h"
#include "tcc/Sim/sim.h"

using namespace tcc::sim;

namespace {

int give(std::optional<uint64_t> value, uint64_t *destination) {
  if (!value || !destination)
    return 0;
  *destination = *value;
  return 1;
}

} // namespace

const char *tcc_sim_last_fault() { return caller().lastFault.c_str(); }

void tcc_sim_next_launch_extents(const uint64_t *addresses, const uint64_t *bytes, size_t count) {
  std::vector<Range> &extents = caller().nextExtents.emplace();
  for (size_t index = 0; index < count; ++index)
    extents.push_back({addresses[index], addresses[index] + bytes[index]});
}

void tcc_sim_measure(unsigned measurements) { ledger().measure(measurements); }

int tcc_sim_counter(const char *name, uint64_t *out_value) {
  return name ? give(ledger().total(name), out_value) : 0;
}

size_t tcc_sim_launch_count() { return ledger().launchCount(); }

const char *tcc_sim_launch_name(size_t index) { return ledger().launchName(index); }

int tcc_sim_launch_counter(size_t index, const char *name, uint64_t *out_value) {
  return name ? give(ledger().launchCounter(index, name), out_value) : 0;
}

uint64_t tcc_sim_fail_call(uint64_t number, int status) {
  caller().failure = static_cast<CUresult>(status);
  return std::exchange(caller().callsUntilFailure, number);
}

uint64_t tcc_sim_live_objects() {
  uint64_t count = 0;
  guarded([&] {
    for (Device &device : simulator().devices) {
      std::scoped_lock lock(device.mutex);
      if (const Context *context = device.primary.get())
        count += device.retainCount + context->streams.count() + context->events.size() +
                 context->modules.size() + context->graphs.size() + context->executables.size();
    }
  });
  return count;
}

void tcc_sim_reset_counters() { ledger().reset(); }

void tcc_sim_reset() { shutDown(); }
