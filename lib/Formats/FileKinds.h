// Names the files that are mistaken for a .pt2, and says how to get a right one.
#pragma once

#include "tcc/Formats/ZipArchive.h"

namespace tcc {

/// Throws tcc::Error unless the file starts as a zip archive does.
void requireZip(const std::filesystem::path &path);

/// For an archive that holds no exported program.
[[noreturn]] void refuseArchive(const ZipArchive &zip, const std::string &path);

} // namespace tcc
