// Python's arithmetic on sizes. Integers and bools stay expressions. A float becomes an f64 scalar
// on the device, and keeps a Ratio for as long as that is exact, so that it can become a size
// again.
#include "Families.h"
#include "tcc/Ops/DeviceValues.h"
#include "tcc/Ops/Ensure.h"
#include "tcc/Symbolic/Relations.h"

namespace tcc::ops {
namespace {

using MaybeRatio = std::optional<Ratio>;

Ratio exactValue(const Number &x) {
  MaybeRatio ratio = x.toRatio();
  if (!ratio)
    fail("a size or a condition depends on how floats round; compute it with integers");
  return *ratio;
}

Expr truthOf(const Number &x) {
  return x.dtype() == DType::Bool ? x.toExpr() : isDifferent(exactValue(x).numerator, 0);
}

struct Arithmetic {
  const char *name;
  /// Null if the result is always a float.
  Expr (*onIntegers)(const Expr &, const Expr &);
  Tensor (*onFloats)(Tensor, Tensor);
  MaybeRatio (*onRatios)(const Ratio &, const Ratio &);
};

constexpr Arithmetic arithmetic[] = {
    {"_operator.add", [](const Expr &a, const Expr &b) { return a + b; },
     [](Tensor a, Tensor b) { return a + b; },
     [](const Ratio &a, const Ratio &b) { return a.plus(b); }},
    {"_operator.sub", [](const Expr &a, const Expr &b) { return a - b; },
     [](Tensor a, Tensor b) { return a - b; },
     [](const Ratio &a, const Ratio &b) { return a.plus(-b); }},
    {"_operator.mul", [](const Expr &a, const Expr &b) { return a * b; },
     [](Tensor a, Tensor b) { return a * b; },
     [](const Ratio &a, const Ratio &b) { return a.times(b); }},
    {"_operator.truediv", nullptr, [](Tensor a, Tensor b) { return a / b; },
     [](const Ratio &a, const Ratio &b) { return a.over(b); }},
    {"_operator.pow", power, [](Tensor a, Tensor b) { return pow(a, b); }, nullptr},
    {"torch.sym_min", min, [](Tensor a, Tensor b) { return minimum(a, b); }, nullptr},
    {"torch.sym_max", max, [](Tensor a, Tensor b) { return maximum(a, b); }, nullptr},
};

Number apply(OpContext &ctx, const Arithmetic &op, const Number &a, const Number &b) {
  if (op.onIntegers && !a.isFloat() && !b.isFloat())
    return op.onIntegers(a.toExpr(), b.toExpr());
  MaybeRatio left = a.toRatio(), right = b.toRatio();
  return Number::computed(op.onFloats(ctx.cast(a, DType::F64), ctx.cast(b, DType::F64)),
                          op.onRatios && left && right ? op.onRatios(*left, *right) : std::nullopt);
}

template <typename Function> void addUnaryScalar(OpTable &ops, const char *name, Function f) {
  ops.add(concatenate(name, "(Scalar a) -> Scalar"), f);
}

template <typename Function> void addBinaryScalar(OpTable &ops, const char *name, Function f) {
  ops.add(concatenate(name, "(Scalar a, Scalar b) -> Scalar"), f);
}

void addArithmeticOnSizes(OpTable &ops) {
  for (const Arithmetic &op : arithmetic)
    addBinaryScalar(ops, op.name, [&op](OpContext &ctx, const Number &a, const Number &b) {
      return apply(ctx, op, a, b);
    });
  for (auto [name, divide] : {std::pair("_operator.floordiv", &floorDiv), {"_operator.mod", &mod}})
    addBinaryScalar(ops, name, [divide](OpContext &ctx, const Expr &a, const Expr &b) {
      require(ensureDifferent(ctx.builder(), b, 0), "division by zero");
      return Number(divide(a, b));
    });
  addBinaryScalar(ops, "_operator.lshift",
                  [](const Expr &a, const Expr &b) { return Number(a * power(2, b)); });
  addBinaryScalar(ops, "_operator.rshift",
                  [](const Expr &a, const Expr &b) { return Number(floorDiv(a, power(2, b))); });
  addUnaryScalar(ops, "_operator.pos", [](const Number &a) { return a; });
  addUnaryScalar(ops, "_operator.neg", [](OpContext &ctx, const Number &a) {
    MaybeRatio ratio = a.toRatio();
    return a.isFloat() ? Number::computed(-ctx.cast(a, DType::F64),
                                          ratio ? MaybeRatio(-*ratio) : std::nullopt)
                       : Number(-a.toExpr());
  });
}

void addConversions(OpTable &ops) {
  addUnaryScalar(ops, "torch.sym_float", [](OpContext &ctx, const Number &a) {
    return Number::computed(ctx.cast(a, DType::F64), a.toRatio());
  });
  addUnaryScalar(ops, "torch._sym_sqrt", [](OpContext &ctx, const Number &a) {
    return Number::computed(sqrt(ctx.cast(a, DType::F64)));
  });
  auto truncate = [](const Number &a) { return Number(exactValue(a).trunc()); };
  addUnaryScalar(ops, "torch.sym_int", truncate);
  ops.add("math.trunc(Scalar x) -> SymInt", truncate);
}

Number compareOnDevice(OpContext &ctx, llvm::StringRef name, const Number &a, const Number &b) {
  auto kind = prim::symbolizeComparison(name.rsplit('.').second).value_or(prim::Comparison::Eq);
  return Number::computed(compare(kind, ctx.cast(a, DType::F64), ctx.cast(b, DType::F64)));
}

void addConditions(OpTable &ops) {
  using Relation = Expr (*)(const Expr &, const Expr &);
  using Spelled = std::tuple<const char *, const char *, Relation>;
  for (auto [name, sign, relation] :
       {Spelled("_operator.eq", " == ", isEqual),
        {"_operator.ne", " != ", isDifferent},
        {"_operator.le", " <= ", isAtMost},
        {"_operator.lt", " < ", isLess},
        {"_operator.ge", " >= ", [](const Expr &a, const Expr &b) { return isAtMost(b, a); }},
        {"_operator.gt", " > ", [](const Expr &a, const Expr &b) { return isLess(b, a); }}})
    addBinaryScalar(
        ops, name, [name, sign, relation](OpContext &ctx, const Number &a, const Number &b) {
          MaybeRatio first = a.toRatio(), second = b.toRatio();
          if (!first || !second || !first->isComparableWith(*second))
            return compareOnDevice(ctx, name, a, b);
          const Ratio &x = *first, &y = *second;
          Expr left = x.numerator * y.denominator, right = y.numerator * x.denominator;
          return Number::truth(relation(left, right),
                               spell(ctx.builder(), left) + sign + spell(ctx.builder(), right));
        });
  for (auto [name, word, join] :
       {Spelled("_operator.and_", " and ", min), {"_operator.or_", " or ", max}})
    addBinaryScalar(ops, name, [word, join](OpContext &ctx, const Number &a, const Number &b) {
      bool isAnd = join(0, 1) == 0;
      if (a.dtype() != DType::Bool || b.dtype() != DType::Bool)
        return Number((isAnd ? bitwiseAnd : bitwiseOr)(a.toExpr(), b.toExpr()));
      if (a.onDevice() || b.onDevice()) {
        Tensor x = ctx.cast(a, DType::Bool), y = ctx.cast(b, DType::Bool);
        return Number::computed(isAnd ? x & y : x | y);
      }
      return Number::truth(join(a.toExpr(), b.toExpr()), "(" + a.str() + word + b.str() + ")");
    });
  addUnaryScalar(ops, "torch.sym_not", [](const Number &a) {
    return a.onDevice() ? Number::computed(equal(a.onDevice(), 0))
                        : Number::truth(1 - truthOf(a), "not " + a.str());
  });
  ops.add("torch.sym_ite(Scalar b, Scalar t, Scalar f) -> Scalar",
          [](OpContext &ctx, const Number &b, const Number &t, const Number &f) {
            if (t.isFloat() || b.onDevice())
              return Number::computed(
                  select(ctx.cast(b, DType::Bool), ctx.cast(t, t.dtype()), ctx.cast(f, t.dtype())));
            Expr chosen = truthOf(b) * t.toExpr() + (1 - truthOf(b)) * f.toExpr();
            return t.dtype() == DType::Bool
                       ? Number::truth(chosen, concatenate("(", t.str(), " if ", b.str(), " else ",
                                                           f.str(), ")"))
                       : Number(chosen);
          });
}

/// Export's message names the file's symbols, so the rule is written anew.
void assertScalar(OpContext &ctx, const Number &self, llvm::StringRef message) {
  if (self.onDevice())
    return assertOnDevice(ctx.cast(self, DType::Bool));
  require(ensure(ctx.builder(), truthOf(self), self.str()), message.str());
}

void constrainRange(OpContext &ctx, const Expr &size, const std::optional<Expr> &least,
                    const std::optional<Expr> &most) {
  require(ensureAtMost(ctx.builder(), least.value_or(size), size) &&
              ensureAtMost(ctx.builder(), size, most.value_or(size)),
          size, " is outside the range");
}

} // namespace

void addScalars(OpTable &ops) {
  addArithmeticOnSizes(ops);
  addConversions(ops);
  addConditions(ops);
  ops.add("aten::_assert_scalar(Scalar self, str assert_msg) -> ()", assertScalar);
  ops.add("aten::sym_constrain_range(Scalar size, *, int? min=None, int? max=None) -> ()",
          constrainRange);
  ops.add(
      "aten::sym_constrain_range_for_size(Scalar size, *, int? min=None, int? max=None) -> ()",
      [](OpContext &ctx, const Expr &size, const std::optional<Expr> &least,
         const std::optional<Expr> &most) { constrainRange(ctx, size, least.value_or(0), most); });
}

} // namespace tcc::ops
