#include "SizeParser.h"
#include "Target.h"

using namespace tcc;

/// Sizes as sympy spells them, and then as tcc's own IR does.
void tryInput(std::string_view bytes) {
  auto symbol = [](llvm::StringRef name) { return Expr::symbol(name); };
  try {
    importer::parseSize(bytes, {.symbol = symbol}).value.str();
  } catch (const Error &) {
    Expr::parse(bytes).str();
  }
}
