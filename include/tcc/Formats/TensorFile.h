#pragma once

#include "tcc/Formats/Safetensors.h"
#include "tcc/Formats/ZipArchive.h"

namespace tcc {

inline bool startsLikeZip(std::string_view bytes) {
  return bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6");
}

/// Named tensors, in a file from safetensors, torch.save or numpy.savez. The contents tell which.
/// Every fault in it is a tcc::Error that names the file.
class TensorFile {
public:
  struct Entry {
    TensorView view;
    /// Why tcc cannot read it, or empty. If set, the view is unusable.
    std::string problem;
  };

  /// `path` may end in ":KEY", to choose one of the dicts that torch.save wrote.
  explicit TensorFile(const std::filesystem::path &path);
  /// Whether the archive is from torch.save or numpy.savez.
  static bool canRead(const ZipArchive &zip);

  /// The views may have any strides, and last as long as the file.
  const std::map<std::string, Entry, std::less<>> &tensors() const { return entries; }
  /// Null for the other formats.
  const SafetensorsFile *asSafetensors() const { return safetensors ? &*safetensors : nullptr; }

private:
  using StorageReader = std::function<std::string_view(const std::string &key)>;

  void addSafetensors(const std::string &name);
  void addArchive(std::string_view key);
  void addPickled(std::string_view pickle, std::string_view key, const StorageReader &storage);

  MappedFile file;
  std::optional<SafetensorsFile> safetensors;
  std::optional<ZipArchive> zip;
  std::map<std::string, Entry, std::less<>> entries;
};

} // namespace tcc
