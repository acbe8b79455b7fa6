// Window functions, and the frequencies of a Fourier transform's bins.
#include "Factories.h"
#include "Families.h"
#include "Special.h"

namespace tcc::ops {
namespace {

using MaybeType = std::optional<DType>;

DType floatType(const OpContext &ctx, MaybeType dtype) {
  DType result = dtype.value_or(ctx.defaultFloat());
  require(isFloat(result), "expected a dtype of floats, but got ", nameOf(result));
  return result;
}

/// `shape` takes positions that run from -1 to 1. A periodic window leaves off the last.
Tensor window(OpContext &ctx, const Expr &length, bool periodic, MaybeType dtype,
              llvm::function_ref<Tensor(Tensor)> shape) {
  requireValidSizes(length);
  DType result = floatType(ctx, dtype), wide = computeType(result);
  Tensor span = ctx.builder().size(periodic ? length : length - 1, wide);
  Tensor steps = convert(ctx.builder().iota({length}, 0), wide);
  Tensor alone = equal(ctx.builder().size(length, DType::I64), 1);
  return convert(select(alone, 1, shape((2 * steps - span) / span)), result);
}

Tensor hamming(Tensor x, double alpha, double beta) {
  return fma(special(Special::Cospi, x), beta, alpha);
}

Tensor blackman(Tensor x) {
  return fma(special(Special::Cospi, 2 * x), 0.08, hamming(x, 0.42, 0.5));
}

Tensor kaiser(Tensor x, double beta) {
  Tensor peak = x.builder().constant(std::abs(beta), x.dtype());
  Tensor height = peak * sqrt((1 - x) * (1 + x));
  return scaledBesselI(0, height) / scaledBesselI(0, peak) * exp(height - peak);
}

void addWindow(OpTable &ops, const std::string &name, Tensor (*shape)(Tensor)) {
  addEach(ops, {name}, withOptions("int window_length"),
          [=](OpContext &ctx, const Expr &length, MaybeType dtype) {
            return window(ctx, length, true, dtype, shape);
          });
  addEach(ops, {name + ".periodic"}, withOptions("int window_length, bool periodic"),
          [=](OpContext &ctx, const Expr &length, bool periodic, MaybeType dtype) {
            return window(ctx, length, periodic, dtype, shape);
          });
}

Tensor generalHamming(OpContext &ctx, const Expr &length, bool periodic, double alpha, double beta,
                      MaybeType dtype) {
  return window(ctx, length, periodic, dtype, [&](Tensor x) { return hamming(x, alpha, beta); });
}

template <bool OneSided>
Tensor frequencies(OpContext &ctx, const Expr &n, double spacing, MaybeType dtype) {
  requireValidSizes(n);
  prim::Builder &b = ctx.builder();
  DType result = floatType(ctx, dtype), wide = computeType(result);
  Tensor bins = b.iota({OneSided ? floorDiv(n, 2) + 1 : n}, 0);
  if (!OneSided)
    bins = select(bins < b.size(ceilDiv(n, 2), DType::I64), bins, bins - b.size(n, DType::I64));
  return convert(convert(bins, wide) / (b.size(n, wide) * spacing), result);
}

} // namespace

void addSignals(OpTable &ops) {
  addWindow(ops, "bartlett_window", [](Tensor x) { return 1 - abs(x); });
  addWindow(ops, "blackman_window", blackman);
  addWindow(ops, "hann_window", [](Tensor x) { return hamming(x, 0.5, 0.5); });
  addWindow(ops, "hamming_window", [](Tensor x) { return hamming(x, 0.54, 0.46); });
  addWindow(ops, "kaiser_window", [](Tensor x) { return kaiser(x, 12); });
  addEach(ops, {"hamming_window.periodic_alpha"},
          withOptions("int window_length, bool periodic, float alpha"),
          [](OpContext &ctx, const Expr &length, bool periodic, double alpha, MaybeType dtype) {
            return generalHamming(ctx, length, periodic, alpha, 0.46, dtype);
          });
  addEach(ops, {"hamming_window.periodic_alpha_beta"},
          withOptions("int window_length, bool periodic, float alpha, float beta"), generalHamming);
  addEach(ops, {"kaiser_window.beta"}, withOptions("int window_length, bool periodic, float beta"),
          [](OpContext &ctx, const Expr &length, bool periodic, double beta, MaybeType dtype) {
            return window(ctx, length, periodic, dtype, [&](Tensor x) { return kaiser(x, beta); });
          });
  addEach(ops, {"fft_fftfreq"}, withOptions("int n, float d=1."), frequencies<false>);
  addEach(ops, {"fft_rfftfreq"}, withOptions("int n, float d=1."), frequencies<true>);
}

} // namespace tcc::ops
