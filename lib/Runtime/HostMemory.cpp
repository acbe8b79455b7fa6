#include "HostMemory.h"

#include "Failure.h"
#include "tcc/Support/Units.h"

#include <fstream>
#include <limits>
#include <utility>

namespace tcc::runtime {
namespace {

constexpr int64_t unlimited = std::numeric_limits<int64_t>::max();

/// The number after `key` in one of the kernel's lists, or the file's only number.
std::optional<int64_t> numberIn(const std::string &path, std::string_view key = "") {
  std::ifstream file(path);
  for (std::string word; word != key && file >> word;)
    continue;
  int64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

/// What the container's limit leaves, once the kernel has dropped the files that it caches.
int64_t availableInGroup() {
  std::string folder = "/sys/fs/cgroup/";
  std::optional<int64_t> limit = numberIn(folder + "memory.max");
  return limit ? *limit - numberIn(folder + "memory.current").value_or(0) +
                     numberIn(folder + "memory.stat", "file").value_or(0)
               : unlimited;
}

} // namespace

size_t hostBlockBytes(const abi::Program &program) {
  int64_t most = 0;
  for (abi::Entry entry : program.entries)
    most = std::max(most, entry.hostBytes);
  return most;
}

void requireHostMemory(size_t bytes) {
  if (bytes == 0)
    return;
  std::optional<int64_t> kibibytes = numberIn("/proc/meminfo", "MemAvailable:");
  int64_t available = std::min(kibibytes ? *kibibytes * 1024 : unlimited, availableInGroup());
  if (std::cmp_greater(bytes, available))
    failWith(TCC_OUT_OF_MEMORY, "the model offloads ", formatBytes(static_cast<int64_t>(bytes)),
             " to the host, which has only ", formatBytes(available),
             " of memory available; compile it with a larger --memory-budget, or free some");
}

} // namespace tcc::runtime
