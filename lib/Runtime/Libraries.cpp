#include "Libraries.h"

#include "tcc/Support/Error.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

namespace fs = std::filesystem;

namespace tcc::runtime {
namespace {

SharedLibrary load(std::string_view what, const std::vector<std::string> &candidates,
                   std::string_view remedy) {
  try {
    return SharedLibrary(candidates);
  } catch (const Error &error) {
    fail("cannot load ", what, " (", error.what(), "); ", remedy);
  }
}

std::vector<std::string> simulatorCandidates() {
  if (const char *chosen = std::getenv("TCC_SIM_LIBRARY"); chosen && *chosen)
    return {chosen};
  constexpr const char *name = "libtcc_sim.so";
  std::vector<std::string> candidates;
  if (Dl_info self; dladdr(reinterpret_cast<void *>(&simulatorCandidates), &self) &&
                    fs::path(self.dli_fname).has_parent_path())
    candidates.push_back(fs::path(self.dli_fname).parent_path() / name);
  std::error_code ignored;
  if (fs::path program = fs::read_symlink("/proc/self/exe", ignored); !program.empty()) {
    candidates.push_back(program.parent_path() / name);
    if (program.parent_path().filename() == "bin")
      candidates.push_back(program.parent_path().parent_path() / "lib" / name);
  }
  candidates.emplace_back(name);
  return candidates;
}

SharedLibrary loadSimulator() {
  return load("the simulator", simulatorCandidates(),
              "set TCC_SIM_LIBRARY to the path of libtcc_sim.so");
}

SharedLibrary loadFromToolkit(std::string_view what, std::initializer_list<const char *> names) {
  const char *home = std::getenv("CUDA_HOME");
  std::vector<std::string> candidates;
  for (const fs::path &folder : {fs::path(), fs::path(home ? home : "/usr/local/cuda") / "lib64"})
    for (const char *name : names)
      candidates.push_back(folder / name);
  return load(what, candidates, "add its folder to LD_LIBRARY_PATH, or set CUDA_HOME");
}

} // namespace

SharedLibrary loadDriver(tcc_backend backend) {
  if (backend == TCC_BACKEND_SIM)
    return loadSimulator();
  return load("the NVIDIA driver", {"libcuda.so.1"},
              "install it, or set TCC_DEVICE=sim to run in the simulator");
}

SharedLibrary loadCublasLt(tcc_backend backend) {
  if (backend == TCC_BACKEND_SIM)
    return loadSimulator();
  // The functions that the runtime calls are the same in CUDA 12 and 13.
  return loadFromToolkit("cuBLASLt", {"libcublasLt.so.13", "libcublasLt.so.12"});
}

SharedLibrary loadCudnn(tcc_backend backend) {
  return backend == TCC_BACKEND_SIM ? loadSimulator()
                                    : loadFromToolkit("cuDNN 9", {"libcudnn.so.9"});
}

SharedLibrary loadNccl(tcc_backend backend) {
  return backend == TCC_BACKEND_SIM ? loadSimulator() : loadFromToolkit("NCCL", {"libnccl.so.2"});
}

} // namespace tcc::runtime
