#pragma once

#include "Dispatcher.h"
#include "State.h"

namespace tcc::runtime {

/// A program on a device, with its state and workspace. It checks each call before it runs it.
class Model {
public:
  /// `group` is null unless the program uses ranks.
  Model(const abi::Program &program, const std::shared_ptr<Device> &device,
        const std::shared_ptr<Group> &group, uint64_t flags, const Model *donor);
  Model(const Model &) = delete;
  Model &operator=(const Model &) = delete;
  ~Model();

  tcc_device &device() { return deviceHandle; }
  tcc_group *group() { return groupHandle.shared ? &groupHandle : nullptr; }
  State &state() { return heldState; }
  const abi::Program &tables() const { return program; }
  Dispatcher &dispatcher() { return callDispatcher; }
  const Dispatcher &dispatcher() const { return callDispatcher; }

  void bindWorkspace(CUdeviceptr address, size_t bytes);
  void reserveWorkspace(const int64_t *symbols);

  void call(int64_t entry, void *const *arguments, const int64_t *symbols, CUdeviceptr saved,
            CUstream stream);
  void check(CUstream stream);
  void broadcastState();

private:
  /// Memory that a call uses: a port, or else the saved block or the workspace.
  struct Region {
    CUdeviceptr start;
    size_t bytes;
    bool written;
    int64_t port;
    const char *name = nullptr; ///< Only if it is not a port.
  };

  void prepareRanks(CUstream stream);
  void collectRegions(const abi::Entry &entry, void *const *arguments, CUdeviceptr saved);
  void use(const Region &region);
  void rejectOverlap();
  std::string describeRegion(const Region &region) const;

  const abi::Program &program;
  tcc_device deviceHandle;
  tcc_group groupHandle;
  bool isBroadcast = false;
  Executor executor;
  State heldState;
  std::optional<Allocation> ownedWorkspace;
  CUdeviceptr workspace = 0;
  size_t workspaceBytes = 0;
  Dispatcher callDispatcher; ///< Its graphs go before the kernels and memory that they name.
  // Kept between calls, so that a call does not allocate.
  Sizes sizes;
  std::vector<CUdeviceptr> portAddresses;
  std::vector<Region> regions;
};

} // namespace tcc::runtime
