// The distributions beyond Random.cpp's, and random choices. The numbers drawn are not PyTorch's.
#include "Factories.h"
#include "Families.h"
#include "Ordering.h"
#include "Random.h"
#include "prim/Sorting.h"
#include "tcc/Ops/Ensure.h"

#include <cmath>
#include <numbers>

namespace tcc::ops {
namespace {

using MaybeType = std::optional<DType>;
using prim::Reduction;

/// In (0, 1), in the compute type.
Tensor openUniform(OpContext &ctx, ShapeRef sizes, DType dtype) {
  Tensor u = unitUniform(ctx, sizes, computeType(dtype));
  return maximum(u, dtype == DType::F64 ? 0x1p-49 : 0x1p-25);
}

Tensor unitExponential(OpContext &ctx, ShapeRef sizes, DType dtype) {
  return -log1p(-openUniform(ctx, sizes, dtype));
}

Tensor exponential(OpContext &ctx, Tensor self, double rate) {
  require(rate > 0, "lambd must be positive, but is ", rate);
  Tensor x = unitExponential(ctx, self.sizes(), self.dtype()) / rate;
  // Its logarithm is Gumbel noise, so it must not round to zero.
  return convert(self.dtype() == DType::F16 ? maximum(x, 0x1p-24) : x, self.dtype());
}

Tensor cauchy(OpContext &ctx, Tensor self, double median, double scale) {
  require(scale > 0, "sigma must be positive, but is ", scale);
  Tensor angle = (openUniform(ctx, self.sizes(), self.dtype()) - 0.5) * std::numbers::pi;
  return convert(fma(tan(angle), scale, median), self.dtype());
}

Tensor logNormal(OpContext &ctx, Tensor self, double mean, double deviation) {
  require(deviation > 0, "std must be positive, but is ", deviation);
  Tensor z = unitNormal(ctx, self.sizes(), computeType(self.dtype()));
  return convert(exp(fma(z, deviation, mean)), self.dtype());
}

Tensor geometric(OpContext &ctx, Tensor self, double p) {
  require(p > 0 && p < 1, "p must be above 0 and below 1, but is ", p);
  DType wide = self.dtype() == DType::F64 ? DType::F64 : DType::F32;
  return convert(ceil(unitExponential(ctx, self.sizes(), wide) / -std::log1p(-p)), self.dtype());
}

Tensor normalOfSizes(OpContext &ctx, const TensorOrNumber &mean, const TensorOrNumber &deviation,
                     const Shape &sizes, MaybeType dtype) {
  requireValidSizes(sizes);
  require(!deviation.number() || deviation.number()->toDouble() >= 0, "std must not be negative");
  if (deviation.tensor())
    assertEverywhere(*deviation.tensor() >= 0);
  DType result = dtype.value_or(ctx.defaultFloat());
  Tensor z = unitNormal(ctx, sizes, computeType(result));
  return detach(convert(fma(z, ctx.cast(deviation, z.dtype()), ctx.cast(mean, z.dtype())), result));
}

Tensor normalOfTensors(OpContext &ctx, const TensorOrNumber &mean,
                       const TensorOrNumber &deviation) {
  auto sizesOf = [](const TensorOrNumber &x) {
    return x.tensor() ? x.tensor()->sizes() : ShapeRef();
  };
  return normalOfSizes(ctx, mean, deviation,
                       prim::broadcastShapes(sizesOf(mean), sizesOf(deviation)), std::nullopt);
}

Tensor integersLike(OpContext &ctx, Tensor self, const Expr &low, const Expr &high,
                    MaybeType dtype) {
  return randomIntegers(ctx, low, high, Shape(self.sizes()), dtype.value_or(self.dtype()));
}

Tensor randomPermutation(OpContext &ctx, const Expr &count, MaybeType dtype) {
  requireValidSizes(count);
  // With 48 bits, ties are too rare to favour the order that a stable sort keeps.
  Tensor keys = orderKeys(unitUniform(ctx, {1, count}, DType::F64));
  return convert(flatten(prim::sortRows(keys).order), dtype.value_or(DType::I64));
}

Tensor multinomial(OpContext &ctx, Tensor self, const Expr &samples, bool replace) {
  require(self.rank() == 1 || self.rank() == 2, "the input must be a vector or a matrix");
  Tensor weights = withRank(widenFloat(detach(self)), 2);
  Expr classes = weights.size(1);
  require(ensureAtMost(ctx.builder(), 1, samples), "num_samples must be positive, but is ",
          samples);
  require(replace || ensureAtMost(ctx.builder(), samples, classes), "cannot draw ", samples, " of ",
          classes, " without replacement");
  Tensor largest = reduce(Reduction::Max, weights, {1});
  Tensor isValid = (reduce(Reduction::Min, weights, {1}) >= 0) & (largest > 0) & isFinite(largest);
  Tensor shares = weights / largest, chosen;
  if (replace && samples != 1) {
    // Whole numbers add up exactly, so a class of weight zero is never drawn.
    Tensor ends = cumsum(convert(ceil(shares * 0x1p32), DType::I64), 1);
    Tensor total = slice(ends, 1, classes - 1, 1);
    Tensor u = unitUniform(ctx, {weights.size(0), samples}, DType::F64);
    Tensor ticket = minimum(convert(u * convert(total, DType::F64), DType::I64), total - 1);
    chosen = prim::countBelow(ends, ticket, /*orEqual=*/true);
  } else {
    // A race: each class arrives after an exponential time, with its weight as the rate.
    Tensor keys = ~orderKeys(shares / unitExponential(ctx, shares.sizes(), shares.dtype()));
    chosen =
        samples == 1 ? argReduce(Reduction::Min, keys, 1) : prim::smallestOfRows(keys, samples);
  }
  chosen = checkedWhere(isValid, chosen, classes);
  return self.rank() == 1 ? flatten(chosen) : chosen;
}

/// Drops to SELU's lower limit, and then restores mean and variance.
template <bool WholeChannels> Tensor alphaDropout(OpContext &ctx, Tensor x, double p, bool train) {
  requireProbability(p);
  if (!train || p == 0 || x.numElements() == 0) {
    ctx.returnsSelf();
    return x;
  }
  constexpr double limit = 1.7580993408473766;
  double scale = p == 1 ? 0 : 1 / std::sqrt((limit * limit * p + 1) * (1 - p));
  Shape sizes(x.sizes());
  if (WholeChannels) {
    requireRankAtLeast("the input", x, 2);
    sizes = join({x.sizes().take_front(2), Shape(x.rank() - 2, 1)});
  }
  Tensor wide = widenFloat(x);
  Tensor kept = convert(ctx.uniform(sizes) < 1 - p, wide.dtype());
  return convert(fma(wide, kept * scale, (kept - 1 + p) * (limit * scale)), x.dtype());
}

/// The result, and the slope that each element got.
std::pair<Tensor, Tensor> randomLeakyRelu(OpContext &ctx, Tensor self, double lower, double upper,
                                          bool train) {
  require(lower <= upper, "the range from ", lower, " to ", upper, " is empty");
  Tensor x = widenFloat(self);
  Tensor leak = train ? fma(unitUniform(ctx, x.sizes(), x.dtype()), upper - lower, lower)
                      : fullLike(x, (lower + upper) / 2);
  Tensor slopes = select(x > 0, 1, leak);
  return {convert(x * slopes, self.dtype()), convert(slopes, self.dtype())};
}

void addRandomLeakyRelu(OpTable &ops) {
  std::string options = "Scalar lower=0.125, Scalar upper=0.33333333333333331, "
                        "bool training=False, Generator? generator=None) -> ";
  ops.add("aten::rrelu(Tensor self, " + options + "Tensor",
          [](OpContext &ctx, Tensor x, double lower, double upper, bool train) {
            return randomLeakyRelu(ctx, x, lower, upper, train).first;
          });
  ops.add("aten::rrelu_with_noise(Tensor self, Tensor(b!) noise, " + options + "Tensor",
          [](OpContext &ctx, Tensor x, Unused, double lower, double upper, bool train) {
            auto [result, slopes] = randomLeakyRelu(ctx, x, lower, upper, train);
            if (train)
              ctx.mutate("noise", slopes);
            return result;
          });
  ops.add("aten::rrelu_with_noise_functional(Tensor self, Tensor noise, " + options +
              "(Tensor, Tensor)",
          [](OpContext &ctx, Tensor x, Tensor noise, double lower, double upper, bool train) {
            auto [result, slopes] = randomLeakyRelu(ctx, x, lower, upper, train);
            return std::pair(result, train ? slopes : noise);
          });
}

} // namespace

void addDistributions(OpTable &ops) {
  auto add = [&](const std::string &head, auto function) {
    ops.add("aten::" + head + ", *, Generator? generator=None) -> Tensor", function);
  };
  add("exponential(Tensor self, float lambd=1.", exponential);
  add("cauchy(Tensor self, float median=0., float sigma=1.", cauchy);
  add("log_normal(Tensor self, float mean=1., float std=2.", logNormal);
  add("geometric(Tensor self, float p", geometric);
  add("multinomial(Tensor self, SymInt num_samples, bool replacement=False", multinomial);
  for (std::string overload : {"Tensor_float", "float_Tensor", "Tensor_Tensor"})
    add("normal." + overload + "(Tensor mean, Tensor std=1.", normalOfTensors);
  add("normal_functional(Tensor self, float mean=0., float std=1.",
      [](OpContext &ctx, Tensor x, const Number &mean, const Number &deviation) {
        return normalOfSizes(ctx, mean, deviation, Shape(x.sizes()), x.dtype());
      });
  ops.add("aten::normal.float_float(float mean, float std, SymInt[] size, *, "
          "ScalarType? dtype=None, Generator? generator=None, Layout? layout=None, "
          "Device? device=None, bool? pin_memory=None) -> Tensor",
          normalOfSizes);

  auto between = [](OpContext &ctx, Tensor x, const Expr &low, const Expr &high) {
    return integersLike(ctx, x, low, high, std::nullopt);
  };
  add("random.from(Tensor self, int from, int to", between);
  add("random.to(Tensor self, int to",
      [=](OpContext &ctx, Tensor x, const Expr &high) { return between(ctx, x, 0, high); });
  addEach(ops, {"randint_like"}, withOptions("Tensor self, SymInt high"),
          [](OpContext &ctx, Tensor x, const Expr &high, MaybeType dtype) {
            return integersLike(ctx, x, 0, high, dtype);
          });
  addEach(ops, {"randint_like.low_dtype"}, withOptions("Tensor self, SymInt low, SymInt high"),
          integersLike);
  addEach(ops, {"randperm"}, withOptions("SymInt n"), randomPermutation);

  ops.add("aten::alpha_dropout(Tensor input, float p, bool train) -> Tensor", alphaDropout<false>);
  ops.add("aten::feature_alpha_dropout(Tensor input, float p, bool train) -> Tensor",
          alphaDropout<true>);
  addRandomLeakyRelu(ops);
}

} // namespace tcc::ops
