// The model of a run: on its device, with its weights, its checkpoint and its settings.
#pragma once

#include "Ports.h"

#include <memory>

namespace tcc::running {

class Model {
public:
  /// Gives each port device memory, which lasts as long as the model. Throws tcc::Error.
  Model(const Api &api, const RunOptions &options, const Entries &entries, Ports &ports,
        std::vector<int64_t> sizes, std::ostream &notes);

  /// Waits for the call, and throws if it met a fault.
  void call(const Entry &entry) const;
  /// The same, and returns the seconds that it took on the device.
  double timeCall(const Entry &entry) const;
  void upload(const Port &port, std::string_view bytes) const;
  std::string download(const Port &port) const;
  /// Of a padded port, without the padding.
  std::vector<int64_t> realShape(const Port &port) const;

  tcc_device *device() const { return ownDevice.get(); }
  tcc_model *handle() const { return model.get(); }

private:
  void openDevice();
  void joinThreads();
  void create();
  void loadWeights() const;
  void applySeed(uint64_t seed) const;
  void allocate(const Entries &entries);
  std::vector<void *> argumentsOf(const Entry &entry) const;

  const Api &api;
  const RunOptions &options;
  std::ostream &notes;
  Ports &ports;
  std::vector<int64_t> sizes;
  std::unique_ptr<tcc_device, void (*)(tcc_device *)> ownDevice{nullptr, api.tcc_device_close};
  std::unique_ptr<tcc_group, void (*)(tcc_group *)> group{nullptr, api.tcc_group_leave};
  std::unique_ptr<tcc_model, void (*)(tcc_model *)> model{nullptr, api.tcc_model_destroy};
  void *saved = nullptr;
};

} // namespace tcc::running
