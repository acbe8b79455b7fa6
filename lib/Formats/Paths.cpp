#include "tcc/Formats/Paths.h"

#include "tcc/Formats/Pt2Archive.h"
#include "tcc/Support/Error.h"
#include "tcc/Support/Files.h"
#include "tcc/Support/Json.h"

#include <algorithm>
#include <functional>
#include <set>

namespace fs = std::filesystem;

namespace tcc {
namespace {

/// Hugging Face's usual names come first; then the only index; then the only file. Safetensors go
/// before what torch.save wrote.
fs::path weightsInFolder(const fs::path &folder) {
  std::error_code error;
  std::vector<fs::path> files(fs::directory_iterator(folder, error), {});
  require(!error, "cannot read ", folder.string(), ": ", error.message());
  std::ranges::sort(files);
  // Transformers' Trainer leaves these beside the weights.
  std::erase_if(files, [](const fs::path &file) {
    return file.filename() == "training_args.bin" || file.filename().native().starts_with('.');
  });

  const std::vector<std::vector<std::string_view>> choices = {
      {"/model.safetensors"},          {"/model.safetensors.index.json"},
      {".safetensors.index.json"},     {".safetensors"},
      {"/pytorch_model.bin"},          {".bin.index.json"},
      {".bin", ".pt", ".pth", ".ckpt"}};
  for (const std::vector<std::string_view> &endings : choices) {
    std::vector<fs::path> found;
    std::ranges::copy_if(files, std::back_inserter(found), [&](const fs::path &file) {
      return std::ranges::any_of(endings, std::bind_front(hasEnding, file));
    });
    if (found.size() > 1)
      fail(folder.string(), " holds several sets of weights, such as ", found[0].filename(),
           " and ", found[1].filename(), ", and no index of them; name the files to load");
    if (!found.empty())
      return found[0];
  }
  fail(folder.string(), " holds no safetensors file, and none from torch.save");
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

bool hasEnding(const fs::path &path, std::string_view ending) {
  std::string_view text = path.native();
  return text.size() >= ending.size() &&
         std::ranges::equal(text.substr(text.size() - ending.size()), ending, {},
                            [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; });
}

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
  if (hasEnding(file, ".json")) {
    JsonDocument index(MappedFile(file).bytes(), file.string());
    for (const auto &[name, shard] : index.root()["weight_map"].members())
      files.insert(file.parent_path() / shard.asString());
  }
  return {files.begin(), files.end()};
} catch (const Error &) {
  return {};
}

} // namespace tcc
