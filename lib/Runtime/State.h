#pragma once

#include "Distributed/Group.h"
#include "Entries.h"

#include <atomic>
#include <functional>
#include <map>
#include <optional>
#include <span>

namespace tcc::runtime {

/// The tensors that a model holds between calls: its state and its parameters' gradients.
class State {
public:
  struct Memory {
    std::shared_ptr<Allocation>
        owned; ///< Null if it is the caller's. Batched projections share one.
    Address address = 0;
    std::atomic<bool> hasValue = false; ///< Models on other threads may share the memory.
    /// See Revision.
    std::atomic<uint64_t> revision = 0;
    std::atomic<bool> isExposed = false;

    void markWritten() {
      hasValue = true;
      ++revision;
    }
  };

  struct Tensor {
    int64_t portIndex;
    abi::Port port;
    std::vector<int64_t> shape;
    size_t bytes;
    /// False if it is empty, or a constant that nothing reads and that no weights would hold.
    bool needsValue;
    std::shared_ptr<Memory> memory; ///< Null until the caller binds it.
    /// Unless it is sharded, these are `bytes` and 0. The shape is always that of the whole.
    size_t wholeBytes, offset = 0;

    bool isSharded() const { return (port.flags & TCC_PORT_SHARDED) != 0; }
    bool isOnHost() const { return bytes > 0 && (port.flags & TCC_PORT_ON_HOST) != 0; }
    /// Throws if the tensor has no memory yet.
    Address address() const;
    bool isReady() const { return !needsValue || (memory && memory->hasValue); }
    void requireSize(size_t givenBytes) const;
    void requireValue() const;
    std::string type() const { return formatType(dtypeOf(port), shape); }
    void bind(Address address, size_t givenBytes, bool hasValue);
  };

  /// `flags` are those of tcc_options. `donor`, if not null, shares its state of the same names.
  /// `group` is null unless the program uses ranks.
  State(std::shared_ptr<Device> device, std::shared_ptr<Group> group, const abi::Program &program,
        const PortUse &use, uint64_t flags, const State *donor);

  const abi::Program &tables() const { return program; }
  Group *group() const { return ranks.get(); }
  /// Whether the ranks are replicas, and there are several.
  bool hasReplicas() const { return isReplicated(program) && ranks->size() > 1; }
  bool isResumed() const { return resumed; }
  void markResumed() {
    resumed = true;
    unsentShards.clear();
  }

  /// On rank 0, between loading weights and the next call: reads the whole of each sharded
  /// parameter and master weight, for the other ranks.
  std::map<const Tensor *, std::function<std::string()>> unsentShards;

  std::span<const Tensor> values() const { return stateTensors; }
  std::span<const Tensor> gradients() const { return gradientTensors; }
  /// These take any of a tied parameter's names, and throw if there is no such tensor. The
  /// module's own state hides other state of the same name.
  Tensor &value(std::string_view name);
  Tensor &gradient(std::string_view name);

  /// These wait for the device first.
  void read(const Tensor &tensor, std::span<char> bytes) const;
  void write(const Tensor &tensor, std::string_view bytes) const;
  void seed(uint64_t seed) const;
  /// Gives state that the module does not have its first value again.
  void reset(const Tensor &tensor) const;
  /// The value of an i64 scalar of the optimizer, if the model has it.
  std::optional<int64_t> counter(std::string_view name) const;
  /// A checkpoint is the same for any number of ranks. `store` gives what it holds of a tensor that
  /// is not sharded, and `restore` takes this rank's part of what it holds.
  std::string store(const Tensor &tensor) const;
  void restore(const Tensor &tensor, std::string_view stored) const;

  void setHyperparameter(std::string_view name, double value, tcc_stream stream) const;
  double getHyperparameter(std::string_view name, tcc_stream stream) const;

private:
  using Index = std::map<std::string, size_t, std::less<>>;

  void addState(Tensor tensor, const State *donor);
  /// Gives memory to the parameters, buffers and constants that have none.
  void allocateModuleState();
  /// The one of this name, or else that of each group of parameters.
  std::vector<const Tensor *> hyperparameters(std::string_view name) const;
  void initialize(const Tensor &tensor) const;
  std::shared_ptr<Memory> allocate(const Tensor &tensor) const;
  /// The memory of this model's state that `wanted`, of another model, shares. Null if none.
  std::shared_ptr<Memory> lend(const Tensor &wanted) const;
  void seed(const Tensor &tensor, uint64_t seed) const;
  /// What this rank adds to the seed, for random numbers of its own.
  uint64_t seedOffset() const;

  std::shared_ptr<Device> device;
  std::shared_ptr<Group> ranks;
  bool resumed = false;
  const abi::Program &program;
  std::vector<Tensor> stateTensors, gradientTensors;
  /// An index for each namespace, under its first role.
  std::map<tcc_role, Index> stateByName;
  Index gradientByName;
};

} // namespace tcc::runtime
