// Reads the pickle that torch.save writes for a dict of tensors. Nothing is imported or called: a
// global is only a name, and a call is a record of its callee and its arguments.
#pragma once

#include <cstdint>
#include <deque>
#include <string_view>
#include <vector>

namespace tcc {

struct PickleValue {
  enum class Kind : uint8_t {
    None,
    Bool,
    Int,
    HugeInt,
    Float,
    String,
    Tuple,
    List,
    Dict,
    Global,
    Call,
    Persistent
  };

  Kind kind = Kind::None;
  int64_t integer = 0;
  /// A string, or the global that this is or calls, as "module\nname".
  std::string_view text;
  /// Elements, a call's arguments, a persistent id's parts, or a dict's keys and values in turn.
  /// They may form cycles.
  std::vector<PickleValue *> items;
};

/// Whether a global is one of the functions with which PyTorch rebuilds a tensor of any kind.
inline bool makesTensor(std::string_view global) {
  return global.starts_with("torch._utils\n") || global.starts_with("torch._tensor\n") ||
         global.starts_with("torch._export.");
}

/// Its values point into the bytes that it was made from.
class Pickle {
public:
  /// Throws tcc::Error on an opcode outside its list, or a global that `isKnown` does not accept.
  Pickle(std::string_view bytes, bool (*isKnown)(std::string_view global));
  Pickle(const Pickle &) = delete;
  Pickle &operator=(const Pickle &) = delete;

  const PickleValue &root() const { return *result; }
  const std::deque<PickleValue> &all() const { return values; }
  /// In bytes. Others may follow it.
  size_t size() const { return length; }

private:
  std::deque<PickleValue> values;
  const PickleValue *result;
  size_t length;
};

} // namespace tcc
