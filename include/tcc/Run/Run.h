#pragma once

#include <cstdint>
#include <filesystem>
#include <iosfwd>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tcc/runtime.h"

namespace tcc {

struct RunOptions {
  /// A compiled NAME.so, which holds its own copy of the runtime.
  std::filesystem::path library;
  /// The forward or step to call. If empty, the first.
  std::string entry;
  /// Sources of weights, the .pt2 files first if there are any. Later ones override earlier ones.
  std::vector<std::filesystem::path> weights;
  /// As TCC_WEIGHTS_PARTIAL and TCC_WEIGHTS_SEPARATE.
  bool partialWeights = false, separateWeights = false;
  /// A file from safetensors, numpy.savez or torch.save. May be empty if the model takes no inputs.
  std::filesystem::path inputs;
  /// The safetensors file to write. If empty, the results are dropped.
  std::filesystem::path outputs;
  /// TCC_BACKEND_DEFAULT follows TCC_DEVICE here too, but means auto when that is unset.
  tcc_backend backend = TCC_BACKEND_DEFAULT;
  /// Every call takes the same input tensors. As in a Python loop, it finds them and the state as
  /// the last call left them.
  int64_t steps = 1;
  /// Replaces the seed that the library was compiled with, or that of `resume` if it differs.
  std::optional<uint64_t> seed;

  /// In a training step, all but the last of these are calls of its accumulate entry.
  int64_t microBatches = 1;
  /// A checkpoint to start from, if not empty. It overrides `weights`.
  std::filesystem::path resume;
  /// The checkpoint to write after the last step, if not empty. It may be `resume`.
  std::filesystem::path checkpoint;
  /// The folder that gets the LoRA adapter after the last step, if not empty.
  std::filesystem::path adapter;
  /// Values by name, such as "lr". They override the compiled ones and those of `resume`.
  std::map<std::string, double> hyperparameters;
  /// Each rank has a path of its own for these. Otherwise only rank 0 writes them.
  bool outputsAreOwn = false, checkpointIsOwn = false, profileIsOwn = false;

  /// For ranks that are threads of this process. With a count of 0 the launcher's variables decide.
  struct {
    int rank = 0, count = 0;
  } threadRank;

  /// If not null, each step is timed, and the times by module and by line are printed here.
  std::ostream *profile = nullptr;
  /// With `profile`, a JSON file that gets the times too, if not empty.
  std::filesystem::path profileFile;
  /// A libtcc_runtime.so that runs a library whose own runtime is from an earlier release.
  std::filesystem::path spareRuntime;

  /// Finds a wrong path before a long run. The caller will write `another`. Throws tcc::Error.
  void checkDestinations(const std::filesystem::path &another = {}) const;
};

/// Whether `tcc run` chooses the device, as TCC_BACKEND_AUTO does.
bool choosesDevice(tcc_backend backend);

/// The execution half of `tcc run`: takes `steps` steps and writes the results.
/// When the backend is auto, `notes` learns which device was taken. Returns how the calls were
/// launched. Throws tcc::Error.
tcc_call_counts runLibrary(const RunOptions &options, std::ostream &notes);

} // namespace tcc
