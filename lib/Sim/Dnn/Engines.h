#pragma once

#include "Dnn/Fused.h"

#include <variant>

namespace tcc::sim::dnn {

using Operation = std::variant<Convolution, Fused>;

struct Knob {
  cudnnBackendKnobType_t type;
  int64_t value;
  bool operator==(const Knob &) const = default;
};

/// The simulator ranks first the engines that a careless caller would regret.
struct Engine {
  Operation operation;
  std::vector<cudnnBackendNumericalNote_t> notes;
  int64_t workspaceBytes = 0;
  bool builds = true;        ///< Whether an execution plan can be made of it.
  bool isRankedFirst = true; ///< Among those that are otherwise the same.
  std::vector<Knob> knobs = {};
};

std::vector<Engine> rankEngines(const Operation &operation, cudnnBackendHeurMode_t mode);
/// The same engine under other knobs.
Engine configure(Engine engine, const std::vector<Knob> &knobs);

/// What a variant pack holds.
struct Pointers {
  std::map<int64_t, uint64_t> byId;
  uint64_t workspace = 0;
};

/// Checks a call of cudnnBackendExecute, and runs and counts it or adds it to the stream's capture.
/// A graph can run it only while `plan` lives.
void submit(Device &device, CUstream stream, const Engine &engine, const Pointers &pointers,
            const std::weak_ptr<void> &plan);

} // namespace tcc::sim::dnn
