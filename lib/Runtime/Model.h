#pragma once

#include "Dispatcher.h"
#include "State.h"

namespace tcc::runtime {

/// A program on a device, with its state and workspace. It checks each call before it runs it.
class Model {
public:
  /// `group` is null unless the program uses ranks.
  Model(const abi::Program &tables, const std::shared_ptr<Device> &device,
        const std::shared_ptr<Group> &group, const tcc_options &options, const Model *donor);
  Model(const Model &) = delete;
  Model &operator=(const Model &) = delete;
  ~Model();

  tcc_device &device() { return deviceHandle; }
  tcc_group *group() { return groupHandle.shared ? &groupHandle : nullptr; }
  State &state() { return heldState; }
  const abi::Program &tables() const { return program; }
  const Tuning &tuning() const { return executor.tuning(); }
  Dispatcher &dispatcher() { return callDispatcher; }
  const Dispatcher &dispatcher() const { return callDispatcher; }

  void bindWorkspace(Address address, size_t bytes);
  /// For all entries, or for one.
  void reserveWorkspace(const int64_t *symbols);
  void reserveWorkspace(const int64_t *symbols, int64_t entry);

  void call(int64_t entry, void *const *arguments, const int64_t *symbols, Address saved,
            tcc_stream stream);
  void check(tcc_stream stream);
  void broadcastState();

private:
  /// Memory that a call uses: a port, or else the saved block or the workspace.
  struct Region {
    Address start;
    size_t bytes;
    bool written;
    int64_t port;
    const char *name = nullptr; ///< Only if it is not a port.
  };

  /// An entry, with the tensors of the model that its calls need.
  struct EntryPoint {
    abi::Entry record;
    std::vector<const State::Tensor *> values, gradients;
  };

  EntryPoint makeEntryPoint(int64_t index) const;
  const abi::Entry &recordOf(int64_t entry) const;
  void growWorkspace(size_t bytes);
  void prepareRanks(tcc_stream stream);
  void collectRegions(const EntryPoint &entry, void *const *arguments, Address saved);
  void use(const Region &region);
  void rejectOverlap();
  std::string describeRegion(const Region &region) const;

  const abi::Program program;
  tcc_device deviceHandle;
  tcc_group groupHandle;
  bool isBroadcast = false;
  bool trustsWeights;
  Executor executor;
  PortUse portUse;
  State heldState;
  Allocation hostBlock;
  std::vector<EntryPoint> entries;
  std::optional<Allocation> ownedWorkspace;
  Address workspace = 0;
  size_t workspaceBytes = 0;
  Dispatcher callDispatcher; ///< Its graphs go before the kernels and memory that they name.
  // Kept between calls, so that a call does not allocate.
  Sizes sizes;
  std::vector<Address> portAddresses;
  std::vector<Revision> revisions;
  std::vector<Region> regions;
};

} // namespace tcc::runtime
