// Builds the constants of tcc/Runtime/Abi.h in an LLVM module, field by field:
//
//   tables.record<abi::Guard>().set(&abi::Guard::holds, size).set(&abi::Guard::rule, "s0 <= s1")
//
// A field takes only a value that suits its type, and is zero until it is set.
#pragma once

#include "tcc/Runtime/Abi.h"
#include "tcc/Symbolic/Expr.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/IR/Module.h"

#include <unordered_map>

namespace tcc {

struct ExprHash {
  size_t operator()(const Expr &e) const { return hash_value(e); }
};

template <typename T> class Record;

/// Every field of a record takes whole 8-byte words, each an integer or an address.
using Words = llvm::SmallVector<llvm::Constant *, 4>;

/// The index of a field's first word.
template <typename T, typename Field> size_t wordOf(Field T::*field) {
  static constexpr T layout{};
  return (reinterpret_cast<const char *>(&(layout.*field)) -
          reinterpret_cast<const char *>(&layout)) /
         sizeof(int64_t);
}

class Tables {
public:
  explicit Tables(llvm::Module &module) : module(module) {}

  template <typename T> Record<T> record() { return Record<T>(*this); }

  /// A table with a row for each element of `range`. A row is given as a field of type T would be.
  template <typename T, typename Range, typename MakeRow = std::identity>
  Record<abi::Table<T>> table(Range &&range, MakeRow makeRow = {}) {
    Words rows;
    for (auto &&element : range)
      rows.append(encode<T>(makeRow(element)));
    return Record<abi::Table<T>>(*this, tableOf(rows, sizeof(T)));
  }
  /// The words of an abi::Table whose rows take `stride` bytes each.
  Words tableOf(llvm::ArrayRef<llvm::Constant *> rows, size_t stride);

  /// The words of a field or a row:
  ///
  ///   an integer     from an integer, a bool, an enum such as DType, or an Expr for an abi::Size
  ///   an enum        from that enum
  ///   const char *   from a string, or null()
  ///   a pointer      from blob(), external() or evaluator()
  ///   a struct       from its Record
  ///   a table        from its Record, or from a range of rows
  template <typename Field, typename Value> Words encode(const Value &value) {
    if constexpr (std::is_same_v<Value, Record<Field>>) {
      return value.words();
    } else if constexpr (std::is_integral_v<Field> && std::is_same_v<Value, Expr>) {
      return {integer(size(value))};
    } else if constexpr (std::is_integral_v<Field> || std::is_enum_v<Field>) {
      static_assert(std::is_enum_v<Field> ? std::is_same_v<Value, Field>
                                          : std::is_integral_v<Value> || std::is_enum_v<Value>,
                    "the value does not suit the field");
      return {integer(static_cast<int64_t>(value))};
    } else if constexpr (std::is_pointer_v<Field> && std::is_same_v<Value, llvm::Constant *>) {
      return {value};
    } else if constexpr (std::is_same_v<Field, const char *>) {
      return {string(value)};
    } else {
      return table<decltype(std::declval<Field>()[0])>(value).words();
    }
  }

  /// An abi::Size, which takes a slot unless it is a constant.
  abi::Size size(const Expr &value);
  /// A pointer to a string, shared among equal ones.
  llvm::Constant *string(llvm::StringRef text);
  /// A pointer to bytes, followed by a NUL.
  llvm::Constant *blob(llvm::StringRef bytes, llvm::Align alignment);
  llvm::Constant *null();
  llvm::Constant *integer(int64_t value);
  /// A pointer to a function that the module does not define.
  llvm::Constant *external(llvm::StringRef symbol);

  int64_t slotCount() const { return static_cast<int64_t>(slots.size()); }
  /// The function that fills the slots taken so far, or a null pointer if there are none.
  llvm::Constant *evaluator(llvm::ArrayRef<std::string> symbols);

private:
  llvm::GlobalVariable *global(llvm::Constant *value, llvm::Align alignment);

  llvm::Module &module;
  llvm::StringMap<llvm::Constant *> strings;
  std::vector<Expr> slots;
  std::unordered_map<Expr, int64_t, ExprHash> slotOf;
};

/// A value of the struct T.
template <typename T> class Record {
public:
  explicit Record(Tables &tables)
      : Record(tables, Words(sizeof(T) / sizeof(int64_t), tables.integer(0))) {}
  Record(Tables &tables, Words words) : tables(&tables), content(std::move(words)) {}

  /// Tables::encode lists the values that each type of field takes.
  template <typename Field, typename Value> Record &set(Field T::*field, const Value &value) {
    static_assert(sizeof(Field) % sizeof(int64_t) == 0);
    return setWords(wordOf(field), tables->encode<Field>(value));
  }
  Record &setWords(size_t first, const Words &words) {
    llvm::copy(words, content.begin() + first);
    return *this;
  }

  const Words &words() const { return content; }

private:
  Tables *tables;
  Words content;
};

} // namespace tcc
