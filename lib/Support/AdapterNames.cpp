#include "tcc/Support/AdapterNames.h"

#include "tcc/Support/Error.h"

#include <algorithm>
#include <array>

namespace tcc {
namespace {

/// The model has OWNER.dict.ADAPTER + inModel, and the adapter's file OWNER.dict + inFile.
struct LoraTensor {
  std::string_view dict, inModel, inFile;
};

constexpr std::array<LoraTensor, 6> loraTensors = {{{".lora_A", ".weight", ".weight"},
                                                    {".lora_B", ".weight", ".weight"},
                                                    {".lora_B", ".bias", ".bias"},
                                                    {".lora_embedding_A", "", ""},
                                                    {".lora_embedding_B", "", ""},
                                                    {".lora_magnitude_vector", ".weight", ""}}};

std::string withoutWrappers(std::string name) {
  for (std::string_view wrapper : {".base_layer.", ".original_module."})
    for (size_t at = name.find(wrapper); at != std::string::npos; at = name.find(wrapper, at))
      name.erase(at, wrapper.size() - 1);
  return name;
}

} // namespace

AdapterName::AdapterName(std::string_view name) : inAdapterFile(name) {
  for (auto [dict, inModel, inFile] : loraTensors) {
    if (!name.ends_with(inModel))
      continue;
    std::string_view rest = name.substr(0, name.size() - inModel.size());
    size_t dot = rest.rfind('.');
    if (dot == std::string_view::npos || !rest.substr(0, dot).ends_with(dict))
      continue;
    adapter = rest.substr(dot + 1);
    inAdapterFile = concatenate(rest.substr(0, dot), inFile);
    return;
  }
  constexpr std::string_view copies = ".modules_to_save.";
  size_t start = name.find(copies);
  size_t end = start == std::string_view::npos ? start : name.find('.', start + copies.size());
  if (end != std::string_view::npos) {
    adapter = name.substr(start + copies.size(), end - start - copies.size());
    inAdapterFile = concatenate(name.substr(0, start), name.substr(end));
    original = concatenate(name.substr(0, start), ".original_module", name.substr(end));
  }
  inBaseFile = withoutWrappers(inAdapterFile);
}

bool isInAdapterFile(std::string_view name) {
  return std::ranges::any_of(loraTensors, [&](const LoraTensor &tensor) {
    return name.ends_with(tensor.inFile) &&
           name.substr(0, name.size() - tensor.inFile.size()).ends_with(tensor.dict);
  });
}

} // namespace tcc
