// Where NVIDIA's programs and libraries may be: the one search of the compiler and the runtime.
#pragma once

#include <filesystem>
#include <vector>

namespace tcc {

/// A toolkit, a conda environment, or one of NVIDIA's wheels.
struct CudaInstallation {
  /// What holds its bin, and its lib or lib64.
  std::filesystem::path root;
  /// 13 for CUDA 13; 0 if nothing shows it.
  int major = 0;

  /// Whether a driver of that `cudaDriverVersion` runs its code, as far as is known.
  bool suits(int driverVersion) const { return !driverVersion || major <= driverVersion / 1000; }
};

/// The CUDA release of NVIDIA's driver, as 13020 for 13.2; 0 without one. It opens no device.
int cudaDriverVersion();

/// Those that exist, best first. The ones that CUDA_HOME, CUDA_PATH and PATH name lead. Of the
/// others, which start with `usual`, any that are too new for the driver come last.
std::vector<CudaInstallation> findCudaInstallations(int driverVersion,
                                                    const std::filesystem::path &usual = {});

/// The folders of packages of the running program's Python environment, and then of the active
/// ones.
std::vector<std::filesystem::path> findSitePackages();

} // namespace tcc
