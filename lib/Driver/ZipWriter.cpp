#include "tcc/Driver/ZipWriter.h"

#include "tcc/Support/Error.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CRC.h"

namespace tcc {
namespace {

std::string field(uint64_t value, size_t width) {
  require(value >> (8 * width) == 0, "the archive would need zip64");
  return {reinterpret_cast<const char *>(&value), width};
}

} // namespace

std::string zipOf(const std::map<std::string, std::string> &files) {
  constexpr uint64_t version = 20, firstOf1980 = 0x21;
  std::string body, directory;
  for (const auto &[name, bytes] : files) {
    std::string shared = field(version, 2) + field(0, 6) + field(firstOf1980, 2) +
                         field(llvm::crc32(llvm::arrayRefFromStringRef(bytes)), 4) +
                         field(bytes.size(), 4) + field(bytes.size(), 4) + field(name.size(), 2) +
                         field(0, 2);
    directory += concatenate("PK\1\2", field(version, 2), shared, field(0, 6), field(0, 4),
                             field(body.size(), 4), name);
    body += concatenate("PK\3\4", shared, name, bytes);
  }
  return concatenate(body, directory, "PK\5\6", field(0, 4), field(files.size(), 2),
                     field(files.size(), 2), field(directory.size(), 4), field(body.size(), 4),
                     field(0, 2));
}

} // namespace tcc
