#pragma once

#include <filesystem>
#include <string>

namespace tcc {

/// The bytes of a .pt2 file that compiles as `model` does, but has no weights and no example
/// inputs. It keeps the ties, and literals such as torch.tensor(0.5). Throws tcc::Error.
std::string withoutWeights(const std::filesystem::path &model);

} // namespace tcc
