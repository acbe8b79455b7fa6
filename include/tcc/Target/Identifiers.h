// Names from a model, made safe for C, C++ and PTX.
#pragma once

#include "llvm/ADT/StringSet.h"

#include <string>

namespace tcc {

/// ASCII letters, digits and underscores, starting with a letter.
bool isIdentifier(llvm::StringRef name);

/// `text` for a C comment: printable ASCII that can neither end the comment nor join lines.
std::string commentText(llvm::StringRef text);

/// The parameter names of one prototype. They are in lower case, so that no macro hits them.
class ParameterNames {
public:
  /// An identifier like `name` that is no keyword and has not been given out.
  std::string claim(llvm::StringRef name);

private:
  llvm::StringSet<> taken;
};

} // namespace tcc
