#include "tcc/Support/Safetensors.h"

#include "Target.h"
#include "Views.h"

void tryInput(std::string_view bytes) {
  tcc::SafetensorsFile file(fileWith(bytes));
  for (const auto &[name, entry] : file.tensors())
    if (entry.unsupportedType.empty())
      checkExtent(entry.view);
}
