#pragma once

#include "tcc/Support/Files.h"

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace tcc {

/// A mapped zip file with stored or deflated entries, of any size. Every fault in it is a
/// tcc::Error. Stored entries are neither copied nor checksummed, so opening reads no weights.
class ZipArchive {
public:
  explicit ZipArchive(const std::filesystem::path &path);
  /// An archive within another. The bytes must outlive it, and `name` is for messages.
  ZipArchive(std::string_view bytes, std::string name);

  /// The files, without folder entries, sorted.
  std::vector<std::string> names() const;
  bool contains(std::string_view name) const { return entries.contains(name); }
  /// The unpacked size.
  uint64_t sizeOf(std::string_view name) const { return entry(name).size; }
  /// The contents, which last as long as the archive and may have any alignment. More than
  /// `mostBytes` of them are refused before anything is unpacked.
  std::string_view read(std::string_view name, uint64_t mostBytes = UINT64_MAX);
  /// The same, under the limit for an entry that is an archive itself.
  std::string_view readArchive(std::string_view name);

private:
  struct Entry {
    uint64_t flags, method, checksum, packedSize, size, headerOffset;
  };

  void readDirectory();
  const Entry &entry(std::string_view name) const;

  std::string path;
  std::optional<MappedFile> file;
  std::string_view bytes;
  std::map<std::string, Entry, std::less<>> entries;
  std::map<std::string, std::string, std::less<>> unpacked;
};

} // namespace tcc
