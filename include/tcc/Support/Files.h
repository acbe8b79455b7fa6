#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace tcc {

/// A whole file, mapped read-only. Throws tcc::Error, with the path, if it cannot be read.
class MappedFile {
public:
  explicit MappedFile(const std::filesystem::path &path);
  MappedFile(const MappedFile &) = delete;
  MappedFile &operator=(const MappedFile &) = delete;
  ~MappedFile();

  std::string_view bytes() const { return contents; }

private:
  std::string_view contents;
  std::string piped; // What a pipe gave, since one cannot be mapped.
};

/// OnDisk waits until a file would survive a loss of power.
enum class Durability : uint8_t { Cached, OnDisk };

/// A file that appears whole, on commit(), or not at all. A device or a pipe, such as /dev/null,
/// is written in place, and a symbolic link to a file is followed.
class AtomicFile {
public:
  explicit AtomicFile(const std::filesystem::path &path);
  AtomicFile(const AtomicFile &) = delete;
  AtomicFile &operator=(const AtomicFile &) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  void commit(Durability durability = Durability::Cached);

private:
  void flush(int opened) const;
  [[noreturn]] void failWithErrno() const;

  std::filesystem::path target;
  std::filesystem::path temporary; // Empty when there is nothing to rename or remove.
  int descriptor = -1;
};

void writeFileAtomically(const std::filesystem::path &path, std::string_view bytes);

} // namespace tcc
