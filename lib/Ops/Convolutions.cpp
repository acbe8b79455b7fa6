// Convolutions of 1 to 3 spatial dimensions, their transposes and their gradients.
#include "Axes.h"
#include "Families.h"
#include "Pointwise.h"
#include "prim/Convolution.h"

namespace tcc::ops {
namespace {

using prim::ConvolutionRole;
using prim::ConvolutionWindow;

/// A single value stands for all the spatial dimensions.
Ints perDimension(const char *name, Ints values, int64_t spatial, int64_t least) {
  if (values.size() == 1)
    values.assign(spatial, values.front());
  require(std::ssize(values) == spatial, name, " must have 1 or ", spatial, " values, but has ",
          values.size());
  for (int64_t value : values)
    require(value >= least, name, " must be at least ", least, ", but is ", value);
  return values;
}

ConvolutionWindow windowOf(Tensor weight, const Ints &stride, const Ints &padding,
                           const Ints &dilation) {
  require(weight.rank() >= 3 && weight.rank() <= 5, "the weight must have rank 3 to 5, but has ",
          weight.rank());
  int64_t spatial = weight.rank() - 2;
  return {perDimension("stride", stride, spatial, 1), perDimension("padding", padding, spatial, 0),
          perDimension("dilation", dilation, spatial, 1)};
}

void requireOperands(Tensor input, Tensor weight, bool transposed, const Expr &groups) {
  requireRank("the input", input, weight.rank());
  requireSameType(input, weight);
  require(isFloat(input.dtype()), "cuDNN cannot convolve ", nameOf(input.dtype()),
          "; convert the operands to a float type");
  require(!provablyLessOrEqual(groups, 0), "groups must be positive, but is ", groups);
  require(!provablyLess(0, mod(weight.size(0), groups)), "the weight's first size, ",
          weight.size(0), ", must be a multiple of the ", groups, " groups");
  Expr channels = transposed ? weight.size(0) : weight.size(1) * groups;
  require(input.size(1) == channels, "a weight of ", toString(weight.sizes()), " in ", groups,
          " groups takes ", channels, " channels, but the input has ", input.size(1));
}

Tensor correlate(Tensor input, Tensor weight, const ConvolutionWindow &window) {
  Shape sizes = {input.size(0), weight.size(0)};
  for (int64_t axis = 2; axis < input.rank(); ++axis) {
    sizes.push_back(window.outputSize(axis - 2, input.size(axis), weight.size(axis)));
    require(!provablyLessOrEqual(sizes.back(), 0), "the kernel spans ",
            window.span(axis - 2, weight.size(axis)), " elements of dimension ", axis,
            ", but the padded input has only ",
            input.size(axis) + Expr(window.padding[axis - 2]) * 2);
  }
  return convolve(ConvolutionRole::Output, input, weight, sizes, window);
}

/// An output padding of a stride or more, which a dilation allows, makes room for more windows than
/// a transposed convolution's input has elements. They hold zeros.
Tensor padToWindows(Tensor input, Tensor weight, ShapeRef result, const ConvolutionWindow &window) {
  for (int64_t axis = 2; axis < input.rank(); ++axis)
    input = pad(input, axis, 0,
                window.outputSize(axis - 2, result[axis], weight.size(axis)) - input.size(axis));
  return input;
}

Tensor correlateTransposed(Tensor input, Tensor weight, const ConvolutionWindow &window,
                           const Ints &outputPadding, const Expr &groups) {
  Ints extra = perDimension("output_padding", outputPadding, input.rank() - 2, 0);
  Shape sizes = {input.size(0), weight.size(1) * groups};
  for (int64_t d = 0; d < input.rank() - 2; ++d) {
    require(extra[d] < std::max(window.strides[d], window.dilations[d]),
            "output_padding must be less than the stride or the dilation, but is ", extra[d]);
    sizes.push_back((input.size(d + 2) - 1) * window.strides[d] - Expr(window.padding[d]) * 2 +
                    window.span(d, weight.size(d + 2)) + extra[d]);
    require(!provablyLess(sizes.back(), 0), "the padding leaves dimension ", d + 2,
            " of the output a size of ", sizes.back());
  }
  return convolve(ConvolutionRole::Input, weight, padToWindows(input, weight, sizes, window), sizes,
                  window);
}

/// As on CUDA, the bias is added to the rounded result.
Tensor addBias(Tensor result, Tensor bias) {
  if (!bias)
    return result;
  requireSameType(result, bias);
  requireSizes("the bias", bias, result.size(1));
  return convert(widen(result) + alongAxis(widen(bias), 1, result.rank()), result.dtype());
}

Tensor convolution(Tensor input, Tensor weight, Tensor bias, const Ints &stride,
                   const Ints &padding, const Ints &dilation, bool transposed,
                   const Ints &outputPadding, const Expr &groups) {
  ConvolutionWindow window = windowOf(weight, stride, padding, dilation);
  requireOperands(input, weight, transposed, groups);
  return addBias(transposed ? correlateTransposed(input, weight, window, outputPadding, groups)
                            : correlate(input, weight, window),
                 bias);
}

std::array<Tensor, 3> convolutionBackward(Tensor gradient, Tensor input, Tensor weight, Unused,
                                          const Ints &stride, const Ints &padding,
                                          const Ints &dilation, bool transposed, Unused,
                                          const Expr &groups,
                                          const llvm::SmallVector<bool, 3> &wanted) {
  ConvolutionWindow window = windowOf(weight, stride, padding, dilation);
  requireOperands(input, weight, transposed, groups);
  requireRank("the gradient", gradient, input.rank());
  requireSameType(gradient, input);
  require(wanted.size() == 3, "output_mask must have 3 values");
  Tensor ofInput, ofWeight;
  if (transposed) {
    ofInput = correlate(gradient, weight, window);
    for (int64_t axis = 2; axis < input.rank(); ++axis)
      ofInput = slice(ofInput, axis, 0, input.size(axis));
    Tensor padded = padToWindows(input, weight, gradient.sizes(), window);
    ofWeight = convolve(ConvolutionRole::Weight, gradient, padded, weight.sizes(), window);
  } else {
    ofInput = convolve(ConvolutionRole::Input, weight, gradient, input.sizes(), window);
    ofWeight = convolve(ConvolutionRole::Weight, input, gradient, weight.sizes(), window);
  }
  Ints axes = axisRange(2, input.rank());
  axes.insert(axes.begin(), 0);
  return {wanted[0] ? ofInput : Tensor(), wanted[1] ? ofWeight : Tensor(),
          wanted[2] ? flatten(sum(gradient, axes)) : Tensor()};
}

/// Lends an input without a batch one of size 1.
Tensor withBatch(int64_t spatial, Tensor input, Tensor weight,
                 llvm::function_ref<Tensor(Tensor)> body) {
  requireRank("the weight", weight, spatial + 2);
  require(input.rank() == spatial + 1 || input.rank() == spatial + 2, "the input must have rank ",
          spatial + 1, " or ", spatial + 2, ", but has rank ", input.rank());
  return input.rank() == spatial + 2 ? body(input) : squeeze(body(unsqueeze(input, 0)), {0});
}

/// "same" puts an odd element of padding at the end.
Tensor convolutionWithNamedPadding(Tensor input, Tensor weight, Tensor bias, const Ints &stride,
                                   llvm::StringRef mode, const Ints &dilation, const Expr &groups) {
  require(mode == "same" || mode == "valid", "the padding must be 'same' or 'valid', not '",
          mode.str(), "'");
  ConvolutionWindow window = windowOf(weight, stride, {0}, dilation);
  requireOperands(input, weight, /*transposed=*/false, groups);
  for (int64_t d = 0; mode == "same" && d < weight.rank() - 2; ++d) {
    require(window.strides[d] == 1, "the padding 'same' needs a stride of 1");
    Expr total = window.span(d, weight.size(d + 2)) - 1;
    Expr before = floorDiv(total, 2);
    window.padding[d] = before.asConstant().value_or(0);
    input = pad(input, d + 2, before - window.padding[d], total - before - window.padding[d]);
  }
  return addBias(correlate(input, weight, window), bias);
}

void addConvolutionsOfRank(OpTable &ops, int64_t spatial) {
  std::string list = concatenate("SymInt[", spatial, "] ");
  std::string start = "(Tensor input, Tensor weight, Tensor? bias=None, " + list + "stride=1, ";
  std::string end = list + "dilation=1, SymInt groups=1) -> Tensor";
  ops.add(concatenate("aten::conv", spatial, "d", start, list, "padding=0, ", end),
          [spatial](Tensor input, Tensor weight, Tensor bias, const Ints &stride,
                    const Ints &padding, const Ints &dilation, const Expr &groups) {
            return withBatch(spatial, input, weight, [&](Tensor x) {
              return convolution(x, weight, bias, stride, padding, dilation, false, {}, groups);
            });
          });
  ops.add(concatenate("aten::conv", spatial, "d.padding", start, "str padding=\"valid\", ", end),
          [spatial](Tensor input, Tensor weight, Tensor bias, const Ints &stride,
                    llvm::StringRef mode, const Ints &dilation, const Expr &groups) {
            return withBatch(spatial, input, weight, [&](Tensor x) {
              return convolutionWithNamedPadding(x, weight, bias, stride, mode, dilation, groups);
            });
          });
  ops.add(concatenate("aten::conv_transpose", spatial, spatial == 1 ? "d" : "d.input", start, list,
                      "padding=0, ", list, "output_padding=0, SymInt groups=1, ", list,
                      "dilation=1) -> Tensor"),
          [spatial](Tensor input, Tensor weight, Tensor bias, const Ints &stride,
                    const Ints &padding, const Ints &extra, const Expr &groups,
                    const Ints &dilation) {
            return withBatch(spatial, input, weight, [&](Tensor x) {
              return convolution(x, weight, bias, stride, padding, dilation, true, extra, groups);
            });
          });
}

} // namespace

void addConvolutions(OpTable &ops) {
  for (int64_t spatial : {1, 2, 3})
    addConvolutionsOfRank(ops, spatial);
  std::string operands = "(Tensor input, Tensor weight, Tensor? bias, ";
  std::string window = "SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed, "
                       "SymInt[] output_padding, SymInt groups";
  std::string choices = ", bool benchmark, bool deterministic, bool cudnn_enabled";
  ops.add("aten::convolution" + operands + window + ") -> Tensor", convolution);
  ops.add("aten::_convolution" + operands + window + choices + ", bool allow_tf32) -> Tensor",
          convolution);
  ops.add("aten::_convolution.deprecated" + operands + window + choices + ") -> Tensor",
          convolution);
  ops.add("aten::convolution_backward(Tensor grad_output, Tensor input, Tensor weight, "
          "SymInt[]? bias_sizes, " +
              window + ", bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
          convolutionBackward);
}

} // namespace tcc::ops
