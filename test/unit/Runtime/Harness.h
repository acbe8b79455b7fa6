#pragma once

#include "Sample.h"
#include "TestFiles.h"

namespace tcc::test {

using Floats = std::vector<float>;

inline void succeed(tcc_status status) { require(status == TCC_OK, tcc_last_error()); }

/// The message of a call that must have failed with `expected`.
inline std::string messageOf(tcc_status status, tcc_status expected = TCC_INVALID_ARGUMENT) {
  require(status == expected, "the status is ", status, ", not ", expected, ": ", tcc_last_error());
  return tcc_last_error();
}

inline std::vector<TensorToWrite> sampleWeights(const std::string &prefix = "") {
  return {tensor(prefix + "weight", {2, 3}, {1, 2, 3, 4, 5, 6}),
          tensor(prefix + "bias", {2}, {10, 20}), tensor(prefix + "table", {4}, {5, 6, 7, 8}),
          tensor<int64_t>(prefix + "calls", {}, {100}, DType::I64)};
}

inline std::vector<TensorToWrite> trainingWeights() {
  return {tensor("weight", {2, 2}, {1, 2, 3, 4}), tensor("mix", {2, 2}, {1, 0, 0, 1}),
          tensor("lr", {}, {77}), tensor("optimizer.step", {}, {88}),
          tensor<int64_t>("seen", {}, {10}, DType::I64)};
}

/// A model on a simulated device.
struct Harness {
  explicit Harness(Tables program = sampleModel(), tcc_options options = TCC_OPTIONS_INIT,
                   int ordinal = 0)
      : tables(std::move(program)) {
    succeed(tcc_device_open(TCC_BACKEND_SIM, ordinal, &options.device));
    tcc_status status = tcc_model_create(tables.handle(), &options, &model);
    tcc_device_close(options.device);
    succeed(status);
    device = tcc_model_device(model);
  }
  Harness(const Harness &) = delete;
  Harness &operator=(const Harness &) = delete;
  ~Harness() { tcc_model_destroy(model); }

  void *allocate(size_t bytes) const {
    void *memory = nullptr;
    succeed(tcc_device_allocate(device, bytes, &memory));
    return memory;
  }
  template <typename T = float> void *put(const std::vector<T> &values) const {
    void *memory = allocate(values.size() * sizeof(T));
    succeed(tcc_device_upload(device, memory, values.data(), values.size() * sizeof(T), nullptr));
    return memory;
  }
  template <typename T = float> std::vector<T> get(const void *memory, size_t count) const {
    std::vector<T> values(count);
    succeed(tcc_device_download(device, values.data(), memory, count * sizeof(T), nullptr));
    return values;
  }
  template <typename T = float>
  std::vector<T> held(const char *name, decltype(&tcc_model_state) find = tcc_model_state) const {
    void *memory = nullptr;
    size_t bytes = 0;
    succeed(find(model, name, &memory, &bytes));
    return get<T>(memory, bytes / sizeof(T));
  }

  tcc_status load(const std::vector<std::filesystem::path> &files, uint64_t flags = 0) const {
    std::vector<const char *> paths;
    paths.reserve(files.size());
    for (const auto &file : files)
      paths.push_back(file.c_str());
    return tcc_model_load_weights_with_flags(model, paths.data(), static_cast<int>(paths.size()),
                                             flags);
  }
  tcc_status call(int entry, const std::vector<void *> &arguments, int64_t n, void *saved) const {
    return tcc_model_call(model, entry, arguments.data(), &n, saved, nullptr);
  }

  /// Gives the sample model its weights and workspace.
  void prepare() const {
    succeed(load({folder.save("sample.safetensors", sampleWeights())}));
    int64_t largest = 8;
    succeed(tcc_model_reserve(model, &largest));
  }

  Tables tables;
  Folder folder;
  tcc_model *model = nullptr;
  tcc_device *device = nullptr;
};

} // namespace tcc::test
