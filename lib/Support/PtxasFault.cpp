#include "tcc/Support/PtxasFault.h"

#include <array>
#include <sstream>

namespace tcc {

bool showsFixedPtxas(std::string_view text) {
  constexpr std::array firstFixed = {13, 2, 86}; // CUDA 13.2.2
  // As in "Cuda compilation tools, release 13.0, V13.0.88".
  size_t start = text.find(", V", text.find("Cuda compilation tools, release "));
  if (start == std::string_view::npos)
    return false;
  std::istringstream words(std::string(text.substr(start + 3, 32)));
  std::array<int, 3> version{};
  char dot = 0;
  return words >> version[0] >> dot >> version[1] >> dot >> version[2] && version >= firstFixed;
}

} // namespace tcc
