// Reductions, running sums and matmuls.
#include "prim/CustomVjp.h"
#include "prim/Rules.h"

using namespace mlir;

namespace tcc::prim {

static void requireComputeType(TensorType type) {
  require(type.getDtype() == computeType(type.getDtype()), "cannot accumulate in ",
          nameOf(type.getDtype()));
}

Scalar identityOf(Reduction kind, DType dtype) {
  if (kind == Reduction::Sum || kind == Reduction::Prod || kind == Reduction::SquaredDeviation)
    return kind == Reduction::Prod;
  bool least = kind != Reduction::Min;
  if (isFloat(dtype))
    return (least ? -1 : 1) * std::numeric_limits<double>::infinity();
  if (isUnsigned(dtype))
    return least ? 0 : dtype == DType::Bool ? 1 : std::numeric_limits<uint8_t>::max();
  return least ? llvm::minIntN(8 * byteWidth(dtype)) : llvm::maxIntN(8 * byteWidth(dtype));
}

Tensor combine(Reduction kind, Tensor a, Tensor b) {
  if (kind == Reduction::Sum)
    return a + b;
  if (kind == Reduction::Prod)
    return a.dtype() == DType::Bool ? a & b : a * b;
  return kind == Reduction::Max ? maximum(a, b) : minimum(a, b);
}

static bool isAssociative(Reduction kind) {
  return kind != Reduction::ExpSum && kind != Reduction::SquaredDeviation;
}

Tensor reduce(Reduction kind, Tensor x, ArrayRef<int64_t> axes) {
  SmallVector<int64_t> sorted;
  for (int64_t axis : axes) {
    requireAxis(x.type(), axis);
    if (x.size(axis) != 1)
      sorted.push_back(axis);
  }
  if (sorted.empty())
    return x;
  llvm::sort(sorted);
  return convert(x.builder().make<ReduceOp>(x.type(), widen(x).value(), kind,
                                            ArrayRef<int64_t>(sorted), Attribute(), IntegerAttr()),
                 x.dtype());
}
Tensor sum(Tensor x, ArrayRef<int64_t> axes) { return reduce(Reduction::Sum, x, axes); }
Tensor mean(Tensor x, ArrayRef<int64_t> axes) {
  Tensor total = sum(widen(x), axes);
  Expr count = 1;
  for (int64_t axis : axes)
    count = count * x.size(axis);
  return convert(total / x.builder().size(count, total.dtype()), x.dtype());
}
TensorType ReduceOp::typeRule() {
  TensorType type = getInput().getType();
  requireAxes(type, getAxes());
  requireComputeType(type);
  if (getKind() == Reduction::Sum || getKind() == Reduction::Prod)
    requireElements(type, Elements::Number);
  if (getOrder())
    require(getAxes().back() - getAxes().front() + 1 == std::ssize(getAxes()),
            "a fixed order needs neighbouring axes");
  if (getKind() == Reduction::ExpSum) {
    require(getOrder() && product(type.getSizes().drop_front(getAxes().back() + 1)) == 1,
            "`exp_sum` needs a fixed order along rows");
    requireElements(type, Elements::Float);
  }
  if (getKind() == Reduction::SquaredDeviation) {
    require(getOrder().has_value(), "`squared_deviation` needs a fixed order");
    requireElements(type, Elements::Float);
  }
  if (std::optional<int64_t> rowTile = getRowTile()) {
    require(getOrder() && *rowTile > 0 && type.getRank() == 2 && getAxes().back() == 0 &&
                isAssociative(getKind()),
            "a row tile needs a fixed order down the columns of a matrix");
    return withSize(type, 0, ceilDiv(type.getSizes().front(), *rowTile));
  }
  for (int64_t axis : getAxes())
    type = withSize(type, axis, 1);
  return type;
}
/// `value`, with the derivative of `model`, which differs from it in its second.
static Tensor withFirstDerivativeOf(Tensor value, Tensor model) {
  return withDerivative(
      model, [&] { return value; },
      [&](Tensor) {
        return withoutDerivative(fullLike(value, 1),
                                 "tcc has only the first two derivatives of prod", model);
      });
}

void ReduceOp::vjp(Gradients &grads) {
  require(isAssociative(getKind()) && !getRowTile(), "differentiate before ordering reductions");
  Tensor x = grads.use(getInput());
  Tensor y = grads.use(getResult());
  Tensor g = grads.of(getResult());
  auto count = [&](Tensor mask) { return sum(convert(mask, x.dtype()), getAxes()); };
  if (getKind() == Reduction::Sum) {
    grads.add(getInput(), broadcast(g, x.sizes()));
  } else if (getKind() == Reduction::Prod) {
    // y / x is the product of the others only where no factor is zero.
    Tensor isZero = equal(x, 0);
    Tensor nonzero = select(isZero, 1, x);
    Tensor hasOtherZero = count(isZero) > convert(isZero, x.dtype());
    Tensor others = reduce(Reduction::Prod, nonzero, getAxes()) / nonzero;
    // Beside zeros the gradient is 0, but it has a slope in a zero that stands alone.
    Tensor zeros = select(isZero, x, 0);
    Tensor hasOneOtherZero = equal(count(isZero), convert(isZero, x.dtype()) + 1);
    Tensor slope = select(hasOneOtherZero, others * (sum(zeros, getAxes()) - zeros), 0);
    Tensor ofZeros = withFirstDerivativeOf(fullLike(x, 0), slope);
    grads.add(getInput(), g * select(hasOtherZero, ofZeros, others));
  } else {
    Tensor isChosen = equal(x, y);
    grads.add(getInput(), g / count(isChosen) * convert(isChosen, x.dtype()));
  }
}

Tensor argReduce(Reduction kind, Tensor x, int64_t axis) {
  Tensor wide = widen(detach(x));
  Tensor isChosen = equal(wide, reduce(kind, wide, {axis}));
  if (isFloat(x.dtype()))
    isChosen = isChosen | isNan(wide);
  DType narrow = x.size(axis).range().max <= llvm::maxIntN(32) ? DType::I32 : DType::I64;
  Tensor positions = convert(x.builder().iota(x.sizes(), axis), narrow);
  Tensor chosen = select(isChosen, positions, identityOf(Reduction::Min, narrow));
  return convert(reduce(Reduction::Min, chosen, {axis}), DType::I64);
}

Tensor cumulative(Reduction kind, Tensor x, int64_t axis) {
  return convert(x.builder().make<CumulativeOp>(x.type(), widen(x).value(), Value(), kind, axis),
                 x.dtype());
}
Tensor cumsum(Tensor x, int64_t axis) { return cumulative(Reduction::Sum, x, axis); }
Tensor recurrence(Tensor factors, Tensor terms, int64_t axis) {
  return terms.builder().make<CumulativeOp>(terms.type(), terms.value(), factors.value(),
                                            Reduction::Sum, axis);
}

TensorType CumulativeOp::typeRule() {
  requireAxis(getInput().getType(), getAxis());
  requireComputeType(getInput().getType());
  require(isAssociative(getKind()) && (!getFactors() || getKind() == Reduction::Sum),
          "expected sum, prod, max or min, and factors only with sum");
  return uniformType(*this, getFactors() ? Elements::Float : Elements::Number);
}

// Nothing is divided, so the gradient of a product is right at zeros.
void CumulativeOp::vjp(Gradients &grads) {
  bool isProduct = getKind() == Reduction::Prod;
  require(isProduct || getKind() == Reduction::Sum, "a running maximum or minimum has no gradient");
  int64_t axis = getAxis();
  Tensor reversed = reverse(grads.of(getResult()), axis);
  Tensor factors = grads.use(isProduct ? Value(getInput()) : Value(getFactors()));
  if (!factors)
    return grads.add(getInput(), reverse(cumsum(reversed, axis), axis));

  Tensor adjoint =
      reverse(recurrence(shifted(reverse(factors, axis), axis, 1, 0), reversed, axis), axis);
  grads.add(factors.value(), adjoint * shifted(grads.use(getResult()), axis, 1, isProduct));
  if (!isProduct)
    grads.add(getInput(), adjoint);
}

static Tensor withBatch(Tensor x, ShapeRef batch) {
  Shape sizes(batch);
  llvm::append_range(sizes, x.sizes().take_back(2));
  return broadcast(x, sizes);
}

Tensor matmul(Tensor a, Tensor b, Tensor bias, std::optional<DType> dtype) {
  require(a.rank() >= 2 && b.rank() >= 2 && a.size(-1) == b.size(-2) && a.dtype() == b.dtype(),
          "cannot multiply the matrices ", a.type(), " and ", b.type());
  if (isFloat8(a.dtype())) {
    Tensor left = convert(a, DType::BF16);
    Tensor right = convert(b, DType::BF16);
    return convert(matmul(left, right, bias ? widen(bias) : bias, DType::F32),
                   dtype.value_or(a.dtype()));
  }
  Shape sizes = broadcastShapes(a.sizes().drop_back(2), b.sizes().drop_back(2));
  auto batchRank = std::ssize(sizes);
  TensorType type = a.type().with(dtype.value_or(a.dtype()));

  // One right-hand matrix for the whole batch makes one tall matmul, and so does its gradient.
  if (batchRank > 0 && product(b.sizes().drop_back(2)) == 1) {
    Tensor rows = reshape(a, {product(a.sizes().drop_back()), a.size(-1)});
    sizes.append({a.size(-2), b.size(-1)});
    return reshape(matmul(rows, reshape(b, b.sizes().take_back(2)), bias, dtype), sizes);
  }
  a = withBatch(a, sizes);
  b = withBatch(b, sizes);
  // BLAS libraries have no general integer matmul, and an outer product fuses better as a
  // multiplication.
  if (!isFloat(a.dtype()) || provablyLessOrEqual(a.size(-1), 1)) {
    Tensor terms = unsqueeze(widen(a), batchRank + 2) * unsqueeze(widen(b), batchRank);
    Tensor total = squeeze(sum(terms, {batchRank + 1}), {batchRank + 1});
    return convert(bias ? total + widen(bias) : total, type.getDtype());
  }
  Value addend = bias.value();
  return a.builder().make<MatmulOp>(
      type, a.value(), b.value(), bias ? ValueRange(addend) : ValueRange(), /*gelu=*/false,
      /*padded=*/false, /*split=*/IntegerAttr(), /*sums_rhs=*/false, /*gelu_slope=*/false);
}
TensorTypes MatmulOp::typeRule() {
  TensorType a = getLhs().getType();
  TensorType b = getRhs().getType();
  requireElements(a, Elements::Float);
  require(!isFloat8(a.getDtype()), "a matmul of ", nameOf(a.getDtype()), " is a scaled_matmul");
  require(a.getRank() >= 2 && b.getRank() == a.getRank(), "expected matrices of one rank, not ", a,
          " and ", b);
  int64_t last = a.getRank() - 1;
  Expr columns = b.getSizes().back();
  requireSame(b, withSize(withSize(a, last - 1, a.getSizes().back()), last, columns),
              "the right operand");
  DType dtype = getType().getDtype();
  require(dtype == a.getDtype() || dtype == computeType(a.getDtype()), "a matmul of ",
          nameOf(a.getDtype()), " cannot be ", nameOf(dtype));
  TensorType type = withSize(a, last, columns).with(dtype);
  if (getPadded()) {
    require(getType().getRank() == a.getRank() &&
                provablyLess(columns, getType().getSizes().back()),
            "a padded result must have more than ", columns, " columns");
    type = withSize(type, last, getType().getSizes().back());
  }
  ValueRange vectors = getAddends();
  if (!vectors.empty() && vectors.back().getType() == type)
    vectors = vectors.drop_back();
  require(vectors.size() <= 1, "expected at most a bias and then a sum of ", type);
  if (!vectors.empty())
    requireSame(typeOf(vectors.front()), type.with(columns), "the bias");
  if (std::optional<int64_t> split = getSplit())
    require(*split >= 1 && *split <= 3, "the size to split must be 1, 2 or 3");
  if (getGeluSlope())
    require(getSum() && !getBias() && !getGelu() && !getPadded() && !getSplit(),
            "`gelu_slope` needs GELU's input as the only addend of a plain matmul");
  if (getGelu() && getSecond())
    return {type, type};
  if (!getBiasGradient()) {
    require(!getSumsRhs(), "`sums_rhs` needs a second result");
    return {type};
  }
  require(a.getRank() == 2 && getAddends().empty() && !getGelu() && !getPadded() && !getSplit(),
          "only a plain matmul of two matrices has the bias-gradient epilogue");
  return {type, type.with(type.getSizes()[getSumsRhs() ? 1 : 0])};
}
Value MatmulOp::getBias() {
  return !getAddends().empty() && typeOf(getAddends().front()).getRank() == 1 ? getAddends().front()
                                                                              : Value();
}
Value MatmulOp::getSum() {
  return !getAddends().empty() && typeOf(getAddends().back()).getRank() > 1 ? getAddends().back()
                                                                            : Value();
}
Expr MatmulOp::flops() {
  return 2 * getLhs().getType().getNumElements() * getRhs().getType().getSizes().back();
}
void MatmulOp::vjp(Gradients &grads) {
  require(!getBiasGradient(), "a matmul with the bias-gradient epilogue has no gradient");
  Tensor a = grads.use(getLhs());
  Tensor b = grads.use(getRhs());
  Tensor g = grads.of(getResult());
  int64_t last = a.rank() - 1;
  require(!getGelu() && !getGeluSlope() && !getPadded(),
          "a matmul with `gelu` or `padded` has no gradient");
  if (getSum())
    grads.add(getSum(), g);
  if (getBias())
    grads.add(getBias(), reshape(sum(g, llvm::to_vector(llvm::seq(last))), g.size(last)));
  g = convert(g, a.dtype());
  grads.add(getLhs(), matmul(g, swapAxes(b, last - 1, last)));
  grads.add(getRhs(), matmul(swapAxes(a, last - 1, last), g));
}

} // namespace tcc::prim
