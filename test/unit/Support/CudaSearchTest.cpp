#include "tcc/Support/CudaSearch.h"
#include "TestFiles.h"

#include <catch2/catch.hpp>

using namespace tcc;
using namespace tcc::test;
namespace fs = std::filesystem;

TEST_CASE("installations that the driver cannot run come last, unless the user names them") {
  Folder folder;
  fs::path top = fs::canonical(folder.path);
  std::string packages = "env/lib/python3.12/site-packages/";
  for (const std::string &made :
       {packages + "nvidia/cu13", packages + "nvidia/cudnn", packages + "nvidia/nccl",
        packages + "nvidia_cudnn_cu12-9.24.0.dist-info",
        packages + "nvidia_nccl_cu13-2.30.7.dist-info", std::string("home/lib64/libcudart.so.13"),
        std::string("conda/lib/libcudart.so.12")})
    fs::create_directories(top / made);
  for (auto [variable, name] :
       {std::pair("CUDA_HOME", "home"), {"CONDA_PREFIX", "conda"}, {"VIRTUAL_ENV", "env"}})
    setenv(variable, (top / name).c_str(), 1);

  auto order = [&](int driver) {
    std::string names;
    for (const auto &[root, major] : findCudaInstallations(driver))
      if (root.native().starts_with(top.native()))
        names += concatenate(root.filename().native(), ":", major, " ");
    return names;
  };
  CHECK(order(13000) == "home:13 conda:12 cu13:13 cudnn:12 nccl:13 ");
  CHECK(order(0) == order(13000));
  CHECK(order(12080) == "home:13 conda:12 cudnn:12 cu13:13 nccl:13 ");
}
