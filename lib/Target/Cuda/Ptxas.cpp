#include "Lowering.h"
#include "tcc/Target/Parallel.h"
#include "tcc/Target/Scratch.h"

using llvm::StringRef;

namespace tcc {

/// The number just before `unit` in `line`, or 0.
static int64_t numberBefore(StringRef line, StringRef unit) {
  size_t end = line.find(unit);
  int64_t number = 0;
  if (end == StringRef::npos || line.take_front(end).rsplit(' ').second.getAsInteger(10, number))
    return 0;
  return number;
}

using Resources = llvm::StringMap<KernelResources>;

/// Reads the output of `ptxas -v`. A function that a kernel calls is listed after the kernel, and
/// its spills count as the kernel's.
static Resources readResources(StringRef log) {
  Resources resources;
  KernelResources *kernel = nullptr;
  for (StringRef line : llvm::split(log, '\n')) {
    if (StringRef rest = line.split("Compiling entry function '").second; !rest.empty())
      kernel = &resources[rest.split('\'').first];
    if (!kernel)
      continue;
    kernel->spillBytes +=
        numberBefore(line, " bytes spill stores") + numberBefore(line, " bytes spill loads");
    kernel->registers += numberBefore(line, " registers");
    kernel->sharedBytes += numberBefore(line, " bytes smem");
  }
  return resources;
}

static Resources runPtxas(const Assembler &assembler, StringRef ptx, std::string &cubin) {
  Scratch scratch;
  std::vector<std::string> arguments = {"-v",
                                        "-arch",
                                        assembler.arch.name(),
                                        "-o",
                                        scratch.pathOf("k.cubin"),
                                        scratch.write("k.ptx", ptx)};
  if (!assembler.optimizes)
    arguments.emplace_back("-O0");
  std::string log;
  try {
    log = scratch.run(assembler.ptxas, arguments);
  } catch (const Error &error) {
    // Too old a ptxas complains of the first lines, which name a version and a target.
    StringRef text = error.what();
    if (text.contains("k.ptx, line") && !text.contains(".version") && !text.contains(".target"))
      throw std::logic_error(error.what());
    throw;
  }
  require(std::filesystem::exists(scratch.pathOf("k.cubin")), assembler.ptxas.string(),
          " wrote no cubin");
  cubin = scratch.read("k.cubin");
  return readResources(log);
}

/// ptxas spills a few registers if one more block then fits on a multiprocessor. This tells it that
/// one block is enough, for the kernels that spilled; for all, it would up to double their
/// registers.
static std::string withRoomForSpills(std::string ptx, const Resources &resources) {
  for (const auto &kernel : resources) {
    size_t body = ptx.find("\n{", ptx.find(".entry " + kernel.getKey().str() + "("));
    if (kernel.getValue().spillBytes > 0 && body != std::string::npos)
      ptx.insert(body, "\n.minnctapersm 1");
  }
  return ptx;
}

static std::string ptxFor(const DeviceModule &module, Arch arch) {
  auto image = llvm::find_if(module.images, [&](const DeviceModule::Image &image) {
    return image.kind == abi::ImageKind::Ptx && image.arch == arch.ptxArch().number;
  });
  return StringRef(image->bytes).drop_back().str();
}

void assemble(mlir::MLIRContext &context, DeviceCode &code, llvm::ArrayRef<Assembler> assemblers) {
  for (DeviceModule &module : code.modules)
    for (const Assembler &assembler : llvm::reverse(assemblers))
      module.images.insert(module.images.begin(),
                           {abi::ImageKind::Cubin, assembler.arch.number, assembler.arch.specific});
  std::vector<Resources> results(code.modules.size() * assemblers.size());
  runTasks(context, results.size(), [&](size_t task) {
    DeviceModule &module = code.modules[task / assemblers.size()];
    std::string &cubin = module.images[task % assemblers.size()].bytes;
    const Assembler &assembler = assemblers[task % assemblers.size()];
    std::string ptx = ptxFor(module, assembler.arch);
    results[task] = runPtxas(assembler, ptx, cubin);
    if (std::string roomier = withRoomForSpills(ptx, results[task]); roomier != ptx)
      results[task] = runPtxas(assembler, roomier, cubin);
  });

  for (const Resources &result : results) {
    for (const auto &kernel : result) {
      KernelResources &most = code.resources[kernel.getKey()];
      most.registers = std::max(most.registers, kernel.getValue().registers);
      most.sharedBytes = std::max(most.sharedBytes, kernel.getValue().sharedBytes);
      most.spillBytes = std::max(most.spillBytes, kernel.getValue().spillBytes);
    }
  }
}

} // namespace tcc
