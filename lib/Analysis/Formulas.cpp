#include "tcc/Analysis/Formulas.h"

#include "prim/CustomVjp.h"
#include "tcc/Support/Error.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;
using namespace tcc::prim;

namespace tcc {
namespace {

using Formula = std::optional<Expr>;

constexpr llvm::StringLiteral coordinatePrefix = "coordinate";
/// Keeps the work for each op bounded.
constexpr int64_t mostAtoms = 48;
/// Far enough from the ends of int64_t, which an Interval reads as "no bound".
constexpr int64_t largestNumber = int64_t{1} << 48;

int64_t countAtoms(const Expr &e) {
  int64_t count = 0;
  for (const Term &term : e.terms())
    for (const AtomRef &factor : term.factors)
      count += 1 + countAtoms(factor->lhs) + countAtoms(factor->rhs);
  return count;
}

/// A size may have no bound, but a tensor of that size fits in memory.
bool fitsWhereSizesFitInMemory(const Expr &formula) {
  constexpr int64_t mostElements = int64_t{1} << 38;
  // The sizes in one product are the sides of one tensor, so only one of them can be so large.
  bool isOpen = false;
  Interval range = formula
                       .substitute([&](const Atom &symbol) -> std::optional<Expr> {
                         if (symbol.range.max != Interval::unbounded)
                           return std::nullopt;
                         isOpen = true;
                         return Expr::symbol(symbol.name, {symbol.range.min, symbol.range.min + 1});
                       })
                       .range();
  constexpr int64_t largestFactor = std::numeric_limits<int64_t>::max() / 2 / mostElements;
  return isOpen && -largestFactor <= range.min && range.max <= largestFactor;
}

bool holdsExactly(DType dtype, const Expr &formula) {
  Interval range = formula.range();
  auto within = [&](int64_t least, int64_t most) {
    return least <= range.min && range.max <= most;
  };
  if (dtype == DType::Bool)
    return true;
  if (dtype == DType::I64)
    return within(-largestNumber, largestNumber) || fitsWhereSizesFitInMemory(formula);
  if (isFloat(dtype)) {
    int digits = significantBits(dtype);
    return within(-(int64_t{1} << digits), int64_t{1} << digits);
  }
  int64_t count = int64_t{1} << (8 * byteWidth(dtype));
  return isUnsigned(dtype) ? within(0, count - 1) : within(-count / 2, count / 2 - 1);
}

Expr isLess(const Expr &a, const Expr &b) { return min(max(b - a, 0), 1); }
Expr differs(const Expr &a, const Expr &b) { return max(isLess(a, b), isLess(b, a)); }
Expr choose(const Expr &condition, const Expr &onTrue, const Expr &onFalse) {
  return onFalse + condition * (onTrue - onFalse);
}

Expr comparison(Comparison kind, const Expr &a, const Expr &b) {
  switch (kind) {
  case Comparison::Eq:
    return 1 - differs(a, b);
  case Comparison::Ne:
    return differs(a, b);
  case Comparison::Lt:
    return isLess(a, b);
  case Comparison::Le:
    return isLess(a, b + 1);
  case Comparison::Gt:
    return isLess(b, a);
  case Comparison::Ge:
    break;
  }
  return isLess(b, a + 1);
}

Formula onlyIf(bool condition, const Expr &e) { return condition ? Formula(e) : std::nullopt; }

Formula ofElementwise(Operation *op, ArrayRef<Expr> x) {
  DType dtype = typeOf(op->getResult(0)).getDtype();
  bool isBool = dtype == DType::Bool;
  // Only then do the ops, which round towards zero, agree with Expr, which rounds down.
  auto dividesDown = [&] {
    return !isFloat(dtype) && provablyLessOrEqual(0, x[0]) && provablyLess(0, x[1]);
  };
  return TypeSwitch<Operation *, Formula>(op)
      .Case([&](DetachOp) { return x[0]; })
      .Case([&](ConvertOp) { return isBool ? differs(x[0], 0) : x[0]; })
      .Case([&](NegOp) { return -x[0]; })
      .Case([&](AbsOp) { return max(x[0], -x[0]); })
      .Case([&](AddOp) { return x[0] + x[1]; })
      .Case([&](SubOp) { return x[0] - x[1]; })
      .Case([&](MulOp) { return x[0] * x[1]; })
      .Case([&](FmaOp) { return x[0] * x[1] + x[2]; })
      .Case([&](DivOp) { return dividesDown() ? Formula(floorDiv(x[0], x[1])) : std::nullopt; })
      .Case([&](RemOp) { return dividesDown() ? Formula(mod(x[0], x[1])) : std::nullopt; })
      .Case([&](MinOp) { return min(x[0], x[1]); })
      .Case([&](MaxOp) { return max(x[0], x[1]); })
      .Case([&](NotOp) { return onlyIf(isBool, 1 - x[0]); })
      .Case([&](AndOp) { return onlyIf(isBool, min(x[0], x[1])); })
      .Case([&](OrOp) { return onlyIf(isBool, max(x[0], x[1])); })
      .Case([&](XorOp) { return onlyIf(isBool, differs(x[0], x[1])); })
      .Case([&](CompareOp op) { return comparison(op.getKind(), x[0], x[1]); })
      .Case([&](SelectOp) { return choose(x[0], x[1], x[2]); })
      .Default(Formula());
}

Expr ofConcat(ConcatOp op, ArrayRef<Expr> parts) {
  int64_t axis = op.getAxis();
  Index whole = coordinatesOf(op.getType().getSizes());
  auto moved = [&](Index index, const Expr &by) {
    index[axis] = index[axis] + by;
    return index;
  };
  Shape starts = {0};
  SmallVector<Expr> placed;
  for (auto [input, part] : llvm::zip_equal(op.getInputs(), parts)) {
    placed.push_back(valueAt(part, moved(whole, -starts.back())));
    starts.push_back(starts.back() + typeOf(input).getSizes()[axis]);
  }
  // The rule of one part often goes on through the others, as with what `diff` prepends.
  for (const Expr &candidate : placed)
    if (llvm::all_of(llvm::enumerate(op.getInputs()), [&](const auto &input) {
          Index own = coordinatesOf(typeOf(input.value()).getSizes());
          return valueAt(candidate, moved(own, starts[input.index()])) == parts[input.index()];
        }))
      return candidate;
  Expr result = 0;
  for (auto [part, formula] : llvm::enumerate(placed))
    result = result +
             formula * (isLess(whole[axis], starts[part + 1]) - isLess(whole[axis], starts[part]));
  return result;
}

Expr ofGather(GatherOp op, const Expr &table, const Expr &indices) {
  Index whole = coordinatesOf(op.getType().getSizes());
  ArrayRef<Expr> rest = ArrayRef(whole).drop_front(op.getAxis());
  int64_t rank = op.getIndices().getType().getRank();
  Expr last = op.getInput().getType().getSizes()[op.getAxis()] - 1;
  Index source(ArrayRef(whole).take_front(op.getAxis()));
  source.push_back(min(max(valueAt(indices, rest.take_front(rank)), 0), last));
  llvm::append_range(source, rest.drop_front(rank));
  return valueAt(table, source);
}

/// Sums and extremes have a formula where the operand is the same all along the axes.
Formula ofReduce(ReduceOp op, const Expr &element) {
  ShapeRef sizes = op.getInput().getType().getSizes();
  Index index = coordinatesOf(sizes);
  Expr count = 1;
  for (int64_t axis : op.getAxes()) {
    if (variesWith(element, index[axis]))
      return std::nullopt;
    count = count * sizes[axis];
  }
  if (op.getKind() == Reduction::Sum)
    return element * count;
  return onlyIf(op.getKind() != Reduction::Prod && provablyLess(0, count), element);
}

} // namespace

Index coordinatesOf(ShapeRef sizes) {
  Index index;
  for (auto [axis, size] : llvm::enumerate(sizes))
    index.push_back(Expr::index((coordinatePrefix + Twine(axis)).str(), size));
  return index;
}

bool variesWith(const Expr &e, const Expr &coordinate) {
  return !coordinate.isConstant() && e.dependsOn(coordinate.terms().front().factors.front()->name);
}

Expr valueAt(const Expr &formula, ArrayRef<Expr> index) {
  return formula.substitute([&](const Atom &symbol) -> Formula {
    StringRef name = symbol.name;
    size_t axis = 0;
    if (!name.consume_front(coordinatePrefix) || name.getAsInteger(10, axis))
      return std::nullopt;
    return index[axis];
  });
}

std::optional<Progression> asProgression(const Expr &formula, ShapeRef sizes) {
  Index origin(sizes.size(), 0);
  Progression progression{valueAt(formula, origin), {}};
  Expr rebuilt = progression.start;
  for (auto [axis, coordinate] : llvm::enumerate(coordinatesOf(sizes))) {
    Index next = origin;
    next[axis] = 1;
    progression.steps.push_back(valueAt(formula, next) - progression.start);
    rebuilt = rebuilt + progression.steps.back() * coordinate;
  }
  return rebuilt == formula ? std::optional(progression) : std::nullopt;
}

Formula Formulas::of(Value value) {
  if (auto found = known.find(value); found != known.end())
    return found->second;
  if (Value operand = operandFor(value))
    return of(operand);
  Formula formula;
  try {
    if (value.getDefiningOp() && typeOf(value).getNumElements() != 0)
      formula = derive(value.getDefiningOp());
    if (formula && formula->range().min == formula->range().max)
      formula = formula->range().min;
    if (formula &&
        (countAtoms(*formula) > mostAtoms || !holdsExactly(typeOf(value).getDtype(), *formula)))
      formula.reset();
  } catch (const Error &) {
    formula.reset(); // It overflowed.
  }
  return known[value] = formula;
}

Formula Formulas::derive(Operation *op) {
  if (std::optional<Scalar> constant = constantOf(op->getResult(0))) {
    double number = constant->toDouble();
    return onlyIf(std::abs(number) <= static_cast<double>(largestNumber) &&
                      number == std::floor(number),
                  constant->toInteger());
  }
  SmallVector<Expr, 3> x;
  for (Value operand : op->getOperands()) {
    Formula formula = of(operand);
    if (!formula)
      return std::nullopt;
    x.push_back(*formula);
  }
  Index index = coordinatesOf(typeOf(op->getResult(0)).getSizes());
  return TypeSwitch<Operation *, Formula>(op)
      .Case([&](IotaOp op) { return index[op.getAxis()]; })
      .Case([&](SizeOp op) { return op.getValue(); })
      .Case([&](View view) { return valueAt(x[0], view.sourceIndex(index)); })
      .Case([&](ConcatOp op) { return ofConcat(op, x); })
      .Case([&](GatherOp op) { return ofGather(op, x[0], x[1]); })
      .Case([&](ReduceOp op) { return ofReduce(op, x[0]); })
      .Case([&](CumulativeOp op) {
        const Expr &position = index[op.getAxis()];
        bool isPlainSum = op.getKind() == Reduction::Sum && !op.getFactors();
        return onlyIf(isPlainSum && !variesWith(x[0], position), x[0] * (position + 1));
      })
      .Case([&](CheckIndexOp op) {
        return onlyIf(provablyLessOrEqual(0, x[0]) && provablyLess(x[0], op.getSize()), x[0]);
      })
      .Default([&](Operation *op) { return ofElementwise(op, x); });
}

} // namespace tcc
