#include "tcc/Support/DType.h"

namespace tcc {

std::optional<DType> dtypeNamed(std::string_view name) {
  for (size_t i = 0; i < dtypes.size(); ++i)
    if (dtypes[i].name == name)
      return static_cast<DType>(i);
  return std::nullopt;
}

} // namespace tcc
