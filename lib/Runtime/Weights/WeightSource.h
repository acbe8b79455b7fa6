#pragma once

#include "tcc/Formats/Pt2Archive.h"
#include "tcc/Formats/TensorFile.h"

#include <list>

namespace tcc::runtime {

/// One source of weights: a .pt2 file, a file of tensors, an index of shards or a folder.
class WeightSource {
public:
  explicit WeightSource(const std::filesystem::path &path);

  const std::string &path() const { return givenPath; }
  bool isExportedProgram() const { return archive.has_value(); }
  /// Whether it is an exported program with parameters, but with values only for an adapter's.
  bool isWeightless() const;
  /// Whether it is a checkpoint that leaves out the frozen base.
  bool omitsBase() const;
  /// The text and the name of PEFT's configuration for the adapter that it holds, if it has that.
  std::optional<std::pair<std::string, std::string>> adapterConfig() const;
  /// Sorted. An exported program also lists the tensors that it has no data for.
  std::vector<std::string> names() const;
  /// These take one of names(). A tensor of an exported program that tcc cannot read has no data.
  bool hasData(const std::string &name) const;
  /// An exported program may store tensors of its module that its graph does not take.
  bool isOutsideGraph(const std::string &name);
  /// The values last as long as the source. Throws if they are of a kind that tcc cannot read.
  TensorView read(const std::string &name);

private:
  void addFile(const TensorFile &file);
  void addIndex(const std::filesystem::path &path);
  void addTensor(const std::string &name, const TensorFile::Entry &entry);

  std::string givenPath;
  std::filesystem::path folder;
  std::optional<Pt2Archive> archive;
  std::list<TensorFile> files;
  std::map<std::string, const TensorFile::Entry *> entries;
};

} // namespace tcc::runtime
