#include "Messages.h"
#include "tcc/Driver/Compile.h"
#include "tcc/Formats/Paths.h"
#include "tcc/Support/Error.h"
#include "tcc/Target/Scratch.h"
#include "tcc/Target/Toolchain.h"

#include "llvm/ADT/STLExtras.h"

namespace tcc {
namespace {

/// Puts this process's rank in place of each "{rank}", and returns whether there was one.
bool fillInRank(std::filesystem::path &path) {
  constexpr std::string_view field = "{rank}";
  std::string text = path;
  if (text.find(field) == std::string::npos)
    return false;
  int rank = 0;
  if (tcc_launcher_rank(&rank, nullptr) != TCC_OK)
    fail(tcc_last_error());
  for (size_t at = text.find(field); at != std::string::npos; at = text.find(field))
    text.replace(at, field.size(), std::to_string(rank));
  path = text;
  return true;
}

void fillInRanks(CompileOptions &options, RunOptions &how) {
  how.outputsAreOwn = fillInRank(how.outputs);
  how.checkpointIsOwn = fillInRank(how.checkpoint);
  how.profileIsOwn = fillInRank(how.profileFile);
  for (std::filesystem::path *path : {&options.report, &how.inputs, &how.resume})
    fillInRank(*path);
  std::ranges::for_each(options.models, fillInRank, &ModelFile::path);
  std::ranges::for_each(how.weights, fillInRank);
}

OpenDevice open(tcc_backend backend, int ordinal) {
  tcc_device *device = nullptr;
  if (tcc_device_open(backend, ordinal, &device) != TCC_OK)
    fail(tcc_last_error());
  return {device, tcc_device_close};
}

/// The one that the compiled library will take too.
OpenDevice openDeviceToRun(const CompileOptions &options, tcc_backend backend) {
  int ordinal = options.train.parallel.isOn ? TCC_RANK_DEVICE : 0;
  if (!choosesDevice(backend))
    return open(backend, ordinal);
  // Text has often been lowered for a GPU already.
  bool needsGpuCode = !options.archs.empty() || options.train.parallel.isOn ||
                      !options.tuning.empty() || hasEnding(options.firstModel(), ".mlir");
  if (needsGpuCode && !options.forCpu)
    return open(TCC_BACKEND_AUTO, ordinal);
  if (options.isForCpuOnly())
    return open(TCC_BACKEND_CPU, ordinal);
  tcc_device *gpu = nullptr;
  tcc_status status = tcc_device_open(TCC_BACKEND_CUDA, ordinal, &gpu);
  require(status == TCC_OK || status == TCC_NO_DEVICE, tcc_last_error());
  return gpu ? OpenDevice(gpu, tcc_device_close) : open(TCC_BACKEND_CPU, ordinal);
}

void compileAndRun(CompileOptions &options, RunOptions &how, std::ostream &messages) {
  require(!hasEnding(options.firstModel(), ".o"), "cannot run the object ",
          options.firstModel().string(), "; give its .pt2, or compile that with -o NAME.so");
  how.checkDestinations(options.report);

  // It stays open, since a GPU's context is slow to make again.
  OpenDevice device = openDeviceToRun(options, how.backend);
  bool isCpu = tcc_device_backend(device.get()) == TCC_BACKEND_CPU;
  int arch = tcc_device_arch(device.get());
  require(!isCpu || !options.train.parallel.isOn,
          "--data-parallel is for GPUs; test it with --device=sim");
  if (options.archs.empty() && !options.forCpu) {
    options.forCpu = isCpu;
    if (!isCpu)
      options.archs = options.toolchain.archsToRunOn({arch});
  }
  if (options.report.empty())
    (isCpu ? options.cpuLevel : options.deviceArch) = arch;
  Scratch scratch;
  options.seed = 0; // The run sets it.
  options.emit = Form::SharedLibrary;
  options.output = how.library = scratch.pathOf("model.so");
  if (!compile(options, messages))
    throw AlreadyReported();
  how.weights = withOwnWeights(options, how.weights);
  runLibrary(how, messages);
}

} // namespace

OpenDevice openDevice(tcc_backend backend, int ordinal) {
  OpenDevice device = open(choosesDevice(backend) ? TCC_BACKEND_AUTO : backend, ordinal);
  require(tcc_device_backend(device.get()) != TCC_BACKEND_CPU,
          "this command is for GPU code; give --device=cuda or --device=sim");
  return device;
}

std::vector<std::filesystem::path> withOwnWeights(const CompileOptions &options,
                                                  std::vector<std::filesystem::path> weights) {
  if (!hasEnding(options.firstModel(), ".mlir"))
    for (const ModelFile &model : llvm::reverse(options.models))
      weights.insert(weights.begin(), model.path);
  return weights;
}

bool isCompiledLibrary(const std::filesystem::path &model) { return hasEnding(model, ".so"); }

bool run(CompileOptions options, RunOptions how, std::ostream &messages) {
  return attempt(messages, [&] {
    fillInRanks(options, how);
    how.library = options.firstModel();
    if (!isCompiledLibrary(options.firstModel()))
      return compileAndRun(options, how, messages);
    how.spareRuntime = findSharedRuntime();
    runLibrary(how, messages);
  });
}

} // namespace tcc
