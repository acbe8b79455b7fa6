/// A checkpoint of a LoRA model has a digest in place of each frozen weight of the base.
#pragma once

#include "State.h"
#include "tcc/Formats/Safetensors.h"

namespace tcc::runtime {

class FrozenBase {
public:
  explicit FrozenBase(const State &state);

  bool contains(const State::Tensor &tensor) const;

  static std::string keyOf(const State::Tensor &tensor);
  static bool isOmittedFrom(const SafetensorsFile &file);
  /// The contents of an i64 scalar, from the tensor's bytes.
  static std::string digestOf(std::string_view bytes);

  /// Throws unless each of `tensors` has the value whose digest is in `file`. If one is sharded,
  /// every rank must call it.
  void requireSame(const std::vector<const State::Tensor *> &tensors, const SafetensorsFile &file,
                   const std::string &fileName) const;

private:
  const State &state;
  bool trainsAdapter = false;
};

} // namespace tcc::runtime
