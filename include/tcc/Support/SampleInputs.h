#pragma once

#include "tcc/Support/Pt2Archive.h"

namespace tcc {

/// The tensors among the example inputs of a file from PyTorch 2.7 or earlier, flattened, without
/// names or data. Throws tcc::Error if they are not plain tensors in tuples, lists and dicts.
std::vector<Pt2Tensor> readSampleInputs(const std::filesystem::path &path);

} // namespace tcc
