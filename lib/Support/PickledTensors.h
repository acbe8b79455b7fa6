#pragma once

#include "tcc/Support/Pt2Archive.h"

namespace tcc {

/// The tensors in `pickle`, the data.pkl of a dict that torch.save wrote. Each `storage` is a key,
/// or empty for a tensor without data, and has not been looked up. Throws tcc::Error.
std::vector<Pt2Tensor> readPickledTensors(std::string_view pickle);

/// Likewise the tensors inside one pickled wrapper subclass, named `owner`.ATTRIBUTE.
std::vector<Pt2Tensor> readPickledSubclass(std::string_view pickle, const std::string &owner);

/// Likewise the tensors in nested tuples, lists and dicts, flattened and without names.
std::vector<Pt2Tensor> readPickledExamples(std::string_view pickle);

} // namespace tcc
