#pragma once

#include "Entries.h"

namespace tcc::runtime {

/// The value of every abi::Size for one choice of the size symbols.
class Sizes {
public:
  /// Constants can be read at once; slots only after bind(). Without a number of ranks, shards are
  /// as large as they can be.
  explicit Sizes(const abi::Program &program, int rank = 0, int ranks = 0);
  Sizes(abi::Program &&) = delete;

  /// Checks `symbols` against the ranges and guards of `scope`. Other symbols are not read, and
  /// take their least values. Cheap if nothing has changed.
  void bind(const int64_t *symbols, abi::Owner scope = abi::everyEntry);

  const std::vector<int64_t> &symbols() const { return boundSymbols; }
  int64_t operator()(abi::Size size) const { return size >= 0 ? size : slots.at(~size); }
  std::vector<int64_t> shapeOf(const abi::Port &port) const;
  size_t bytesOf(const abi::Port &port) const;
  /// The most that an entry of the bound scope needs.
  tcc_memory_info largestMemory() const;

private:
  bool isBoundTo(const int64_t *symbols, abi::Owner scope) const;
  void evaluate();
  void checkRange(const abi::Symbol &symbol, int64_t value) const;
  void checkGuards() const;

  const abi::Program &program;
  int rank, ranks;
  std::vector<abi::Owner> symbolOwners;
  std::vector<abi::Entry> entries;
  bool bound = false;
  abi::Owner boundScope = abi::everyEntry;
  std::vector<int64_t> boundSymbols;
  std::vector<int64_t> slots;
};

/// The size symbols at which the inputs of `scope` have these shapes. Throws if there are none.
std::vector<int64_t> inferSymbols(const abi::Program &program, abi::Owner scope,
                                  const std::vector<std::vector<int64_t>> &inputShapes);

} // namespace tcc::runtime
