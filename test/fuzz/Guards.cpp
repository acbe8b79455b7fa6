#include "SizeParser.h"
#include "Target.h"

using namespace tcc;

void tryInput(std::string_view bytes) {
  auto input = [](const importer::InputReference &reference) {
    std::string name = concatenate("s", reference.dim % 4);
    return std::pair(
        Expr::symbol(name, {0, reference.path.size() == 1 ? Interval::unbounded : 512}), name);
  };
  importer::parseSize(bytes, {.input = input}).value.str();
}
