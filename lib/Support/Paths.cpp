#include "tcc/Support/Paths.h"

#include "tcc/Support/Error.h"
#include "tcc/Support/Files.h"
#include "tcc/Support/Json.h"
#include "tcc/Support/Pt2Archive.h"

#include <algorithm>
#include <set>

namespace fs = std::filesystem;

namespace tcc {
namespace {

constexpr std::string_view howToConvert =
    "convert it with safetensors.torch.save_file(torch.load(path), \"model.safetensors\")";

bool isPickled(const fs::path &file) {
  fs::path extension = file.extension();
  return extension == ".bin" || extension == ".pt" || extension == ".pth" || extension == ".ckpt";
}

/// Hugging Face's usual names come first; then the only index; then the only safetensors file.
fs::path weightsInFolder(const fs::path &folder) {
  std::error_code error;
  for (const char *name : {"model.safetensors", "model.safetensors.index.json"})
    if (fs::exists(folder / name, error))
      return folder / name;

  std::vector<fs::path> files(fs::directory_iterator(folder, error), {});
  require(!error, "cannot read ", folder.string(), ": ", error.message());
  std::ranges::sort(files);
  for (std::string_view ending : {".safetensors.index.json", ".safetensors"}) {
    std::vector<fs::path> found;
    std::ranges::copy_if(files, std::back_inserter(found),
                         [&](const fs::path &file) { return file.native().ends_with(ending); });
    if (found.size() > 1)
      fail(folder.string(), " holds several sets of weights, such as ", found[0].filename(),
           " and ", found[1].filename(), ", and no index of them; name the files to load");
    if (!found.empty())
      return found[0];
  }
  if (auto pickled = std::ranges::find_if(files, isPickled); pickled != files.end())
    fail(folder.string(), " holds no safetensors file, only the pickled ", pickled->filename(),
         "; ", howToConvert);
  fail(folder.string(), " holds no safetensors file");
}

fs::path resolved(const fs::path &path) {
  std::error_code failure;
  fs::path result = fs::weakly_canonical(fs::absolute(path), failure);
  return failure ? path : result;
}

bool isSameFile(const fs::path &a, const fs::path &b) {
  std::error_code ignored;
  if (a.empty() || b.empty() || fs::is_other(a, ignored))
    return false;
  return fs::equivalent(a, b, ignored) || resolved(a) == resolved(b);
}

} // namespace

void requireDistinct(const std::vector<fs::path> &written, const std::vector<fs::path> &read) {
  for (auto path = written.begin(); path != written.end(); ++path) {
    for (const fs::path &input : read)
      require(!isSameFile(*path, Pt2Archive::fileOf(input)), "cannot write ", path->string(),
              ", which is also an input");
    for (auto other = written.begin(); other != path; ++other)
      require(!isSameFile(*path, *other), "two outputs are both called ", path->string());
  }
}

fs::path weightsAt(const fs::path &path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored) ? weightsInFolder(path) : path;
}

std::vector<fs::path> filesOfWeights(const fs::path &path) try {
  fs::path file = weightsAt(path);
  std::set<fs::path> files = {file};
  if (file.extension() == ".json") {
    JsonDocument index(MappedFile(file).bytes(), file.string());
    for (const auto &[name, shard] : index.root()["weight_map"].members())
      files.insert(file.parent_path() / shard.asString());
  }
  return {files.begin(), files.end()};
} catch (const Error &) {
  return {};
}

void rejectPickledWeights(const fs::path &file) {
  require(!isPickled(file), file.string(), " is neither safetensors nor an exported program. ",
          "If it is from torch.save, ", howToConvert);
}

} // namespace tcc
