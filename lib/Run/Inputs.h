// Fits the file of inputs to the ports.
#pragma once

#include "Ports.h"
#include "tcc/Formats/TensorFile.h"

namespace tcc::running {

/// Every function throws tcc::Error if the file does not fit.
class Inputs {
public:
  /// Points each port that the file gives to its tensor, which lasts as long as this does.
  Inputs(std::filesystem::path source, const Entries &entries, Ports &ports, std::ostream &notes);

  /// Gives each port its shape, and returns the value of each size symbol.
  std::vector<int64_t> findSizes(const Api &api, const Entries &entries, Ports &ports) const;
  /// What `port` starts with, padded from `realShape`. The result may point into `scratch`.
  std::string_view bytesOf(const Port &port, const std::vector<int64_t> &realShape,
                           std::string &scratch) const;

private:
  std::vector<int64_t> givenShape(const Port &port) const;
  void requireGivenShape(const Port &port, const std::vector<int64_t> &shape) const;

  std::filesystem::path path;
  std::optional<TensorFile> file;
};

/// Throws unless some output has a gradient that is not zero.
void requireOutputGradient(const Ports &ports);

} // namespace tcc::running
