#include "tcc/Formats/TensorFile.h"

#include "Npy.h"
#include "PickledTensors.h"
#include "tcc/Formats/Limits.h"
#include "tcc/Support/Error.h"

#include <algorithm>

namespace fs = std::filesystem;

namespace tcc {
namespace {

constexpr std::string_view arrayEnding = ".npy", pickleName = "data.pkl";
constexpr std::string_view oldSavedFileStart = "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8";

/// With its slash. torch.save names it after the file.
std::optional<std::string> folderOfPickle(const ZipArchive &zip) {
  for (const std::string &name : zip.names())
    if (size_t length = name.find('/') + 1; name.substr(length) == pickleName)
      return name.substr(0, length);
  return std::nullopt;
}

} // namespace

TensorFile::TensorFile(const fs::path &path) : file(Pt2Archive::fileOf(path)) {
  std::string name = Pt2Archive::fileOf(path);
  std::string key = path.native().substr(std::min(name.size() + 1, path.native().size()));
  std::string_view bytes = file.bytes();
  bool isOldSavedFile = bytes.starts_with(oldSavedFileStart);
  if (startsLikeZip(bytes))
    zip.emplace(bytes, name);
  require(key.empty() || isOldSavedFile || (zip && folderOfPickle(*zip)), name,
          " is not from torch.save, so it has no dict under the key '", key, "'");
  require(!bytes.starts_with("\x93NUMPY"), name,
          " holds one array without a name; write it with numpy.savez(path, NAME=array)");
  if (!zip && !isOldSavedFile) {
    addSafetensors(name);
    return;
  }
  try {
    if (zip) {
      addArchive(key);
    } else {
      OldSavedFile old = splitOldSavedFile(bytes);
      addPickled(old.pickle, key,
                 [&](const std::string &storage) { return old.storages[storage]; });
    }
  } catch (const Error &error) {
    fail("cannot read ", name, ": ", error.what());
  }
}

bool TensorFile::canRead(const ZipArchive &zip) {
  return folderOfPickle(zip) || std::ranges::all_of(zip.names(), [](const std::string &name) {
           return name.ends_with(arrayEnding);
         });
}

void TensorFile::addSafetensors(const std::string &name) {
  for (const auto &[key, entry] : safetensors.emplace(file.bytes(), name).tensors())
    entries[key] = {entry.view, entry.unsupportedType.empty()
                                    ? ""
                                    : concatenate("its element type ", entry.unsupportedType,
                                                  " is not supported")};
}

void TensorFile::addArchive(std::string_view key) {
  require(canRead(*zip), "it is a zip archive, but neither from torch.save nor from numpy.savez");
  if (std::optional<std::string> folder = folderOfPickle(*zip)) {
    std::string order = *folder + "byteorder";
    require(!zip->contains(order) || zip->read(order, limits::unpackedBytes).starts_with("little"),
            "it was saved on a big-endian machine, which is not supported");
    return addPickled(
        zip->read(concatenate(*folder, pickleName), limits::unpackedBytes), key,
        [&](const std::string &storage) { return zip->read(*folder + "data/" + storage); });
  }
  for (const std::string &name : zip->names()) {
    Entry &entry = entries[name.substr(0, name.size() - arrayEnding.size())];
    std::string_view array = zip->read(name);
    try {
      entry.view = readNpy(array);
    } catch (const Error &error) {
      entry.problem = error.what();
    }
  }
}

void TensorFile::addPickled(std::string_view pickle, std::string_view key,
                            const StorageReader &storage) {
  for (const Pt2Tensor &tensor : readSavedTensors(pickle, key)) {
    Entry entry{{tensor.layout, {}}, tensor.problem};
    if (entry.problem.empty() && tensor.storage.empty())
      entry.problem = "it was saved from the meta device, and has no values";
    if (entry.problem.empty()) {
      entry.view.storage = storage(tensor.storage);
      require(tensor.layout.storageBytes() <= std::ssize(entry.view.storage), "it is damaged: '",
              tensor.name, "' reaches past its storage");
    }
    require(entries.emplace(tensor.name, std::move(entry)).second, "it has two tensors called '",
            tensor.name, "'");
  }
}

} // namespace tcc
