#include "Sizes.h"

#include "tcc/Support/Error.h"
#include "tcc/Support/TensorLayout.h"

#include <map>

namespace tcc::runtime {

/// The size that an input has where its symbol is `value`. It saturates.
static int64_t shownSize(const abi::Symbol &symbol, int64_t value) {
  __int128 size = static_cast<__int128>(value) * symbol.scale + symbol.offset;
  return static_cast<int64_t>(std::clamp<__int128>(size, INT64_MIN, INT64_MAX));
}

/// "x.size(1) is 70"
static std::string describeSize(const abi::Program &program, const abi::Symbol &symbol,
                                int64_t size) {
  abi::Port port = program.ports[symbol.port];
  return port.flags & TCC_PORT_NUMBER ? concatenate(port.name, " is ", size)
                                      : concatenate(port.name, ".size(", symbol.dim, ") is ", size);
}

static void requireMultiple(const abi::Program &program, const abi::Symbol &symbol, int64_t size) {
  int64_t step = symbol.scale * std::max<int64_t>(symbol.divisor, 1);
  if ((size % step - symbol.offset % step) % step != 0)
    fail(describeSize(program, symbol, size), ", but must be a multiple of ", step,
         symbol.offset == 0
             ? ""
             : concatenate(symbol.offset > 0 ? " plus " : " minus ", std::abs(symbol.offset)));
}

static int64_t leastValueOf(const abi::Symbol &symbol) {
  int64_t divisor = std::max<int64_t>(symbol.divisor, 1);
  return symbol.min + (divisor - symbol.min % divisor) % divisor;
}

Sizes::Sizes(const abi::Program &program, int rank, int ranks)
    : program(program), rank(rank), ranks(ranks) {
  for (abi::Symbol symbol : program.symbols)
    symbolOwners.push_back(program.ports[symbol.port].entry);
  for (int64_t index = 0; index < program.entries.count; ++index)
    entries.push_back(entryOf(program, index));
}

void Sizes::checkRange(const abi::Symbol &symbol, int64_t value) const {
  int64_t size = shownSize(symbol, value);
  bool isLow = value < symbol.min;
  // Export records a bound of 2 by itself.
  bool isUntraced = isLow && symbol.min == 2 && symbol.scale > 0 && value >= 0;
  if (isLow || value > symbol.max)
    fail(describeSize(program, symbol, size), ", but must be ",
         isLow == (symbol.scale > 0) ? "at least " : "at most ",
         shownSize(symbol, isLow ? symbol.min : symbol.max),
         !isUntraced ? ""
                     : concatenate("; the file does not show that the model does the same at a "
                                   "smaller size. tcc.export finds that out, and --min-size=",
                                   program.ports[symbol.port].name, ":", symbol.dim, "=", size,
                                   " vouches for it"));
  requireMultiple(program, symbol, size);
}

void Sizes::evaluate() {
  slots.resize(program.slotCount);
  size_t count = boundSymbols.size();
  if (isReplicated(program)) {
    for (int64_t elements : program.shards) {
      abi::Shard shard = abi::shardOf(elements, rank, ranks ? ranks : program.fewestReplicas);
      boundSymbols.insert(boundSymbols.end(), {shard.start, shard.count});
    }
  }
  if (program.evaluate)
    program.evaluate(boundSymbols.data(), slots.data());
  boundSymbols.resize(count);
}

bool Sizes::isBoundTo(const int64_t *symbols, abi::Owner scope) const {
  if (!bound || scope != boundScope)
    return false;
  for (size_t i = 0; i < symbolOwners.size(); ++i)
    if (covers(scope, symbolOwners[i]) && (!symbols || symbols[i] != boundSymbols[i]))
      return false;
  return true;
}

void Sizes::bind(const int64_t *symbols, abi::Owner scope) {
  if (isBoundTo(symbols, scope))
    return;
  bound = false;
  boundScope = scope;
  boundSymbols.resize(symbolOwners.size());
  for (int64_t i = 0; i < program.symbols.count; ++i) {
    if (!covers(scope, symbolOwners[i])) {
      boundSymbols[i] = leastValueOf(program.symbols[i]);
      continue;
    }
    if (!symbols)
      fail("the model has dynamic shapes, but sizes is null");
    checkRange(program.symbols[i], symbols[i]);
    boundSymbols[i] = symbols[i];
  }
  evaluate();
  checkGuards();
  // The object's arithmetic saturates, and a division may then have made the result smaller.
  tcc_memory_info memory = largestMemory();
  require((memory.workspace_bytes | memory.saved_bytes) >> 54 == 0,
          "the sizes are too large: the memory they need does not fit in 64 bits");
  bound = true;
}

void Sizes::checkGuards() const {
  for (abi::Guard guard : program.guards) {
    if (!covers(boundScope, guard.entry) || (*this)(guard.holds) != 0)
      continue;
    std::string given;
    for (int64_t i = 0; i < program.symbols.count; ++i)
      if (abi::Symbol symbol = program.symbols[i]; covers(guard.entry, symbolOwners[i]))
        given += (given.empty() ? "" : ", ") +
                 describeSize(program, symbol, shownSize(symbol, boundSymbols[i]));
    fail("the sizes break the model's rule ", guard.rule, ": ", given);
  }
}

tcc_memory_info Sizes::largestMemory() const {
  tcc_memory_info most{};
  for (const abi::Entry &entry : entries) {
    if (!covers(boundScope, scopeOf(entry)))
      continue;
    most.workspace_bytes =
        std::max<size_t>(most.workspace_bytes, (*this)(entry.memory.workspaceBytes));
    most.saved_bytes = std::max<size_t>(most.saved_bytes, (*this)(entry.memory.savedBytes));
    most.host_bytes = std::max<size_t>(most.host_bytes, entry.hostBytes);
  }
  return most;
}

std::vector<int64_t> Sizes::shapeOf(const abi::Port &port) const {
  std::vector<int64_t> shape;
  for (abi::Size size : port.shape)
    shape.push_back((*this)(size));
  return shape;
}

size_t Sizes::bytesOf(const abi::Port &port) const {
  int64_t bytes = byteWidth(dtypeOf(port));
  for (abi::Size size : port.shape)
    if ((*this)(size) < 0 || __builtin_mul_overflow(bytes, (*this)(size), &bytes))
      fail("the size of ", describe(port), " does not fit in 64 bits");
  return bytes;
}

std::vector<int64_t> inferSymbols(const abi::Program &program, abi::Owner scope,
                                  const std::vector<std::vector<int64_t>> &inputShapes) {
  std::map<int64_t, std::vector<int64_t>> shapeOfPort;
  for (int64_t index = 0; index < program.ports.count; ++index)
    if (program.ports[index].role == TCC_ROLE_INPUT && covers(scope, program.ports[index].entry))
      shapeOfPort.emplace(index, inputShapes.at(shapeOfPort.size()));

  std::vector<int64_t> symbols;
  for (abi::Symbol symbol : program.symbols) {
    abi::Port port = program.ports[symbol.port];
    if (!covers(scope, port.entry)) {
      symbols.push_back(leastValueOf(symbol));
      continue;
    }
    const std::vector<int64_t> &shape = shapeOfPort.at(symbol.port);
    require(std::ssize(shape) == port.shape.count, describe(port), " has shape ",
            formatShape(shape), ", but the model takes ", port.shape.count, " dimensions");
    requireMultiple(program, symbol, shape[symbol.dim]);
    symbols.push_back((shape[symbol.dim] - symbol.offset) / symbol.scale);
  }

  Sizes sizes(program);
  sizes.bind(symbols.data(), scope);
  for (const auto &[index, shape] : shapeOfPort) {
    std::vector<int64_t> expected = sizes.shapeOf(program.ports[index]);
    require(shape == expected, describe(program.ports[index]), " has shape ", formatShape(shape),
            ", but the model takes ", formatShape(expected),
            hasSymbols(program, scope) ? ", given the other sizes"
                                       : "; export it with inputs of the shape to run");
  }
  return symbols;
}

} // namespace tcc::runtime
