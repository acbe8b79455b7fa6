#include "tcc/Support/CudaSearch.h"

#include <dlfcn.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <sstream>

namespace fs = std::filesystem;

namespace tcc {
namespace {

using Paths = std::vector<fs::path>;

/// A program with raised rights must not load code from where its caller says.
fs::path fromEnvironment(const char *variable) {
  const char *value = secure_getenv(variable);
  return value ? value : "";
}

/// The absolute folders of a list such as PATH.
Paths foldersIn(const char *variable) {
  Paths folders;
  std::istringstream list(fromEnvironment(variable).native());
  for (std::string folder; std::getline(list, folder, ':');)
    if (folder.starts_with('/'))
      folders.emplace_back(folder);
  return folders;
}

fs::path onPath(const char *program) {
  for (const fs::path &folder : foldersIn("PATH"))
    if (access((folder / program).c_str(), X_OK) == 0)
      return folder / program;
  return {};
}

fs::path resolved(const fs::path &path) {
  std::error_code ignored;
  return fs::canonical(path, ignored);
}

fs::path prefixOf(const fs::path &program) { return program.parent_path().parent_path(); }

/// The entries of `folder` whose names start so, in order.
Paths entriesOf(const fs::path &folder, std::string_view start = "") {
  Paths entries;
  std::error_code error;
  for (fs::directory_iterator at(folder, error), end; !error && at != end; at.increment(error))
    if (at->path().filename().native().starts_with(start))
      entries.push_back(at->path());
  std::ranges::sort(entries);
  return entries;
}

/// The number that follows `start` in the file's name, or 0.
int numberAfter(std::string_view start, const fs::path &file) {
  std::string name = file.filename();
  int number = 0;
  if (name.starts_with(start))
    std::from_chars(name.data() + start.size(), name.data() + name.size(), number);
  return number;
}

int majorOfToolkit(const fs::path &root) {
  for (const char *folder : {"lib64", "lib"})
    for (const char *name : {"libcudart.so.", "libcublasLt.so."})
      if (Paths found = entriesOf(root / folder, name); !found.empty())
        return numberAfter(name, found.front());
  return 0;
}

/// The wheels of CUDA 13 share nvidia/cu13. Any other has a folder such as nvidia/cudnn, and only
/// its record, nvidia_cudnn_cu12-VERSION.dist-info, shows the release.
int majorOfWheel(const fs::path &root) {
  if (int major = numberAfter("cu", root))
    return major;
  std::string record = "nvidia_" + root.filename().native() + "_cu";
  Paths found = entriesOf(prefixOf(root), record);
  return found.empty() ? 0 : numberAfter(record, found.back());
}

/// As it was started. The python of a virtual environment is a link that leads out of it.
fs::path runningProgram() {
  const auto *name = reinterpret_cast<const char *>(getauxval(AT_EXECFN));
  std::error_code ignored;
  return name && !getauxval(AT_SECURE) ? fs::absolute(name, ignored) : fs::path();
}

} // namespace

int cudaDriverVersion() {
  // It stays loaded, as any SharedLibrary does.
  void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  auto *get =
      driver ? reinterpret_cast<int (*)(int *)>(dlsym(driver, "cuDriverGetVersion")) : nullptr;
  int version = 0;
  return get && get(&version) == 0 ? version : 0;
}

Paths findSitePackages() {
  Paths found;
  auto add = [&](const fs::path &folder) {
    if (fs::path real = resolved(folder); !real.empty() && std::ranges::count(found, real) == 0)
      found.push_back(real);
  };
  auto addEnvironment = [&](const fs::path &prefix) {
    for (const fs::path &python : prefix.empty() ? Paths() : entriesOf(prefix / "lib", "python"))
      for (const char *name : {"site-packages", "dist-packages"})
        add(python / name);
  };
  addEnvironment(prefixOf(runningProgram()));
  addEnvironment(prefixOf(resolved("/proc/self/exe")));
  addEnvironment(fromEnvironment("VIRTUAL_ENV"));
  addEnvironment(fromEnvironment("CONDA_PREFIX"));
  std::ranges::for_each(foldersIn("PYTHONPATH"), add);
  addEnvironment(prefixOf(onPath("python3")));
  if (fs::path home = fromEnvironment("HOME"); !home.empty())
    addEnvironment(home / ".local");
  addEnvironment("/usr/local");
  return found;
}

std::vector<CudaInstallation> findCudaInstallations(int driverVersion, const fs::path &usual) {
  std::vector<CudaInstallation> found;
  auto add = [&](const fs::path &root, int (*majorOf)(const fs::path &) = majorOfToolkit) {
    std::error_code ignored;
    if (fs::is_directory(root, ignored) && std::ranges::none_of(found, [&](const auto &earlier) {
          return fs::equivalent(earlier.root, root, ignored);
        }))
      found.push_back({root, majorOf(root)});
  };
  add(fromEnvironment("CUDA_HOME"));
  add(fromEnvironment("CUDA_PATH"));
  add(prefixOf(resolved(onPath("ptxas"))));
  ptrdiff_t named = std::ssize(found);

  add(usual);
  add("/usr/local/cuda");
  add(fromEnvironment("CONDA_PREFIX"));
  for (const fs::path &packages : findSitePackages()) {
    // A conda environment may be in use without being active.
    if (fs::path prefix = prefixOf(packages).parent_path();
        !resolved(prefix / "conda-meta").empty())
      add(prefix);
    for (const fs::path &wheel : entriesOf(packages / "nvidia"))
      add(wheel, majorOfWheel);
  }
  std::vector<CudaInstallation> ordered(found.begin(), found.begin() + named);
  for (bool suits : {true, false})
    std::copy_if(found.begin() + named, found.end(), std::back_inserter(ordered),
                 [&](const CudaInstallation &one) { return one.suits(driverVersion) == suits; });
  return ordered;
}

} // namespace tcc
