// Markup in which text stays text, whatever a model calls its modules and files.
#pragma once

#include "tcc/Support/Error.h"
#include "tcc/Support/Printable.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/raw_ostream.h"

#include <vector>

namespace tcc {

class Html {
public:
  Html() = default;
  /// Escapes `text`.
  Html(std::string_view text) {
    llvm::raw_string_ostream stream(markup);
    llvm::printHTMLEscaped(printable(text), stream);
  }
  Html(const std::string &text) : Html(std::string_view(text)) {}
  Html(const char *text) : Html(std::string_view(text)) {}

  /// `opening` is a tag's name and attributes, and must hold nothing from the model.
  static Html element(std::string_view opening, const std::vector<Html> &children = {}) {
    Html result;
    result.markup = concatenate("<", opening, ">");
    for (const Html &child : children)
      result.markup += child.markup;
    result.markup += concatenate("</", opening.substr(0, opening.find(' ')), ">\n");
    return result;
  }

  const std::string &str() const { return markup; }

private:
  std::string markup;
};

} // namespace tcc
