#pragma once

#include "SizeParser.h"
#include "tcc/Import/Import.h"
#include "tcc/Support/Json.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringMap.h"

namespace tcc::importer {

/// The size symbols of a program, with all that the file and the options say about them: ranges,
/// which are equal, and what divides them. Each is renamed after the dimension that shows it, such
/// as `x_dim0`. Faults are tcc::Errors.
class Sizes {
public:
  Sizes(const Json &program, const ImportOptions &options);

  /// A size or an offset of `tensor`, as `tensor_values` has it.
  Expr read(const Json &size, std::string_view tensor) const {
    return read(size, tensor, SizeUse::Recorded);
  }
  Expr readStride(const Json &stride, std::string_view tensor) const {
    return read(stride, tensor, SizeUse::Stride);
  }
  Expr readArgument(const Json &size) const { return read(size, "an argument", SizeUse::Exact); }

  /// Gives `module` the rules that the symbols' ranges do not imply.
  void addGuards(mlir::Operation *entry) const;

private:
  struct Input {
    std::string_view name;
    /// Of a tensor: its entry of `tensor_values`.
    std::optional<Json> metadata;
    /// Of a number that export has written into the graph.
    std::optional<int64_t> constant;
    /// Of a dynamic number: its entry of `sym_int_values`. It counts as its dimension 0.
    std::optional<Json> number;

    std::string spell(size_t dim) const;
  };

  struct Symbol {
    Interval range{0, Interval::unbounded};
    int64_t hint = 2;
    int64_t divisor = 1;
    /// What the file's name stands for: at first a symbol of that name, without facts.
    Expr value;
  };

  /// A range for an expression of several symbols.
  struct Bound {
    Expr size;
    Interval range;
  };

  void findInputs(const Json &graphModule);
  void findSymbols();
  void findDataSymbols(const Json &program);
  void readRanges(const Json &constraints);
  void readGuards(const Json &code);
  void learnFromGuards();
  void keepSizesNatural(const Json &graph);
  void applyMinimum(const SizeLimit &limit, const ImportOptions &options);
  void applyMaximum(const SizeLimit &limit, const ImportOptions &options);
  void nameSymbols();

  void restrict(const Expr &size, Interval range);
  void unify(const Expr &difference);
  /// `flag` starts its error.
  std::optional<Expr> limitedSize(const SizeLimit &limit, const std::string &flag,
                                  const ImportOptions &options) const;
  Interval rangeOf(const Expr &size) const;
  Expr current(const Expr &size) const;
  Expr symbolNamed(llvm::StringRef name) const;
  Expr read(const Json &size, std::string_view tensor, SizeUse use) const;
  ParsedSize readGuard(llvm::StringRef code) const;
  const Input &inputAt(llvm::ArrayRef<std::string> path) const;
  std::pair<Expr, std::string> resolve(const InputReference &reference) const;
  /// Calls `visit` for each dimension of each input.
  void forEachDimension(
      llvm::function_ref<void(const Input &, size_t dim, const Json &size)> visit) const;

  std::vector<Input> inputs;
  /// For each input, the keys that lead to it, joined by '_'.
  std::vector<std::string> paths;
  llvm::MapVector<std::string, Symbol, llvm::StringMap<unsigned>> symbols;
  llvm::StringMap<Expr> dataSymbols;
  std::vector<Bound> bounds;
  std::vector<std::string> guards;
  /// A large graph repeats a few expressions many times. Indexed by SizeUse.
  mutable std::array<llvm::StringMap<Expr>, 3> parsed;
};

} // namespace tcc::importer
