#include "Target.h"
#include "Views.h"
#include "tcc/Formats/Pt2Archive.h"

void tryInput(std::string_view bytes) {
  tcc::Pt2Archive archive(fileWith(bytes));
  archive.programJson();
  for (const tcc::Pt2Tensor &tensor : archive.tensors())
    if (tensor.hasData && tensor.problem.empty())
      checkExtent(archive.read(tensor));
}
