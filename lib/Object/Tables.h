// Builds the constants of tcc/Runtime/Abi.h in an LLVM module.
#pragma once

#include "tcc/Plan/Signature.h"
#include "tcc/Runtime/Abi.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/Module.h"

#include <unordered_map>

namespace tcc {

struct ExprHash {
  size_t operator()(const Expr &e) const { return hash_value(e); }
};

class Tables {
public:
  using Field = std::variant<int64_t, llvm::Constant *>;
  using Rows = std::vector<llvm::Constant *>;

  explicit Tables(llvm::Module &module) : module(module) {}

  /// A value of the struct T. The fields come in T's order.
  template <typename T> llvm::Constant *record(std::initializer_list<Field> fields) {
    return pack(fields, sizeof(T));
  }
  /// An abi::Table<T>.
  template <typename T> llvm::Constant *table(const Rows &rows) { return tableOf(rows, sizeof(T)); }
  /// An abi::Table<T> with one row for each element of `range`.
  template <typename T, typename Range, typename MakeRow>
  llvm::Constant *table(Range &&range, MakeRow makeRow) {
    Rows rows;
    for (auto &&element : range)
      rows.push_back(constantOf(makeRow(element)));
    return table<T>(rows);
  }

  /// An abi::Size, which takes a slot unless it is a constant.
  abi::Size size(const Expr &value);
  llvm::Constant *sizes(llvm::ArrayRef<Expr> values);
  /// A pointer to a string, shared among equal ones.
  llvm::Constant *string(llvm::StringRef text);
  /// A pointer to bytes, followed by a NUL.
  llvm::Constant *blob(llvm::StringRef bytes, llvm::Align alignment);
  llvm::Constant *null();
  /// A pointer to `int symbol(const void *)`, which the object leaves undefined.
  llvm::Constant *external(llvm::StringRef symbol);

  int64_t slotCount() const { return static_cast<int64_t>(slots.size()); }
  /// The function that fills the slots taken so far, or a null pointer if there are none.
  llvm::Constant *evaluator(llvm::ArrayRef<std::string> symbols);

private:
  llvm::Constant *constantOf(Field field);
  llvm::Constant *pack(llvm::ArrayRef<Field> fields, size_t bytes);
  llvm::Constant *tableOf(const Rows &rows, size_t stride);
  llvm::GlobalVariable *global(llvm::Constant *value, llvm::Align alignment);

  llvm::Module &module;
  llvm::StringMap<llvm::Constant *> strings;
  std::vector<Expr> slots;
  std::unordered_map<Expr, int64_t, ExprHash> slotOf;
};

} // namespace tcc
