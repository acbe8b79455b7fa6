#include "tcc/Ops/Promotion.h"

namespace tcc::ops {

static int categoryOf(DType type) { return isFloat(type) ? 2 : isInteger(type) ? 1 : 0; }

DType promoteTypes(DType a, DType b) {
  auto [low, high] = std::minmax(a, b, [](DType x, DType y) {
    return std::pair(kindOf(x), byteWidth(x)) < std::pair(kindOf(y), byteWidth(y));
  });
  if (low == high || kindOf(low) != kindOf(high))
    return high;
  if (isFloat8(low))
    return computeType(high);
  // Neither of two types of one width holds the other: u8 and i8, or f16 and bf16.
  if (byteWidth(low) == byteWidth(high))
    return isFloat(low) ? DType::F32 : DType::I16;
  return high;
}

DType resultType(llvm::ArrayRef<TensorOrNumber> operands, DType defaultFloat) {
  enum Rank : uint8_t { Dimensioned, ZeroRank, PythonNumber };
  std::array<std::optional<DType>, 3> byRank;
  for (const TensorOrNumber &operand : operands) {
    const Tensor *tensor = operand.tensor();
    if (tensor && !*tensor)
      continue;
    DType type = tensor ? tensor->dtype() : operand.number()->dtype();
    if (!tensor && isFloat(type))
      type = defaultFloat;
    auto &slot = byRank[!tensor ? PythonNumber : tensor->rank() ? Dimensioned : ZeroRank];
    slot = promoteTypes(slot.value_or(type), type);
  }

  DType result = DType::Bool;
  for (std::optional<DType> type : byRank)
    if (type && categoryOf(*type) > categoryOf(result))
      result = *type;
  return result;
}

bool canCast(DType from, DType to) { return categoryOf(from) <= categoryOf(to); }

DType commonType(const OpContext &ctx, Promotion promotion,
                 llvm::ArrayRef<TensorOrNumber> operands) {
  DType common = resultType(operands, ctx.defaultFloat());
  return promotion == Promotion::ToFloat && !isFloat(common) ? ctx.defaultFloat() : common;
}

Tensor toComputeType(const OpContext &ctx, const TensorOrNumber &x, DType common) {
  return x.number() ? ctx.cast(x, computeType(common)) : prim::widen(ctx.cast(x, common));
}

Tensor OpContext::cast(const TensorOrNumber &x, DType dtype) const {
  const Number *number = x.number();
  if (!number)
    return prim::convert(*x.tensor(), dtype);
  if (Tensor scalar = number->onDevice())
    return prim::convert(scalar, dtype);
  return number->isSymbolic() ? owner.size(number->toExpr(), dtype)
                              : owner.constant(number->toScalar(), dtype);
}

int64_t wrapAxis(int64_t dim, int64_t rank) {
  int64_t count = std::max<int64_t>(rank, 1);
  require(-count <= dim && dim < count, "dimension ", dim, " is outside [", -count, ", ", count - 1,
          "]");
  return dim < 0 ? dim + count : dim;
}

Ints wrapAxes(llvm::ArrayRef<int64_t> dims, int64_t rank) {
  Ints axes;
  for (int64_t dim : dims) {
    int64_t axis = wrapAxis(dim, rank);
    require(!llvm::is_contained(axes, axis), "dimension ", axis, " is given twice");
    axes.push_back(axis);
  }
  return axes;
}

Ints reducedAxes(llvm::ArrayRef<int64_t> dims, int64_t rank) {
  Ints axes = wrapAxes(dims, rank);
  if (axes.empty() || rank == 0)
    return llvm::to_vector<4>(llvm::seq(rank));
  llvm::sort(axes);
  return axes;
}

} // namespace tcc::ops
