#include "RandomInputs.h"

#include "tcc/Formats/Safetensors.h"
#include "tcc/Support/Convert.h"

#include <algorithm>
#include <random>

namespace tcc::running {

static std::string randomElements(DType dtype, const std::vector<int64_t> &shape, int seed) {
  TensorLayout layout = TensorLayout::dense(DType::F32, shape);
  std::vector<float> values(layout.elementCount(), 1);
  std::mt19937 generator(seed);
  std::normal_distribution<float> normal;
  if (dtype != DType::Bool)
    std::ranges::generate(values, [&] {
      return isFloat(dtype) ? normal(generator) : static_cast<float>(generator() % 2);
    });
  std::string scratch;
  return std::string(denseAs(
      dtype,
      {layout, {reinterpret_cast<const char *>(values.data()), values.size() * sizeof(float)}},
      scratch));
}

std::string randomElements(const Port &port) {
  return randomElements(port.dtype(), port.shape, port.index);
}

void writeRandomInputs(const std::filesystem::path &path, const Ports &ports,
                       const std::map<std::string, std::vector<int64_t>> &shapes,
                       const std::string &prefix) {
  std::vector<TensorToWrite> tensors;
  for (const Port &port : ports) {
    if (port.info.role != TCC_ROLE_INPUT)
      continue;
    auto found = shapes.find(prefix + port.info.name);
    require(found != shapes.end(), "the input '", port.info.name, "' needs a tensor from --inputs");
    const std::vector<int64_t> &shape = found->second;
    if (port.info.flags & TCC_PORT_NUMBER)
      tensors.push_back({port.nameToRead(), DType::I64, {}, [&shape] {
                           return std::string(reinterpret_cast<const char *>(shape.data()),
                                              sizeof(int64_t));
                         }});
    else
      tensors.push_back({port.nameToRead(), port.dtype(), shape, [&port, &shape] {
                           return randomElements(port.dtype(), shape, port.index);
                         }});
  }
  writeSafetensors(path, std::move(tensors));
}

} // namespace tcc::running
