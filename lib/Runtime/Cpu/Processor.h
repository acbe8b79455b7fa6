// What the process may use of this machine's processor.
#pragma once

#include "tcc/Runtime/Abi.h"

#include <string>

namespace tcc::runtime {

/// The highest that it has, or else what TCC_CPU_ISA says. Throws if the processor lacks that.
abi::CpuLevel chooseCpuLevel();
const char *nameOf(abi::CpuLevel level);
std::string processorName();

/// `wanted` if it is not 0, or else TCC_THREADS, or else one for each core that the process may
/// use.
int chooseThreads(int64_t wanted);

/// Rounds to nearest and keeps subnormals on this thread, whatever the caller has set, so that a
/// task gives the same bits on any thread.
class DefaultRounding {
public:
  DefaultRounding();
  DefaultRounding(const DefaultRounding &) = delete;
  DefaultRounding &operator=(const DefaultRounding &) = delete;
  ~DefaultRounding();

private:
  unsigned earlier;
};

/// For a loop that waits for another thread.
void pauseBriefly();

} // namespace tcc::runtime
