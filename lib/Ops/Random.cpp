// The distributions are PyTorch's; the numbers drawn are not.
#include "Random.h"
#include "Axes.h"
#include "Factories.h"
#include "Families.h"
#include "tcc/Ops/Ensure.h"

#include <numbers>

namespace tcc::ops {
namespace {

using MaybeType = std::optional<DType>;
using Sampler = Tensor (*)(OpContext &, ShapeRef, DType);

Tensor trueWithProbability(OpContext &ctx, ShapeRef sizes, double p) {
  return ctx.uniform(sizes) < p;
}

/// The result, and the mask of what was kept. As in PyTorch, a dropped NaN stays NaN.
std::pair<Tensor, Tensor> dropWithMask(OpContext &ctx, Tensor x, ShapeRef maskSizes, double p) {
  requireProbability(p);
  Tensor wide = widenFloat(x);
  Tensor keep = trueWithProbability(ctx, maskSizes, 1 - p);
  Tensor scale = ctx.builder().constant(p == 1 ? 0 : 1 / (1 - p), wide.dtype());
  return {convert(wide * select(keep, scale, 0), x.dtype()), keep};
}

/// With `WholeChannels`, one draw decides all of x[n, c].
template <bool WholeChannels> Tensor dropoutLayer(OpContext &ctx, Tensor x, double p, bool train) {
  requireProbability(p);
  if (!train || p == 0 || x.numElements() == 0) {
    ctx.returnsSelf();
    return x;
  }
  if (!WholeChannels)
    return dropout(ctx, x, p);
  requireRankAtLeast("the input", x, 2);
  return dropWithMask(ctx, x, join({x.sizes().take_front(2), Shape(x.rank() - 2, 1)}), p).first;
}

std::pair<Tensor, Tensor> nativeDropout(OpContext &ctx, Tensor x, double p,
                                        std::optional<bool> train) {
  if (train.value_or(true))
    return dropWithMask(ctx, x, x.sizes(), p);
  return {x, ctx.builder().constant(1, DType::Bool, x.sizes())};
}

Tensor bernoulli(OpContext &ctx, Tensor self, const TensorOrNumber &p) {
  if (p.number())
    requireProbability(p.number()->toDouble());
  Tensor chance = broadcast(ctx.cast(p, DType::F32), self.sizes());
  if (p.tensor())
    assertEverywhere((chance >= 0) & (chance <= 1));
  return convert(ctx.uniform(self.sizes()) < chance, self.dtype());
}

void requireFloatType(DType dtype) {
  require(isFloat(dtype), "this distribution needs a float dtype, not ", nameOf(dtype));
}

Tensor uniformBetween(OpContext &ctx, Tensor self, double from, double to) {
  require(from <= to, "the range from ", from, " to ", to, " is empty");
  Tensor u = unitUniform(ctx, self.sizes(), computeType(self.dtype()));
  Tensor x = convert(fma(u, to - from, from), self.dtype());
  return select(equal(x, to), from, x);
}

Tensor normalAround(OpContext &ctx, Tensor self, double mean, double deviation) {
  require(deviation >= 0, "std must not be negative, but is ", deviation);
  Tensor z = unitNormal(ctx, self.sizes(), computeType(self.dtype()));
  return convert(fma(z, deviation, mean), self.dtype());
}

void addSampler(OpTable &ops, llvm::StringRef plain, llvm::StringRef like, Sampler sample) {
  addEach(ops, {plain}, withOptions("SymInt[] size"),
          [=](OpContext &ctx, const Shape &sizes, MaybeType dtype) {
            requireValidSizes(sizes);
            return sample(ctx, sizes, dtype.value_or(ctx.defaultFloat()));
          });
  addEach(ops, {like}, withOptions("Tensor self"), [=](OpContext &ctx, Tensor x, MaybeType dtype) {
    return sample(ctx, x.sizes(), dtype.value_or(x.dtype()));
  });
}

} // namespace

void requireProbability(double p) {
  require(p >= 0 && p <= 1, "the probability must be between 0 and 1, but is ", p);
}

Tensor unitUniform(OpContext &ctx, ShapeRef sizes, DType dtype) {
  requireFloatType(dtype);
  Tensor u = ctx.uniform(sizes);
  if (dtype == DType::F32)
    return u;
  double grid = std::ldexp(1.0, std::min(significantBits(dtype), significantBits(DType::F32)));
  Tensor cell = convert(floor(u * grid), dtype);
  if (dtype == DType::F64)
    cell = cell + convert(ctx.uniform(sizes), dtype);
  return cell * (1 / grid);
}

/// The Box-Muller transform.
Tensor unitNormal(OpContext &ctx, ShapeRef sizes, DType dtype) {
  requireFloatType(dtype);
  Tensor radius = sqrt(log1p(-unitUniform(ctx, sizes, computeType(dtype))) * -2);
  Tensor angle = unitUniform(ctx, sizes, computeType(dtype)) * (2 * std::numbers::pi);
  return convert(radius * cos(angle), dtype);
}

Tensor randomIntegers(OpContext &ctx, const Expr &low, const Expr &high, const Shape &sizes,
                      MaybeType dtype) {
  requireValidSizes(sizes);
  Expr count = high - low;
  require(ensureAtMost(ctx.builder(), 1, count), "the range from ", low, " to ", high, " is empty");
  require(ensureAtMost(ctx.builder(), count, int64_t{1} << 32),
          "a range above 2^32 is not supported");
  Tensor offset = unitUniform(ctx, sizes, DType::F64) * ctx.cast(count, DType::F64);
  return convert(convert(offset, DType::I64) + ctx.cast(low, DType::I64),
                 dtype.value_or(DType::I64));
}

Tensor dropout(OpContext &ctx, Tensor x, double probability) {
  return probability == 0 ? x : dropWithMask(ctx, x, x.sizes(), probability).first;
}

// A generator cannot be saved in a file, so that argument is always None.
void addRandom(OpTable &ops) {
  ops.add("aten::dropout(Tensor input, float p, bool train) -> Tensor", dropoutLayer<false>);
  ops.add("aten::feature_dropout(Tensor input, float p, bool train) -> Tensor", dropoutLayer<true>);
  ops.add("aten::native_dropout(Tensor input, float p, bool? train) -> (Tensor, Tensor)",
          nativeDropout);

  ops.add("aten::bernoulli(Tensor self, *, Generator? generator=None) -> Tensor",
          [](OpContext &ctx, Tensor self) { return bernoulli(ctx, self, self); });
  addEach(ops, {"bernoulli.p", "bernoulli.Tensor"},
          "(Tensor self, Tensor p, *, Generator? generator=None) -> Tensor", bernoulli);
  ops.add("aten::bernoulli_.float(Tensor(a!) self, float p=0.5, *, Generator? generator=None) "
          "-> Tensor(a!)",
          bernoulli);
  ops.add("aten::uniform(Tensor self, float from=0., float to=1., *, Generator? generator=None) "
          "-> Tensor",
          uniformBetween);
  ops.add("aten::normal_(Tensor(a!) self, float mean=0., float std=1., *, "
          "Generator? generator=None) -> Tensor(a!)",
          normalAround);

  addSampler(ops, "rand", "rand_like", unitUniform);
  addSampler(ops, "randn", "randn_like", unitNormal);
  addEach(ops, {"randint"}, withOptions("SymInt high, SymInt[] size"),
          [](OpContext &ctx, const Expr &high, const Shape &sizes, MaybeType dtype) {
            return randomIntegers(ctx, 0, high, sizes, dtype);
          });
  addEach(ops, {"randint.low"}, withOptions("SymInt low, SymInt high, SymInt[] size"),
          randomIntegers);
}

} // namespace tcc::ops
