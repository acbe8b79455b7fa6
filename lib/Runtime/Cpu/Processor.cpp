#include "Processor.h"

#include "Failure.h"
#include "tcc/Runtime/Environment.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cpuid.h>
#include <fstream>
#include <sched.h>
#include <thread>
#include <xmmintrin.h>

namespace tcc::runtime {
namespace {

using enum abi::CpuLevel;

bool has(abi::CpuLevel level) {
  unsigned unused = 0, basic = 0, extended = 0;
  __get_cpuid(1, &unused, &unused, &basic, &unused);
  __get_cpuid(0x80000001, &unused, &unused, &extended, &unused);
  bool hasAvx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                 __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2") &&
                 (basic & bit_F16C) && (basic & bit_MOVBE) && (extended & bit_LZCNT);
  bool hasAvx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                   __builtin_cpu_supports("avx512cd") && __builtin_cpu_supports("avx512dq") &&
                   __builtin_cpu_supports("avx512vl");
  return level == Baseline || (hasAvx2 && (level == Avx2 || hasAvx512));
}

int usableCores() {
  cpu_set_t allowed;
  int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                  ? CPU_COUNT(&allowed)
                  : static_cast<int>(std::thread::hardware_concurrency());
  // A container may see every core, and yet get the time of only a few.
  int64_t quota = 0, period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && quota > 0 && period > 0)
    cores = static_cast<int>(std::min<int64_t>(cores, (quota + period - 1) / period));
  return std::max(cores, 1);
}

} // namespace

const char *nameOf(abi::CpuLevel level) {
  return level == Baseline ? "sse2" : level == Avx2 ? "avx2" : "avx512";
}

abi::CpuLevel chooseCpuLevel() {
  std::string wanted = variable("TCC_CPU_ISA");
  if (wanted.empty())
    return has(Avx512) ? Avx512 : has(Avx2) ? Avx2 : Baseline;
  for (abi::CpuLevel level : {Baseline, Avx2, Avx512}) {
    if (wanted != nameOf(level))
      continue;
    if (!has(level))
      failWith(TCC_INCOMPATIBLE, "TCC_CPU_ISA is ", wanted, ", which this processor lacks");
    return level;
  }
  fail("TCC_CPU_ISA is '", wanted, "', but must be sse2, avx2 or avx512");
}

std::string processorName() {
  std::array<unsigned, 13> words{};
  for (size_t part = 0; part < 3; ++part)
    __get_cpuid(0x80000002 + part, &words[4 * part], &words[4 * part + 1], &words[4 * part + 2],
                &words[4 * part + 3]);
  std::string name = reinterpret_cast<const char *>(words.data());
  name.erase(name.find_last_not_of(' ') + 1);
  return name.empty() ? "x86-64" : name.substr(name.find_first_not_of(' '));
}

int chooseThreads(int64_t wanted) {
  constexpr int most = 1024;
  require(wanted >= 0 && wanted <= most, "the options ask for ", wanted,
          " threads, but must ask for 0 to ", most);
  std::string text = variable("TCC_THREADS");
  if (wanted > 0 || text.empty())
    return wanted > 0 ? static_cast<int>(wanted) : std::min(usableCores(), most);
  int threads = 0;
  auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), threads);
  require(problem == std::errc() && *end == '\0' && threads >= 1 && threads <= most,
          "TCC_THREADS is '", text, "', but must be a number from 1 to ", most);
  return threads;
}

DefaultRounding::DefaultRounding() : earlier(_mm_getcsr()) {
  if ((earlier & ~_MM_EXCEPT_MASK) != _MM_MASK_MASK)
    _mm_setcsr(_MM_MASK_MASK);
}

DefaultRounding::~DefaultRounding() {
  if ((earlier & ~_MM_EXCEPT_MASK) != _MM_MASK_MASK)
    _mm_setcsr(earlier);
}

void pauseBriefly() { _mm_pause(); }

} // namespace tcc::runtime
