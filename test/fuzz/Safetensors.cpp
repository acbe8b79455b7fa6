#include "Target.h"
#include "Views.h"
#include "tcc/Formats/TensorFile.h"

void tryInput(std::string_view bytes) {
  tcc::TensorFile file(fileWith(bytes));
  for (const auto &[name, entry] : file.tensors())
    if (entry.problem.empty())
      checkExtent(entry.view);
}
