#include "Outputs.h"

#include "tcc/Formats/Paths.h"
#include "tcc/Formats/Pt2Archive.h"
#include "tcc/Object/GeneratedHeader.h"
#include "tcc/Support/Error.h"
#include "tcc/Support/Files.h"

#include <iostream>
#include <list>

namespace fs = std::filesystem;

namespace tcc {

/// The user names the object, and the header's name only follows from that.
static void requireGenerated(const fs::path &header) {
  if (std::error_code ignored; !fs::is_regular_file(header, ignored))
    return;
  MappedFile file(header);
  require(file.bytes().empty() || file.bytes().starts_with(generatedHeaderStart), "the header ",
          header.string(), " would replace a file that tcc did not write; give -o another name or ",
          "folder, or move that file");
}

Outputs::Outputs(const CompileOptions &options) : options(options) {
  std::vector<fs::path> written = {options.output, headerPath(), options.report, options.depfile};
  std::vector<fs::path> read = options.otherInputs;
  for (const ModelFile &model : options.models)
    read.push_back(model.path);
  requireDistinct(written, read);
  for (const fs::path &path : written) {
    require(!fs::is_directory(path), "cannot write ", path.string(), ": it is a folder");
    require(!path.has_parent_path() || fs::is_directory(path.parent_path()), "cannot write ",
            path.string(), ": there is no folder ", path.parent_path().string());
  }
  requireGenerated(headerPath());
}

fs::path Outputs::headerPath() const {
  if (options.emit < Form::Object || options.output.empty())
    return {};
  return fs::path(options.output).replace_extension(".h");
}

/// As Make and Ninja both read it.
static std::string escapeForMake(const fs::path &path) {
  std::string escaped;
  for (char c : path.native()) {
    require(c != '\n' && c != '\r', "a depfile cannot name a path with a line break");
    if (c == ' ' || c == '\t' || c == '#' || c == ':')
      escaped += '\\';
    escaped.append(c == '$' ? 2 : 1, c);
  }
  return escaped;
}

std::string Outputs::dependencyRule() const {
  std::string rule = escapeForMake(options.output) + ":";
  for (const ModelFile &model : options.models)
    rule += " " + escapeForMake(Pt2Archive::fileOf(model.path));
  for (const fs::path &input : options.otherInputs)
    rule += " " + escapeForMake(input);
  return rule + "\n";
}

void Outputs::commit() const {
  std::list<AtomicFile> files;
  auto add = [&](const fs::path &path, std::string_view bytes) {
    if (!path.empty())
      files.emplace_back(path).write(bytes);
  };
  if (!options.depfile.empty())
    add(options.depfile, dependencyRule());
  add(options.report, report);
  // What includes an unchanged header need not be compiled again.
  if (std::error_code ignored;
      !fs::is_regular_file(headerPath(), ignored) || MappedFile(headerPath()).bytes() != header)
    add(headerPath(), header);
  // Last, so that a build system never sees it up to date while another is missing.
  add(options.output, main);
  if (options.output.empty() && options.emit < Form::Object)
    require((std::cout << main << std::flush).good(), "cannot write to the standard output");
  for (AtomicFile &file : files)
    file.commit();
}

} // namespace tcc
