#include "tcc/Target/Toolchain.h"

#include "tcc/Support/Error.h"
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

/// NVIDIA's wheels put a toolkit under site-packages: nvidia/cu13, or nvidia/cuda_nvcc for CUDA 12.
void addWheels(Paths &roots, const fs::path &environment) {
  if (environment.empty())
    return;
  std::error_code ignored;
  std::set<fs::path> pythons;
  for (const fs::directory_entry &entry : fs::directory_iterator(environment / "lib", ignored))
    if (entry.path().filename().native().starts_with("python"))
      pythons.insert(entry.path());
  for (const fs::path &python : pythons)
    for (const char *wheel : {"cu13", "cuda_nvcc"})
      roots.push_back(python / "site-packages/nvidia" / wheel);
}

Paths toolkits() {
  Paths roots = {fromEnvironment("CUDA_HOME"), fromEnvironment("CUDA_PATH"),
                 prefixOf(onPath("ptxas")), TCC_BUILD_TOOLKIT, "/usr/local/cuda"};
  roots.push_back(fromEnvironment("CONDA_PREFIX"));
  addWheels(roots, ownPrefix());
  addWheels(roots, fromEnvironment("VIRTUAL_ENV"));
  addWheels(roots, fromEnvironment("CONDA_PREFIX"));
  addWheels(roots, onPath("python3").parent_path().parent_path());
  std::erase(roots, fs::path());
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
