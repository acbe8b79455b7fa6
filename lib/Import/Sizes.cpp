#include "Sizes.h"

#include "KeptBoxes.h"
#include "OutputNames.h"
#include "prim/Guards.h"
#include "tcc/Support/Error.h"
#include "tcc/Symbolic/DataSymbols.h"
#include "tcc/Symbolic/Relations.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

#include <numeric>

using llvm::StringRef;

namespace tcc::importer {
namespace {

std::string excerpt(StringRef text) {
  constexpr size_t most = 200;
  return text.take_front(most).str() + (text.size() > most ? "..." : "");
}

Interval readRange(const Json &constraint) {
  auto limit = [&](std::string_view key, int64_t open) {
    std::optional<Json> value = constraint.find(key);
    // PyTorch 2.4 has numbers near 2^63 for "no bound".
    return value && std::abs(value->asDouble()) < 0x1p62 ? value->asInt() : open;
  };
  return {limit("min_val", -Interval::unbounded), limit("max_val", Interval::unbounded)};
}

/// A name that is valid in C and in the IR.
std::string identifierOf(StringRef name) {
  std::string text = !name.empty() && llvm::isAlpha(name.front()) ? "" : "in";
  for (char c : name)
    text += llvm::isAlnum(c) ? c : '_';
  return text;
}

} // namespace

Sizes::Sizes(const Json &program, const ImportOptions &options) {
  Json graphModule = program["graph_module"];
  findInputs(graphModule);
  findSymbols();
  findDataSymbols(program);
  if (!symbols.empty()) {
    paths = inputPaths(graphModule);
    if (std::optional<Json> code = program.find("guards_code"))
      readGuards(*code);
    readRanges(program["range_constraints"]);
    for (const SizeLimit &limit : options.minSizes)
      for (Symbol &symbol : llvm::make_second_range(symbols))
        if (limit.input.empty() && symbol.range.min == 2)
          symbol.range.min = limit.size;
    learnFromGuards();
  }
  for (const SizeLimit &limit : options.minSizes)
    if (!limit.input.empty())
      applyMinimum(limit, options);
  if (!symbols.empty())
    keepSizesNatural(graphModule["graph"]);
  for (const SizeLimit &limit : options.maxSizes)
    applyMaximum(limit, options);
  nameSymbols();
}

std::string Sizes::Input::spell(size_t dim) const {
  return number ? std::string(name) : concatenate(name, ".size(", dim, ")");
}

void Sizes::findInputs(const Json &graphModule) {
  std::optional<Json> recorded = graphModule["graph"].find("tensor_values");
  for (Json spec : graphModule["signature"]["input_specs"].elements()) {
    auto [kind, body] = spec.asUnion();
    if (kind == "constant_input") {
      std::optional<Json> number = body["value"].find("as_int");
      inputs.push_back({.name = body["name"].asString(),
                        .constant = number ? std::optional(number->asInt()) : std::nullopt});
    } else if (kind == "user_input") {
      auto [valueKind, value] = body["arg"].asUnion();
      require(valueKind != "as_sym_float" && valueKind != "as_sym_bool",
              "an input is a dynamic float or bool, which is not supported; pass it as a tensor");
      Input &input = inputs.emplace_back();
      if (valueKind == "as_sym_int") {
        input.name = value["as_name"].asString();
        input.number = graphModule["graph"]["sym_int_values"][input.name];
      }
      if (valueKind == "as_tensor" && recorded) {
        input.name = value["name"].asString();
        input.metadata = recorded->find(input.name);
      }
    }
  }
}

void Sizes::forEachDimension(
    llvm::function_ref<void(const Input &, size_t, const Json &)> visit) const {
  for (const Input &input : inputs) {
    if (input.number)
      visit(input, 0, *input.number);
    if (input.metadata)
      for (auto [dim, size] : llvm::enumerate((*input.metadata)["sizes"].elements()))
        visit(input, dim, size);
  }
}

void Sizes::findSymbols() {
  forEachDimension([&](const Input &input, size_t, const Json &size) {
    std::optional<Linear> linear = asLinear(read(size, input.name));
    if (!linear || symbols.contains(linear->symbol->name))
      return;
    Symbol &symbol = symbols[linear->symbol->name];
    symbol.value = Expr::fromAtom(linear->symbol);
    if (std::optional<Json> hint = size["as_expr"].find("hint"))
      symbol.hint =
          floorDiv(Expr((*hint)["as_int"].asInt()) - linear->offset, linear->scale).constantTerm();
  });
}

void Sizes::findDataSymbols(const Json &program) {
  std::optional<Json> constraints = program.find("range_constraints");
  if (!constraints)
    return;
  llvm::StringSet<> ofKeptBoxes = countsOfKeptBoxes(program["graph_module"]["graph"]);
  for (const auto &[name, constraint] : constraints->members()) {
    if (!isDataSymbol(name))
      continue;
    Interval range = readRange(constraint);
    if (range.min == 2 && ofKeptBoxes.contains(name))
      range.min = 0;
    require(range.min <= range.max, "the range of ", name, " is empty");
    dataSymbols[name] = Expr::symbol(name, range, std::clamp<int64_t>(2, range.min, range.max));
  }
}

void Sizes::readRanges(const Json &constraints) {
  std::vector<Bound> derived;
  for (const auto &[text, constraint] : constraints.members()) {
    bool isOfInputs = true;
    auto symbol = [&](StringRef name) {
      isOfInputs &= symbols.contains(name.str());
      return Expr::symbol(name);
    };
    Expr size;
    try {
      size = parseSize(text, {.symbol = symbol}).value;
    } catch (const Error &error) {
      fail("cannot read the range of '", excerpt(text), "': ", error.what());
    }
    if (isOfInputs && asLinear(size))
      restrict(size, readRange(constraint));
    else if (isOfInputs)
      derived.push_back({size, readRange(constraint)});
  }
  // A lower bound that only follows from those of the symbols must fall with them.
  for (Bound &bound : derived) {
    Expr traced = bound.size.substitute(
        [&](const Atom &symbol) { return Expr::symbol(symbol.name, symbols[symbol.name].range); });
    if (bound.range.min <= std::max<int64_t>(traced.range().min, 2))
      bound.range.min = 0;
    restrict(bound.size, bound.range);
  }
}

void Sizes::restrict(const Expr &size, Interval range) {
  std::optional<Linear> linear = asLinear(size);
  if (!linear || linear->scale < 0 || !symbols.contains(linear->symbol->name)) {
    bounds.push_back({size, range});
    return;
  }
  Interval &own = symbols[linear->symbol->name].range;
  if (range.min != -Interval::unbounded)
    own.min =
        std::max(own.min, ceilDiv(Expr(range.min) - linear->offset, linear->scale).constantTerm());
  if (range.max != Interval::unbounded)
    own.max =
        std::min(own.max, floorDiv(Expr(range.max) - linear->offset, linear->scale).constantTerm());
}

/// A float argument, such as attention's scale, is written into the graph under a guard like
/// `1 / n == 0.14285714285714285`. That fixes n, which takes no floats to check.
void Sizes::readGuards(const Json &code) {
  for (Json guard : code.elements()) {
    auto [left, right] = StringRef(guard.asString()).rsplit(" == ");
    StringRef reference = left.substr(left.find("L["));
    size_t size = reference.find(".size()[");
    double value = 0;
    if (left.count("L[") == 1 && size != StringRef::npos && right.contains('.') &&
        llvm::to_float(right, value)) {
      reference = reference.take_front(reference.find(']', size) + 1);
      int64_t example = readGuard(reference).value.evaluate(
          [&](const Atom &symbol) { return symbols.lookup(symbol.name).hint; });
      guards.push_back(concatenate(reference.str(), " == ", example));
    } else {
      guards.emplace_back(guard.asString());
    }
  }
}

void Sizes::learnFromGuards() {
  for (std::string_view code : guards)
    if (std::optional<Expr> difference = readGuard(code).difference)
      unify(*difference);
  for (std::string_view code : guards) {
    Expr difference = readGuard(code).difference.value_or(0);
    if (difference.terms().size() != 1 || difference.constantTerm() != 0)
      continue;
    llvm::ArrayRef<AtomRef> factors = difference.terms().front().factors;
    const Atom &atom = *factors.front();
    if (factors.size() != 1 || atom.kind != Atom::Kind::Mod || !atom.rhs.isConstant())
      continue;
    std::optional<Linear> linear = asLinear(atom.lhs);
    if (!linear || linear->offset != 0 || !symbols.contains(linear->symbol->name))
      continue;
    int64_t needed = atom.rhs.constantTerm() / std::gcd(atom.rhs.constantTerm(), linear->scale);
    int64_t &divisor = symbols[linear->symbol->name].divisor;
    divisor = (Expr(divisor / std::gcd(divisor, needed)) * needed).constantTerm();
  }
}

/// Solves `difference == 0` for the latest symbol that it gives as a size of the others.
void Sizes::unify(const Expr &difference) {
  bool isOfInputs = true;
  difference.forEachSymbol([&](const AtomRef &s) { isOfInputs &= symbols.contains(s->name); });
  if (!isOfInputs)
    return;
  for (auto &[name, symbol] : llvm::reverse(symbols)) {
    Expr unknown = Expr::symbol(name);
    for (const Expr &solution : {unknown - difference, unknown + difference}) {
      std::optional<Linear> linear = asLinear(solution);
      if (solution.dependsOn(name) ||
          !(linear ? linear->scale > 0 : provablyLessOrEqual(0, solution)))
        continue;
      restrict(solution, symbol.range);
      for (auto &other : llvm::make_second_range(symbols))
        other.value = other.value.substitute(name, solution);
      parsed = {};
      return;
    }
  }
}

/// `x[1:]` is recorded with the size n - 1, so the graph is not for n = 0.
void Sizes::keepSizesNatural(const Json &graph) {
  for (const auto &[name, metadata] : graph["tensor_values"].members()) {
    for (Json size : metadata["sizes"].elements()) {
      Expr value;
      try {
        value = read(size, name);
      } catch (const Error &) {
        continue; // It is reported with the line of its node.
      }
      if (std::optional<Linear> linear = asLinear(value); linear && linear->scale > 0)
        if (symbols.contains(linear->symbol->name))
          restrict(value, {0, Interval::unbounded});
    }
  }
}

std::optional<Expr> Sizes::limitedSize(const SizeLimit &limit, const std::string &flag,
                                       const ImportOptions &options) const {
  std::optional<Expr> size;
  llvm::SmallVector<std::string> dynamic;
  forEachDimension([&](const Input &input, size_t dim, const Json &recorded) {
    Expr value = read(recorded, input.name);
    if (value.isConstant())
      return;
    dynamic.push_back(concatenate(input.name, ":", dim));
    bool isNamed =
        limit.input == input.name || limit.input == concatenate(options.entryName, ".", input.name);
    if (isNamed && std::cmp_equal(dim, limit.dim))
      size = value;
  });
  if (!size)
    options.onUnmatchedFlag(flag,
                            concatenate(flag, "that is not a dynamic size; the model has ",
                                        dynamic.empty() ? "none" : llvm::join(dynamic, ", ")));
  return size;
}

void Sizes::applyMinimum(const SizeLimit &limit, const ImportOptions &options) {
  std::string flag = concatenate("--min-size=", limit.input, ":", limit.dim, "=", limit.size, ": ");
  std::optional<Expr> found = limitedSize(limit, flag, options);
  if (!found)
    return;
  const Expr &size = *found;
  int64_t most = rangeOf(size).max;
  require(limit.size <= most, flag, "that size is at most ", most);
  if (std::optional<Linear> linear = asLinear(size))
    symbols[linear->symbol->name].range.min = 0;
  for (Bound &bound : bounds)
    if (current(bound.size) == size)
      bound.range.min = 0;
  restrict(size, {limit.size, Interval::unbounded});
}

void Sizes::applyMaximum(const SizeLimit &limit, const ImportOptions &options) {
  std::string flag = concatenate("--max-size=", limit.input, ":", limit.dim, "=", limit.size, ": ");
  std::optional<Expr> found = limitedSize(limit, flag, options);
  if (!found)
    return;
  const Expr &size = *found;
  int64_t least = rangeOf(size).min;
  require(least <= limit.size, flag, "that size is at least ", least);
  restrict(size, {0, limit.size});
}

Interval Sizes::rangeOf(const Expr &size) const {
  auto ranged = [&](const Atom &s) { return Expr::symbol(s.name, symbols.lookup(s.name).range); };
  return size.substitute(ranged).range();
}

void Sizes::nameSymbols() {
  llvm::StringMap<Expr> named;
  llvm::StringSet<> taken;
  // A dimension that is the symbol itself names it better than one that is derived from it.
  for (bool wantsPlain : {true, false}) {
    forEachDimension([&](const Input &input, size_t dim, const Json &size) {
      std::optional<Linear> linear = asLinear(read(size, input.name));
      if (!linear || named.contains(linear->symbol->name) ||
          (wantsPlain && (linear->scale != 1 || linear->offset != 0)))
        return;
      // No symbol of tcc's own has such an ending.
      std::string name =
          concatenate(identifierOf(input.name), input.number ? "_value" : concatenate("_dim", dim),
                      wantsPlain ? "" : "_base");
      while (!taken.insert(name).second)
        name += '_';
      Symbol symbol = symbols.lookup(linear->symbol->name);
      named[linear->symbol->name] = Expr::symbol(name, symbol.range, symbol.hint, symbol.divisor);
    });
  }
  for (Symbol &symbol : llvm::make_second_range(symbols))
    symbol.value = symbol.value.substitute([&](const Atom &s) { return named.lookup(s.name); });
  parsed = {};
}

/// A symbol that no input's size shows is a stride or an offset of an example input. It stays as
/// it is, since recorded layouts decide only what aliases what.
Expr Sizes::symbolNamed(StringRef name) const {
  if (auto ofData = dataSymbols.find(name); ofData != dataSymbols.end())
    return ofData->second;
  if (isDataSymbol(name)) // The file knows no range for it, so it may be negative.
    return Expr::symbol(identifierOf(name), Interval(), 2);
  const auto *found = symbols.find(name.str());
  return found == symbols.end() ? Expr::symbol(identifierOf(name)) : found->second.value;
}

Expr Sizes::current(const Expr &size) const {
  return size.substitute([&](const Atom &symbol) { return symbolNamed(symbol.name); });
}

Expr Sizes::read(const Json &size, std::string_view tensor, SizeUse use) const {
  auto [kind, body] = size.asUnion();
  if (kind == "as_int")
    return body.asInt();
  StringRef text = body["expr_str"].asString();
  llvm::StringMap<Expr> &known = parsed[llvm::to_underlying(use)];
  if (auto found = known.find(text); found != known.end())
    return found->second;
  auto symbol = [&](StringRef name) { return symbolNamed(name); };
  Expr value;
  try {
    value = parseSize(text, {.symbol = symbol, .use = use}).value;
  } catch (const Error &error) {
    fail("cannot read the size ", excerpt(text), " of '", tensor, "': ", error.what());
  }
  return known[text] = value;
}

const Sizes::Input &Sizes::inputAt(llvm::ArrayRef<std::string> path) const {
  // Strict export numbers the flattened inputs.
  if (size_t index = 0; path.size() == 2 && path[0] == "flat_args" &&
                        llvm::to_integer(path[1], index) && index < inputs.size())
    return inputs[index];
  // The first key may be the name of `**kwargs`, which the inputs' paths leave out.
  for (size_t skipped = 0; skipped < std::min<size_t>(2, path.size()); ++skipped) {
    std::string joined = llvm::join(path.drop_front(skipped), "_");
    if (paths.size() == inputs.size() && llvm::count(paths, joined) == 1)
      return inputs[llvm::find(paths, joined) - paths.begin()];
  }
  fail("it is not clear which input is '", llvm::join(path, "."), "'");
}

std::pair<Expr, std::string> Sizes::resolve(const InputReference &reference) const {
  const Input &input = inputAt(reference.path);
  if (reference.property.empty() && input.constant)
    return {*input.constant, std::string(input.name)};
  if (reference.property.empty() && input.number)
    return {read(*input.number, input.name), input.spell(0)};
  std::string name = concatenate(input.name, ".", reference.property.str());
  if (input.metadata && reference.property == "storage_offset")
    return {read((*input.metadata)["storage_offset"], input.name), name + "()"};
  bool isStride = reference.property == "stride";
  if (!input.metadata || (!isStride && reference.property != "size"))
    fail("it reads something of '", input.name, "' that is not a size");
  std::vector<Json> list = (*input.metadata)[isStride ? "strides" : "sizes"].elements();
  require(reference.dim < std::ssize(list), "'", input.name, "' has no dimension ", reference.dim);
  return {read(list[reference.dim], input.name, isStride ? SizeUse::Stride : SizeUse::Recorded),
          concatenate(name, "(", reference.dim, ")")};
}

ParsedSize Sizes::readGuard(StringRef code) const {
  auto input = [&](const InputReference &reference) { return resolve(reference); };
  try {
    return parseSize(code, {.input = input});
  } catch (const Error &error) {
    fail("cannot check the guard ", excerpt(code), ": ", error.what(),
         "; compute with integers where the model tests a size, or make that size static");
  }
}

void Sizes::addGuards(mlir::Operation *entry) const {
  llvm::StringMap<Expr> shown;
  forEachDimension([&](const Input &input, size_t dim, const Json &size) {
    Expr own = Expr::symbol(input.spell(dim));
    if (std::optional<Linear> linear = asLinear(read(size, input.name)))
      shown.try_emplace(linear->symbol->name, floorDiv(own - linear->offset, linear->scale));
  });
  auto add = [&](const Expr &holds, const std::string &rule) {
    require(holds != 0, "no sizes in the model's ranges meet its rule ", rule);
    // The rest are about the strides of the example inputs, and a compiled model takes dense ones.
    bool isOfSizes = true;
    holds.forEachSymbol([&](const AtomRef &symbol) { isOfSizes &= shown.contains(symbol->name); });
    if (isOfSizes)
      prim::addGuard(entry, {holds, rule});
  };
  for (const Bound &bound : bounds) {
    Expr size = current(bound.size);
    Expr spelled = size.substitute([&](const Atom &symbol) { return shown.lookup(symbol.name); });
    if (bound.range.min != -Interval::unbounded)
      add(isAtMost(bound.range.min, size), concatenate(spelled, " >= ", bound.range.min));
    if (bound.range.max != Interval::unbounded)
      add(isAtMost(size, bound.range.max), concatenate(spelled, " <= ", bound.range.max));
  }
  for (std::string_view code : guards) {
    ParsedSize guard = readGuard(code);
    add(guard.value, guard.spelling);
  }
}

} // namespace tcc::importer
