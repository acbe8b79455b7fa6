#include "FileKinds.h"

#include "tcc/Formats/Paths.h"
#include "tcc/Support/Error.h"

#include <algorithm>

namespace fs = std::filesystem;
using namespace std::string_view_literals;

namespace tcc {
namespace {

constexpr auto howToExport =
    "make one with torch.export.save(torch.export.export(model, example_inputs), \"model.pt2\")"sv;
constexpr auto howToDownload = "download the file again, from its raw address and logged in"sv;

[[noreturn]] void refuse(const std::string &path, std::string_view what,
                         std::string_view remedy = howToExport) {
  fail(path, " is ", what, ", not a .pt2 file; ", remedy);
}

bool isHtml(std::string_view bytes) {
  bytes.remove_prefix(std::min(bytes.find_first_not_of(" \t\r\n\xEF\xBB\xBF"), bytes.size()));
  std::string start(bytes.substr(0, 16));
  std::ranges::transform(start, start.begin(), [](unsigned char c) { return std::tolower(c); });
  return start.starts_with("<!doctype html") || start.starts_with("<html") ||
         start.starts_with("<head") || start.starts_with("<?xml");
}

/// A protobuf whose first field is a small IR version, and whose second is a text or the graph.
bool isOnnx(std::string_view bytes) {
  return bytes.size() > 3 && bytes[0] == '\x08' && bytes[1] > 0 && bytes[1] < 32 &&
         "\x12\x1a\x22\x28\x32\x3a"sv.find(bytes[2]) != std::string_view::npos;
}

[[noreturn]] void refuseFolder(const fs::path &folder) {
  std::error_code ignored;
  if (fs::exists(folder / "archive_format", ignored))
    refuse(folder, "a folder with an unpacked archive", "zip it again");
  for (const fs::directory_entry &entry : fs::directory_iterator(folder, ignored))
    if (hasEnding(entry.path(), ".pt2"))
      refuse(folder, "a folder", concatenate("name a file in it, such as ", entry.path().string()));
  refuse(folder, fs::exists(folder / "config.json", ignored) ? "a folder of Hugging Face weights"
                                                             : "a folder");
}

} // namespace

void requireZip(const fs::path &path) {
  std::error_code ignored;
  if (fs::is_fifo(path, ignored))
    return; // It can be read only once.
  if (fs::is_directory(path, ignored))
    refuseFolder(path);
  MappedFile file(path);
  std::string_view bytes = file.bytes().substr(0, 1024);
  if (bytes.starts_with("PK"))
    return;
  if (bytes.empty())
    refuse(path, "empty", concatenate("copy or download it again, or ", howToExport));
  if (bytes.starts_with("version https://git-lfs"))
    refuse(path, "a Git LFS pointer", "fetch the file with `git lfs pull`");
  if (isHtml(bytes))
    refuse(path, "an HTML page", howToDownload);
  if (bytes.size() > 8 && bytes.substr(8).starts_with("{\""))
    refuse(path, "a safetensors file, which holds weights and no program");
  if (bytes.starts_with("\x80"))
    refuse(path, "a pickle, such as an old torch.save checkpoint");
  if (isOnnx(bytes))
    refuse(path, "an ONNX model", concatenate("start from the PyTorch model, and ", howToExport));
  if (bytes.starts_with("GGUF"))
    refuse(path, "a GGUF file, which holds weights and no program");
  if (bytes.starts_with("\x1f\x8b"))
    refuse(path, "compressed with gzip", "unpack it first");
  if (bytes.starts_with("\177ELF"))
    refuse(path, "compiled already", "tcc inspect describes it");
  fail(path.string(), " is not a .pt2 file; ", howToExport);
}

void refuseArchive(const ZipArchive &zip, const std::string &path) {
  std::vector<std::string> names = zip.names();
  auto holds = [&](std::string_view part) {
    return std::ranges::any_of(
        names, [&](const std::string &name) { return name.find(part) != std::string::npos; });
  };
  if (holds("data/aotinductor/"))
    refuse(path, "an AOTInductor package, which is already compiled");
  if (holds("/constants.pkl"))
    refuse(path, "a TorchScript archive");
  if (holds("/data.pkl"))
    refuse(path, "a torch.save checkpoint");
  if (holds(".pt2"))
    refuse(path, "a zip archive around another", "unpack it first");
  refuse(path, "a zip archive that holds no exported program");
}

} // namespace tcc
