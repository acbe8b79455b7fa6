#pragma once

#include <map>
#include <string>

namespace tcc {

/// A zip file with these names and contents, stored. Throws tcc::Error past 4 GiB.
std::string zipOf(const std::map<std::string, std::string> &files);

} // namespace tcc
