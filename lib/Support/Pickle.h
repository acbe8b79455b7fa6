// Reads the pickle that torch.save writes for a dict of tensors. Nothing is imported or called: a
// global is a name from a fixed list, and a call is a record of its callee and its arguments.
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

/// Its values point into the bytes that it was made from.
class Pickle {
public:
  /// Throws tcc::Error on an opcode outside its list, or a global that `isKnown` does not accept.
  Pickle(std::string_view bytes, bool (*isKnown)(std::string_view global));
  Pickle(const Pickle &) = delete;
  Pickle &operator=(const Pickle &) = delete;

  const PickleValue &root() const { return *result; }

private:
  std::deque<PickleValue> values;
  const PickleValue *result;
};

} // namespace tcc
