#include "Driver.h"

#include "Failure.h"

namespace tcc::runtime {

std::string Driver::faultDetail() const {
  const char *detail = tcc_sim_last_fault ? tcc_sim_last_fault() : "";
  return *detail ? concatenate(": ", detail) : "";
}

std::string Driver::describe(CUresult result) const {
  std::string detail = faultDetail();
  const char *name = nullptr, *text = nullptr;
  if (cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      cuGetErrorString(result, &text) != CUDA_SUCCESS)
    return concatenate("CUDA error ", static_cast<int>(result), detail);
  return concatenate(text, " (", name, ")", detail);
}

void Driver::check(CUresult result, std::string_view action) const {
  if (result != CUDA_SUCCESS)
    failWith(result == CUDA_ERROR_OUT_OF_MEMORY ? TCC_OUT_OF_MEMORY : TCC_DEVICE_ERROR, "cannot ",
             action, ": ", describe(result));
}

} // namespace tcc::runtime
