#include "LostTies.h"

#include "Program.h"
#include "tcc/Support/Convert.h"
#include "tcc/Support/Error.h"

#include <map>

namespace tcc::runtime {
namespace {

TensorView lastRowOf(TensorView view) {
  view.layout.offset += (view.layout.sizes[0] - 1) * view.layout.strides[0];
  view.layout.sizes[0] = 1;
  return view;
}

bool repeatsOneElement(std::string_view bytes, DType dtype) {
  return bytes.starts_with(bytes.substr(byteWidth(dtype)));
}

} // namespace

std::string describeLostTies(const std::vector<LoadedParameter> &parameters) {
  std::string scratch, flags;
  std::hash<std::string_view> hash;
  // One row tells nearly all matrices apart, without a pass over gigabytes.
  std::map<std::pair<std::string, size_t>, std::vector<const LoadedParameter *>> similar;
  for (const LoadedParameter &parameter : parameters) {
    DType dtype = dtypeOf(parameter.port);
    similar[{formatType(dtype, parameter.values.layout.sizes),
             hash(denseAs(dtype, lastRowOf(parameter.values), scratch))}]
        .push_back(&parameter);
  }
  for (const auto &[key, group] : similar) {
    if (group.size() == 1)
      continue;
    std::map<size_t, const char *> firstNames;
    for (const LoadedParameter *parameter : group) {
      DType dtype = dtypeOf(parameter->port);
      std::string_view bytes = denseAs(dtype, parameter->values, scratch);
      if (repeatsOneElement(bytes, dtype))
        continue;
      if (auto [first, isNew] = firstNames.emplace(hash(bytes), parameter->port.name); !isNew)
        flags += concatenate("\n  --tie=", parameter->port.name, "=", first->second);
    }
  }
  if (flags.empty())
    return "";
  return "\nsome trained matrices have equal values, and the model was exported without weights, "
         "which loses its ties. Tied ones would train apart, so compile with:" +
         flags +
         "\nIf they are separate, give --separate-weights, TCC_WEIGHTS_SEPARATE in C, or "
         "separate=True in Python.";
}

} // namespace tcc::runtime
