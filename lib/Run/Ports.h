// The tensors of a run, under the names that its files of inputs and results give them.
#pragma once

#include "Entries.h"
#include "tcc/Support/TensorLayout.h"

namespace tcc::running {

struct Port {
  int index;
  /// Its flags say what the entries of the run do to it, and not what any entry does.
  tcc_port_info info;
  std::vector<std::string> resultNames; ///< "output.0", "input.x", "grad.state.fc.weight".
  const Port *primal = nullptr;         ///< Of a gradient.
  const Port *realSizes = nullptr;      ///< Of a padded output, or of its gradient.
  const TensorView *given = nullptr;    ///< In the file of inputs.
  std::vector<int64_t> shape;
  size_t bytes = 0;
  void *memory = nullptr;

  DType dtype() const { return static_cast<DType>(info.dtype); }
  /// Its own description, or for a gradient that of its primal.
  const tcc_port_info &subject() const { return primal ? primal->info : info; }
  bool isRead() const {
    return info.role == TCC_ROLE_INPUT || info.role == TCC_ROLE_OUTPUT_GRADIENT;
  }
  std::string nameToRead() const;
  std::vector<std::string> gradientNames() const;
};

/// They point to each other, so the vector may move, but not be copied or grow.
using Ports = std::vector<Port>;

/// All the state, and the inputs, outputs and gradients of `entries`.
Ports listPorts(const Api &api, const Entries &entries);
const Port &portAt(const Ports &ports, int index);

/// A parameter, buffer or constant.
bool isModuleState(const tcc_port_info &info);

/// A dense tensor with each dimension cut, or padded with zeros, at its end.
std::string resized(std::string_view bytes, DType dtype, std::span<const int64_t> from,
                    std::span<const int64_t> to);

} // namespace tcc::running
