#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tcc::runtime {

class Executor;

/// NVTX ranges for a program's calls and steps, in the domain "tcc". Unless a tool such as Nsight
/// Systems is attached, a range costs the test of two null pointers.
class Trace {
public:
  /// Open for as long as it lives.
  class Range {
  public:
    Range(const Trace &trace, const std::string &label);
    Range(const Range &) = delete;
    Range &operator=(const Range &) = delete;
    ~Range();

  private:
    void *domain;
  };

  explicit Trace(const Executor &executor);

  Range call(int64_t entry) const { return {*this, callLabels[entry]}; }
  Range step(int64_t entry, int64_t step) const { return {*this, stepLabels[entry][step]}; }

private:
  void *domain;
  std::vector<std::string> callLabels;
  std::vector<std::vector<std::string>> stepLabels;
};

} // namespace tcc::runtime
