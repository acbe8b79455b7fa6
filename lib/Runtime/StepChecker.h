#pragma once

#include "Executor.h"

#include <filesystem>

namespace tcc::runtime {

/// Runs steps one at a time to corner a fault, as TCC_SYNC, TCC_RECORD and TCC_COMPARE ask.
class StepChecker {
public:
  /// Null if the environment asks for nothing.
  static std::unique_ptr<StepChecker> fromEnvironment(Executor &executor, int rank);

  enum class Task : uint8_t { Wait, Record, Compare };
  StepChecker(Executor &executor, Task task, std::filesystem::path folder)
      : executor(executor), device(executor.device()), task(task), folder(std::move(folder)) {}

  /// Runs a step and waits for it. A failure names the step.
  void run(int64_t entry, int64_t step, const Frame &frame);

private:
  void clearResults(int64_t entry, int64_t step, const Frame &frame) const;
  std::string download(const abi::Result &result, const Frame &frame) const;
  void record(const abi::Step &step, const std::string &label, const Frame &frame) const;
  void compare(const abi::Step &step, bool allowsTf32, const std::string &label,
               const Frame &frame) const;
  std::filesystem::path currentFile() const;

  Executor &executor;
  const Device &device;
  Task task;
  std::filesystem::path folder;
  double leastTolerance = 0;
  int64_t calls = 0, stepsRun = 0;
};

} // namespace tcc::runtime
