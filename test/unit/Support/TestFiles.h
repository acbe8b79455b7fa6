/// Small files for tests, made in a folder that removes itself.
#pragma once

#include "tcc/Formats/Safetensors.h"
#include "tcc/Support/Error.h"
#include "tcc/Support/Files.h"

#include <cstdlib>
#include <map>

namespace tcc::test {

class Folder {
public:
  Folder() {
    std::string pattern = std::filesystem::temp_directory_path() / "tcc-test-XXXXXX";
    require(mkdtemp(pattern.data()) != nullptr, "cannot make a temporary folder");
    path = pattern;
  }
  Folder(const Folder &) = delete;
  Folder &operator=(const Folder &) = delete;
  ~Folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::filesystem::path write(const std::string &name, std::string_view bytes) const {
    writeFileAtomically(path / name, bytes);
    return path / name;
  }
  std::filesystem::path save(const std::string &name, std::vector<TensorToWrite> tensors) const {
    writeSafetensors(path / name, std::move(tensors));
    return path / name;
  }

  std::filesystem::path path;
};

template <typename T> std::string bytesOf(const std::vector<T> &values) {
  return {reinterpret_cast<const char *>(values.data()), values.size() * sizeof(T)};
}

template <typename T> std::vector<T> valuesOf(std::string_view bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  bytes.copy(reinterpret_cast<char *>(values.data()), bytes.size());
  return values;
}

template <typename T = float>
TensorToWrite tensor(std::string name, std::vector<int64_t> sizes, const std::vector<T> &values,
                     DType dtype = DType::F32) {
  return {std::move(name), dtype, std::move(sizes), [bytes = bytesOf(values)] { return bytes; }};
}

struct ZipEntry {
  std::string name;
  std::string bytes;
  // For a deflated entry.
  uint64_t unpackedSize = 0;
  uint32_t checksum = 0;
};

/// With `zip64`, every size and offset is in the fields that archives over 4 GiB use.
std::string zipOf(const std::vector<ZipEntry> &entries, bool zip64 = false);

/// One entry of a .pt2 file's config, for f32 unless `dtypeCode` says otherwise.
std::string pt2Tensor(const std::string &name, const std::string &storage,
                      const std::vector<int64_t> &sizes, const std::vector<int64_t> &strides,
                      int64_t offset = 0, int dtypeCode = 7);

/// A .pt2 file with an empty program. `weights` is pt2Tensor entries with commas between them.
std::string pt2Of(const std::string &weights, const std::map<std::string, std::string> &storages);

} // namespace tcc::test
