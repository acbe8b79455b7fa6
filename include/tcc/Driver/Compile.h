// The compiler as a library. Calls share no state, so several threads may make them at once.
//
// Each function that takes `messages` reports there, as "file:line: error: ...", and returns
// whether it succeeded. None of those throws.
#pragma once

#include "tcc/Import/SizeLimit.h"
#include "tcc/Import/SourceLine.h"
#include "tcc/Run/Run.h"
#include "tcc/Target/Cuda/Arch.h"
#include "tcc/Target/Toolchain.h"
#include "tcc/Train/Options.h"
#include "tcc/Transforms/Float8Options.h"

#include <functional>
#include <memory>

namespace tcc {

enum class Mode : uint8_t { Infer, Grad, Train };

/// The forms that a program passes through, in order.
enum class Form : uint8_t { Aten, Prim, Kernel, Plan, Ptx, Object, SharedLibrary };

struct ModelFile {
  std::filesystem::path path;
  /// The name of its entry. By default that is "forward", or among several files the stem.
  std::string entry;
};

struct CompileOptions {
  /// One or more .pt2 files, whose entries share state; or one .mlir file in any form up to Plan.
  std::vector<ModelFile> models;
  /// Pairs of parameters that are one tensor.
  std::vector<std::pair<std::string, std::string>> ties;
  std::vector<SizeLimit> minSizes, maxSizes;
  /// Where the user vouches for the gradient that the file gives.
  std::vector<SourceLine> trustedLines;
  /// Custom ops, such as "my::op", that write to no argument; and those with a backward in C.
  std::vector<std::string> customPure, customBackward;
  /// The files and -l flags that define them, for a shared library.
  std::vector<std::string> link;

  Mode mode = Mode::Infer;
  /// The outputs that take a gradient; by default, all that can.
  std::optional<std::vector<int64_t>> gradOutputs;
  /// Globs of parameters that get no gradient.
  std::vector<std::string> freeze;
  TrainOptions train;
  Float8Options float8;
  /// 4 or 8 to quantize weights, and globs of the layers; by default, all linear ones.
  int64_t quantizedBits = 0;
  std::vector<std::string> quantizedLayers;
  /// The most device memory, in bytes; 0 asks for the least that is possible.
  std::optional<int64_t> memoryBudget;
  /// The budget may be met by moving tensors to the host's memory.
  bool offloads = false;
  /// Each gets a cubin and PTX. If it is empty they are `defaultArchs`, unless `forCpu`.
  std::vector<Arch> archs;
  bool forCpu = false;
  /// If set, the only cubin is the one that a device with this architecture number would load.
  std::optional<int> deviceArch;
  /// If set, the only CPU code is for this abi::CpuLevel.
  std::optional<int> cpuLevel;
  /// AddressSanitizer checks the CPU code.
  bool sanitizes = false;
  uint64_t seed = 0;
  bool tf32 = false;
  bool exactRounding = false;
  /// A file from `tune`, if not empty.
  std::filesystem::path tuning;
  /// Tuning may choose code whose sums run in another order each time.
  bool allowAtomics = false;

  Form emit = Form::Object;
  /// An object or shared library gets its header beside it. If this is empty, text goes to the
  /// standard output and an object is dropped.
  std::filesystem::path output;
  /// Starts the object's symbols. By default it is the stem of `output`.
  std::string name;
  /// Whether MLIR text carries source lines.
  bool printLocations = true;
  std::filesystem::path report;
  std::filesystem::path depfile;
  /// What the outputs depend on beside the model.
  std::vector<std::filesystem::path> otherInputs;

  Toolchain toolchain;
  /// 0 takes one for each core.
  unsigned threads = 0;
  /// Obeys the process's --mlir-* flags; see `applyMlirFlags`.
  bool useMlirFlags = false;
  /// Called after each stage.
  std::function<void(std::string_view stage, double seconds)> onStage;
  /// Called once a fault of tcc's own has been reported.
  std::function<void()> onInternalError;

  bool isForCpuOnly() const { return forCpu && archs.empty(); }
  const std::filesystem::path &firstModel() const { return models.front().path; }
};

/// For a program that is text already. It throws tcc::Error if they have one that needs a .pt2
/// file.
void refuseImportFlags(const CompileOptions &options);

bool compile(const CompileOptions &options, std::ostream &messages);

/// Compiles the model, whose options name no output. Without ptxas it stops before the PTX.
bool check(const CompileOptions &options, std::ostream &messages);

/// Writes the signature, state, architectures and memory of a model, an object or a shared library.
bool inspect(CompileOptions options, std::ostream &text, std::ostream &messages);

/// Writes what is found and what is missing. Returns whether that is enough to compile an object.
bool doctor(const Toolchain &toolchain, std::ostream &text);

/// Those of `names`, such as "aten::add_.Tensor", that tcc takes. If there are none to choose from,
/// every operator that has a definition of its own.
std::vector<std::string> supportedOperators(std::vector<std::string> names);

using OpenDevice = std::unique_ptr<tcc_device, decltype(&tcc_device_close)>;
/// A GPU or the simulator, for a command that tests GPU code. Throws tcc::Error.
OpenDevice openDevice(tcc_backend backend, int ordinal);

/// Whether `run` takes this file as it is.
bool isCompiledLibrary(const std::filesystem::path &model);

/// The .pt2 files of the model, and then `weights`, which override them.
std::vector<std::filesystem::path> withOwnWeights(const CompileOptions &options,
                                                  std::vector<std::filesystem::path> weights);

/// Times the model's candidates on the device, and writes the fastest to `options.output`. It
/// forks, so the process must have no other threads and no open device.
bool tune(const CompileOptions &options, RunOptions how, std::ostream &messages);

/// Compiles the model, unless it is a shared library, and runs it. It chooses the library and the
/// output itself, and takes the weights that the .pt2 files hold.
bool run(CompileOptions options, RunOptions how, std::ostream &messages);

} // namespace tcc
