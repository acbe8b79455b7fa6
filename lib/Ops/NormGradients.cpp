// The backward ops of the norms, which joint forward-backward graphs call. They read the statistics
// that forward returned.
#include "Axes.h"
#include "Families.h"
#include "Pointwise.h"
#include "prim/CustomVjp.h"

namespace tcc::ops {
namespace {

/// Of the input, the weight and the bias; null where `output_mask` is false.
using NormGradients = std::array<Tensor, 3>;

/// Describes a norm by the shapes that its tensors take in order to broadcast.
struct Norm {
  NormGradients backward(Tensor gradient, Tensor input, Tensor centre, Tensor inverse,
                         Tensor weight, const Ints &wanted) const {
    require(wanted.size() == 3, "output_mask must have 3 elements");
    requireSizes("the gradient", gradient, input.sizes());
    Tensor x = reshape(widenFloat(input), sizes);
    auto shaped = [&](Tensor t, ShapeRef to) { return reshape(convert(t, x.dtype()), to); };
    Tensor g = shaped(gradient, sizes);
    Tensor scale = shaped(inverse, statisticSizes);
    centre = shaped(centre, statisticSizes);
    Ints axes = unitAxes(statisticSizes);
    if (statisticsDependOnInput) {
      // Forward returns them detached, but a derivative of this op must follow them to the input.
      centre = redirect(centre, mean(x, axes));
      scale = withDerivative(
          mean((x - centre) * (x - centre), axes), [&] { return scale; },
          [](Tensor y) { return -0.5 * (y * y * y); });
    }
    Tensor normalized = (x - centre) * scale;

    Tensor inner = weight ? g * shaped(weight, parameterSizes) : g;
    if (statisticsDependOnInput)
      inner = inner - mean(inner, axes) - normalized * mean(inner * normalized, axes);
    auto ofParameter = [&](Tensor terms) {
      return convert(reshape(sum(terms, unitAxes(parameterSizes)), resultSizes),
                     weight ? weight.dtype() : input.dtype());
    };
    return {wanted[0] ? convert(reshape(inner * scale, input.sizes()), input.dtype()) : Tensor(),
            wanted[1] ? ofParameter(g * normalized) : Tensor(),
            wanted[2] ? ofParameter(g) : Tensor()};
  }

  static Ints unitAxes(ShapeRef shape) {
    return llvm::filter_to_vector<4>(axisRange(0, std::ssize(shape)),
                                     [&](int64_t axis) { return shape[axis] == 1; });
  }

  Shape sizes, statisticSizes, parameterSizes;
  /// The sizes that the weight and the bias really have.
  Shape resultSizes;
  bool statisticsDependOnInput = true;
};

NormGradients layerNormBackward(Tensor gradient, Tensor input, const Shape &sizes, Tensor centre,
                                Tensor inverse, Tensor weight, Tensor bias, Ints wanted) {
  require(wanted.size() == 3, "output_mask must have 3 elements");
  require(!sizes.empty() && input.sizes().take_back(sizes.size()) == ShapeRef(sizes),
          "the input's sizes ", toString(input.sizes()), " do not end with the normalized shape ",
          toString(sizes));
  wanted[1] = wanted[1] && weight;
  wanted[2] = wanted[2] && bias;
  Expr rows = product(input.sizes().drop_back(sizes.size())), width = product(sizes);
  return Norm{{rows, width}, {rows, 1}, {1, width}, sizes}.backward(gradient, input, centre,
                                                                    inverse, weight, wanted);
}

NormGradients groupNormBackward(Tensor gradient, Tensor input, Tensor centre, Tensor inverse,
                                Tensor weight, const Expr &batch, const Expr &channels,
                                const Expr &area, int64_t groups, const Ints &wanted) {
  require(groups > 0 && mod(channels, groups) == 0, channels, " channels cannot be divided into ",
          groups, " groups");
  Expr each = floorDiv(channels, groups);
  Norm norm{{batch, groups, each, area}, {batch, groups, 1, 1}, {1, groups, each, 1}, {channels}};
  return norm.backward(gradient, input, centre, inverse, weight, wanted);
}

NormGradients batchNormBackward(Tensor gradient, Tensor input, Tensor weight, Tensor runningMean,
                                Tensor runningVariance, Tensor savedMean, Tensor savedInverse,
                                bool training, double epsilon, const Ints &wanted) {
  requireRankAtLeast("the input", input, 2);
  require(training ? savedMean && savedInverse : runningMean && runningVariance, "it needs the ",
          training ? "saved" : "running", " statistics");
  Expr channels = input.size(1);
  Shape perChannel{1, channels, 1};
  Norm norm{{input.size(0), channels, product(input.sizes().drop_front(2))},
            perChannel,
            perChannel,
            {channels},
            training};
  return norm.backward(gradient, input, training ? savedMean : runningMean,
                       training ? savedInverse : rsqrt(widenFloat(runningVariance) + epsilon),
                       weight, wanted);
}

} // namespace

void addNormGradients(OpTable &ops) {
  std::string end = "bool[3] output_mask) -> (Tensor, Tensor, Tensor)";
  ops.add("aten::native_layer_norm_backward(Tensor grad_out, Tensor input, "
          "SymInt[] normalized_shape, Tensor mean, Tensor rstd, Tensor? weight, Tensor? bias, " +
              end,
          layerNormBackward);
  ops.add("aten::native_group_norm_backward(Tensor grad_out, Tensor input, Tensor mean, "
          "Tensor rstd, Tensor? weight, SymInt N, SymInt C, SymInt HxW, int group, " +
              end,
          groupNormBackward);
  ops.add("aten::native_batch_norm_backward(Tensor grad_out, Tensor input, Tensor? weight, "
          "Tensor? running_mean, Tensor? running_var, Tensor? save_mean, Tensor? save_invstd, "
          "bool train, float eps, " +
              end,
          batchNormBackward);
}

} // namespace tcc::ops
