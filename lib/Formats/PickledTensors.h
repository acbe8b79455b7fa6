#pragma once

#include "tcc/Formats/Pt2Archive.h"

namespace tcc {

/// The tensors in `pickle`, the data.pkl of a dict that torch.save wrote. Each `storage` is a key,
/// or empty for a tensor without data, and has not been looked up. Throws tcc::Error.
std::vector<Pt2Tensor> readPickledTensors(std::string_view pickle);

/// Likewise the tensors inside one pickled wrapper subclass, named `owner`.ATTRIBUTE.
std::vector<Pt2Tensor> readPickledSubclass(std::string_view pickle, const std::string &owner);

/// Likewise the tensors in nested tuples, lists and dicts, flattened and without names.
std::vector<Pt2Tensor> readPickledExamples(std::string_view pickle);

/// Likewise those of a user's checkpoint: the tensors under `key`, or else under "state_dict", or
/// else all. Nested dicts give dotted names, and other objects are skipped.
std::vector<Pt2Tensor> readSavedTensors(std::string_view pickle, std::string_view key);

/// What torch.save wrote before PyTorch 1.6, as many published weights are: no zip, but a row of
/// pickles and storages.
struct OldSavedFile {
  std::string_view pickle;
  std::map<std::string, std::string_view> storages;
};
OldSavedFile splitOldSavedFile(std::string_view bytes);

} // namespace tcc
