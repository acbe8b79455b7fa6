#include "tcc/Support/Printable.h"

#include <rapidjson/encodings.h>
#include <rapidjson/memorystream.h>

namespace tcc {
namespace {

bool isControl(unsigned code) {
  return code < ' ' || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

} // namespace

std::string printable(std::string_view text, std::string_view kept) {
  std::string safe;
  while (!text.empty()) {
    rapidjson::MemoryStream bytes(text.data(), text.size());
    unsigned code = 0;
    bool isValid = rapidjson::UTF8<>::Decode(bytes, &code);
    size_t length = isValid ? bytes.Tell() : 1;
    bool isSafe = isValid && (!isControl(code) || kept.find(text[0]) != std::string_view::npos);
    safe += isSafe ? text.substr(0, length) : "?";
    text.remove_prefix(length);
  }
  return safe;
}

} // namespace tcc
