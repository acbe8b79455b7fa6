#pragma once

#include <string>
#include <string_view>

namespace tcc {

/// Text from a model, made safe for a terminal. A '?' replaces each control character that is not
/// in `kept`, each one that changes the direction of text, and each byte that is not UTF-8.
std::string printable(std::string_view text, std::string_view kept = "");

} // namespace tcc
