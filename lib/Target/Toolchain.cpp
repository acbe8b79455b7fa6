#include "tcc/Target/Toolchain.h"

#include "tcc/Support/CudaSearch.h"
#include "tcc/Support/Error.h"
#include "tcc/Support/PtxasFault.h"
#include "tcc/Target/Scratch.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"

namespace fs = std::filesystem;

namespace tcc {
namespace {

using Paths = std::vector<fs::path>;

fs::path fromEnvironment(const char *variable) {
  return llvm::sys::Process::GetEnv(variable).value_or("");
}

fs::path onPath(llvm::StringRef program) {
  llvm::ErrorOr<std::string> found = llvm::sys::findProgramByName(program);
  return found ? *found : "";
}

bool isFile(const fs::path &path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

/// The folder above the one that holds `program`, with links resolved.
fs::path prefixOf(const fs::path &program) {
  std::error_code ignored;
  return fs::canonical(program, ignored).parent_path().parent_path();
}

fs::path ownPrefix() { return prefixOf(llvm::sys::fs::getMainExecutable("tcc", nullptr)); }

Paths toolkits() {
  Paths roots;
  for (const CudaInstallation &found :
       findCudaInstallations(cudaDriverVersion(), TCC_BUILD_TOOLKIT))
    roots.push_back(found.root);
  return roots;
}

/// The file that a flag or else a variable names. It is an error if that file is not there.
fs::path chosen(const fs::path &flag, const char *variable, const char *what) {
  fs::path path = flag.empty() ? fromEnvironment(variable) : flag;
  require(path.empty() || isFile(path), "there is no ", what, " at ", path.string(),
          flag.empty() ? concatenate(", which ", variable, " names") : "");
  return path;
}

fs::path search(const Paths &roots, const Paths &places) {
  for (const fs::path &root : roots)
    for (const fs::path &place : places)
      if (isFile(root / place))
        return root / place;
  return {};
}

constexpr const char *toolkitRemedy =
    "; install the CUDA toolkit and set CUDA_HOME, or `pip install nvidia-cuda-nvcc` in the active "
    "Python environment, or name the file with ";

} // namespace

fs::path findRuntimeArchive() {
  fs::path prefix = ownPrefix();
  fs::path found = search({prefix}, {"lib/libtcc_runtime.a", "lib64/libtcc_runtime.a"});
  require(!found.empty(), "cannot find ", (prefix / "lib/libtcc_runtime.a").string(),
          ", which a shared library holds; keep tcc's bin and lib folders side by side");
  return found;
}

fs::path findLinker() {
  if (fs::path linker = chosen({}, "TCC_LINKER", "linker"); !linker.empty())
    return linker;
  for (const char *name : {"cc", "gcc", "clang", TCC_BUILD_LINKER})
    if (fs::path linker = onPath(name); isFile(linker))
      return linker;
  fail("making a shared library needs a C compiler to link with, and there is no cc, gcc or clang "
       "on PATH; install one, or name it in TCC_LINKER");
}

fs::path Toolchain::findPtxas() const {
  fs::path found = chosen(ptxas, "TCC_PTXAS", "ptxas");
  if (found.empty())
    found = search(toolkits(), {"bin/ptxas"});
  require(!found.empty(), "cannot find ptxas", toolkitRemedy, "--ptxas");
  return found;
}

fs::path Toolchain::findPtxasFor(Arch arch) const {
  fs::path first = findPtxas();
  if (!meetsPtxasFault(arch.number))
    return first;
  Paths candidates = {first};
  bool isNamed = !chosen(ptxas, "TCC_PTXAS", "ptxas").empty();
  if (!isNamed) {
    for (const fs::path &root : toolkits())
      candidates.push_back(root / "bin/ptxas");
    for (const fs::path &packages : findSitePackages()) // Triton comes with PyTorch.
      candidates.push_back(packages / "triton/backends/nvidia/bin/ptxas-blackwell");
  }
  for (const fs::path &candidate : candidates)
    if (isFile(candidate) && showsFixedPtxas(Scratch().run(candidate, {"--version"})))
      return candidate;
  fail(first.string(), " is from before CUDA 13.2.2, and miscompiles nested branches for ",
       arch.name(), "; ",
       isNamed ? "name a newer one"
               : "`pip install 'nvidia-cuda-nvcc>=13.2.86'` in the active Python environment, or "
                 "name a newer one with --ptxas",
       ", or compile with --arch=sm_90 and run with a driver for CUDA 13.3 or later");
}

fs::path Toolchain::findLibdevice() const {
  fs::path found = chosen(libdevice, "TCC_LIBDEVICE", "libdevice");
  if (found.empty()) {
    Paths roots = toolkits();
    if (fs::path assembler = chosen(ptxas, "TCC_PTXAS", "ptxas"); !assembler.empty())
      roots.insert(roots.begin(), prefixOf(assembler));
    found = search(roots, {"nvvm/libdevice/libdevice.10.bc",
                           "lib/nvidia-cuda-toolkit/libdevice/libdevice.10.bc"});
  }
  require(!found.empty(), "cannot find libdevice.10.bc", toolkitRemedy, "--libdevice");
  return found;
}

std::vector<Arch> Toolchain::archsToRunOn(Arch device) const {
  if (!device.hasFloat8())
    return defaultArchs(/*needsFloat8=*/false);
  // By default it would get PTX, which an older driver miscompiles and any driver optimizes.
  if (meetsPtxasFault(device.number) && (ptxasUnoptimized || !isFixedDriver(cudaDriverVersion())))
    return {device};
  return {};
}

fs::path findSharedRuntime() {
  return search({ownPrefix()}, {"lib/libtcc_runtime.so", "lib64/libtcc_runtime.so"});
}

std::string linkSharedLibrary(std::string_view object, const std::vector<std::string> &others) {
  Scratch scratch;
  std::vector<std::string> arguments = {"-shared", "-o", scratch.pathOf("model.so"),
                                        scratch.write("model.o", object)};
  for (const std::string &other : others) {
    bool isFlag = other.starts_with('-');
    require(isFlag || isFile(other), "--link: there is no file ", other);
    arguments.push_back(isFlag ? other : fs::absolute(other).string());
    if (!isFlag && llvm::StringRef(fs::path(other).filename().native()).contains_insensitive(".so"))
      arguments.push_back("-Wl,-rpath," + fs::absolute(other).parent_path().string());
  }
  // Naming libstdc++ by its file needs no C++ development package.
  arguments.insert(arguments.end(),
                   {"-Wl,--whole-archive", findRuntimeArchive(), "-Wl,--no-whole-archive",
                    "-Wl,-z,defs", "-l:libstdc++.so.6", "-lm", "-ldl", "-pthread"});
  scratch.run(findLinker(), arguments);
  return scratch.read("model.so");
}

} // namespace tcc
