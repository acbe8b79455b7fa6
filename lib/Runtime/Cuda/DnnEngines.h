#pragma once

#include "DnnDescriptors.h"

#include <functional>
#include <optional>

namespace tcc::runtime {

/// Tells an operation graph, a heuristic or an execution plan which device it is for.
using NameDevice = std::function<void(DnnDescriptor &)>;

/// The engines of cuDNN for one operation that keep tcc's promises, best first. The chosen one is
/// the first that builds, fits in the workspace and has not been refused.
class DnnEngines {
public:
  struct Rules {
    bool allowsTensorCores, prefersTensorCores;
    int64_t workspaceBytes;
    int64_t offer; ///< As in abi::Step.
    /// What the knob CUDNN_KNOB_TYPE_STAGES must be.
    std::optional<int64_t> stages = std::nullopt;
  };

  /// `describe` adds the operation, and leaves it to be finalized.
  DnnEngines(const Cudnn &dnn, const NameDevice &nameDevice, Rules rules,
             const std::function<DnnDescriptor &(DnnDescriptors &)> &describe);

  /// Null if no engine is left.
  const DnnDescriptor *executionPlan() const { return chosen; }
  bool usesTensorCores() const { return chosen && engines[tried - 1].usesTensorCores; }
  void chooseNext();
  /// For the log.
  std::string outcome() const;

  /// Why the latest engine failed, or why there was none.
  std::string refusal = "no engine is deterministic and keeps the precision";

private:
  struct Engine {
    const DnnDescriptor *configuration, *engine;
    bool usesTensorCores;
  };

  cudnnStatus_t finalizeForDevice(DnnDescriptor &descriptor) const;
  void rank(const DnnDescriptor &operation);
  std::vector<const DnnDescriptor *> listOf(const DnnDescriptor &owner,
                                            cudnnBackendAttributeName_t name,
                                            cudnnBackendDescriptorType_t type, int64_t most);
  bool isForbidden(cudnnBackendNumericalNote_t note) const;
  void consider(const DnnDescriptor &configuration);
  const DnnDescriptor *withStages(const Engine &engine, int64_t stages);
  void build(const DnnDescriptor &configuration);

  const Cudnn &dnn;
  const NameDevice &nameDevice;
  Rules rules;
  DnnDescriptors descriptors;
  std::vector<Engine> engines;
  size_t tried = 0;
  const DnnDescriptor *chosen = nullptr;
};

} // namespace tcc::runtime
