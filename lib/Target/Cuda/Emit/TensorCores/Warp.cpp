#include "Warp.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace tcc::emit {

Fragments Fragments::generate(int64_t rows, int64_t columns,
                              llvm::function_ref<Value(int64_t, int64_t)> entry) {
  Fragments result{rows, columns};
  for (int64_t i : llvm::seq(rows))
    for (int64_t j : llvm::seq(columns))
      result.values.push_back(entry(i, j));
  return result;
}

Warp::Warp(Thread &thread, Type element)
    : thread(thread), b(thread.b), element(element), index(floorDiv(thread.threadId(), warpSize)),
      lane(thread.variable(thread.value(mod(thread.threadId(), warpSize)), warpSize)) {}

Fragments Warp::zeros(int64_t rows, int64_t columns) {
  Value zero = constant(0);
  return Fragments::generate(rows / 8, llvm::divideCeilSigned(columns, 16) * 4,
                             [&](int64_t, int64_t) { return zero; });
}

Value Warp::roundPair(Value first, Value second, Type type) {
  Value pair = vector::FromElementsOp::create(b, VectorType::get(2, b.getF32Type()),
                                              ValueRange{first, second});
  return type.isF32() ? pair : arith::TruncFOp::create(b, VectorType::get(2, type), pair);
}

Value Warp::widen(Value x) {
  return x.getType().isF32() ? x : arith::ExtFOp::create(b, b.getF32Type(), x);
}

Factor Warp::pack(WideSquare wide) {
  Type narrow = element.isF32() ? b.getBF16Type() : element;
  Factor parts(element.isF32() ? 3 : 1);
  for (Square &part : parts) {
    for (auto [packed, pair] : llvm::zip_equal(part, wide)) {
      Value rounded = roundPair(pair[0], pair[1], narrow);
      packed = LLVM::BitcastOp::create(b, b.getI32Type(), rounded);
      if (&part != &parts.back())
        for (int64_t half : {0, 1})
          pair.at(half) =
              subtract(pair.at(half), widen(vector::ExtractOp::create(b, rounded, half)));
    }
  }
  return parts;
}

static Type fourOf(Type type) {
  return LLVM::LLVMStructType::getLiteral(type.getContext(), {type, type, type, type});
}

static Square fieldsOf(ImplicitLocOpBuilder &b, Value record) {
  Square fields;
  for (int64_t field : llvm::seq<int64_t>(4))
    fields[field] = LLVM::ExtractValueOp::create(b, record, ArrayRef(field));
  return fields;
}

Square Warp::loadMatrices(Value address, bool transposed) {
  return fieldsOf(b,
                  NVVM::LdMatrixOp::create(b, fourOf(b.getI32Type()), address, 4,
                                           transposed ? NVVM::MMALayout::col : NVVM::MMALayout::row,
                                           NVVM::LdStMatrixShapeAttr::get(b.getContext(), 8, 8),
                                           NVVM::LdStMatrixEltType::B16));
}

Value Warp::transposeMatrix(Value pair) {
  // LLVM has no intrinsic for it. The side effect keeps it where the whole warp arrives.
  return LLVM::InlineAsmOp::create(
             b, pair.getType(), pair, "movmatrix.sync.aligned.m8n8.trans.b16 $0, $1;", "=r,r",
             /*has_side_effects=*/true, /*is_align_stack=*/false,
             LLVM::tailcallkind::TailCallKind::None, LLVM::AsmDialectAttr(), ArrayAttr())
      .getRes();
}

Square Warp::multiplyHalf(const Square &sum, const Square &lhs, ArrayRef<Value> rhs) {
  auto operands = [&](ArrayRef<Value> pairs) {
    return llvm::map_to_vector<4>(pairs, [&](Value pair) -> Value {
      return element.isF16() ? LLVM::BitcastOp::create(b, VectorType::get(2, element), pair) : pair;
    });
  };
  SmallVector<Value, 4> left = operands(lhs), right = operands(rhs);
  NVVM::MMATypes type = element.isF16() ? NVVM::MMATypes::f16 : NVVM::MMATypes::bf16;
  return fieldsOf(b, NVVM::MmaOp::create(b, fourOf(b.getF32Type()), left, right,
                                         ArrayRef<Value>(sum), ArrayRef<int64_t>{16, 8, 16},
                                         std::nullopt, std::nullopt, std::array{type, type},
                                         std::array{NVVM::MMALayout::row, NVVM::MMALayout::col}));
}

// In f32 the three smallest products of the parts are below its precision. Tensor cores truncate
// their sums, so the other six start from zero, the smallest first, and join `sum` by a true
// addition.
void Warp::multiplyAdd(Fragments &sum, int64_t down, int64_t across, const Factor &lhs,
                       const Factor &rhs) {
  bool isSplit = lhs.size() > 1;
  for (int64_t half : {0, 1}) {
    auto entry = [&](int64_t n) -> Value & {
      return sum.at(2 * down + n / 2, 4 * across + 2 * half + n % 2);
    };
    Square total = {entry(0), entry(1), entry(2), entry(3)};
    if (isSplit)
      total.fill(constant(0));
    for (size_t order : llvm::reverse(llvm::seq(lhs.size())))
      for (size_t part : llvm::seq(order + 1))
        total = multiplyHalf(total, lhs[part], ArrayRef(rhs[order - part]).slice(2 * half, 2));
    for (int64_t n : llvm::seq<int64_t>(4))
      entry(n) = isSplit ? add(entry(n), total.at(n)) : total.at(n);
  }
}

Value Warp::fromLane(Value x, const Expr &source) {
  return NVVM::ShflOp::create(b, x.getType(), word(-1), x, thread.value(source, b.getI32Type()),
                              word(warpSize - 1), NVVM::ShflKind::idx, UnitAttr());
}

Value Warp::fromPartner(Value x, int64_t flippedBits) {
  return NVVM::ShflOp::create(b, x.getType(), word(-1), x, word(flippedBits), word(warpSize - 1),
                              NVVM::ShflKind::bfly, UnitAttr());
}

Value Warp::sumOverRow(Value x) {
  x = add(x, fromPartner(x, 1));
  return add(x, fromPartner(x, 2));
}

Value Warp::maxOverRow(Value x) {
  x = max(x, fromPartner(x, 1));
  return max(x, fromPartner(x, 2));
}

Value Warp::constant(double number) {
  return arith::ConstantOp::create(b, b.getF32FloatAttr(static_cast<float>(number)));
}

Value Warp::equals(Value x, double number) {
  return arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, x, constant(number));
}

Value Warp::select(Value condition, Value x, Value y) {
  return condition ? arith::SelectOp::create(b, condition, x, y) : x;
}

Value Warp::call(StringRef intrinsic, ValueRange operands) {
  return LLVM::CallIntrinsicOp::create(b, b.getF32Type(), b.getStringAttr("llvm." + intrinsic),
                                       operands)
      .getResult(0);
}

Expr clampedTo(const Expr &e, int64_t low, int64_t high) {
  if (provablyLessOrEqual(high, e))
    return high;
  return max(min(e, high), low);
}

Value allHold(Thread &thread, ShapeRef guards) {
  Value all;
  for (const Expr &guard : guards) {
    if (provablyLessOrEqual(0, guard))
      continue;
    Expr varying = guard - guard.constantTerm();
    Value x = llvm::isInt<32>(guard.constantTerm()) ? thread.value(varying)
                                                    : thread.value(varying, thread.b.getI64Type());
    all = thread.both(all, arith::CmpIOp::create(thread.b, arith::CmpIPredicate::sge, x,
                                                 thread.value(-guard.constantTerm(), x.getType())));
  }
  return all;
}

void keepRolled(Thread &thread) {
  MLIRContext *context = thread.b.getContext();
  auto unroll =
      LLVM::LoopUnrollAttr::get(context, thread.b.getBoolAttr(true), {}, {}, {}, {}, {}, {});
  thread.b.getInsertionBlock()->getParentOp()->setAttr(
      "loop_annotation", LLVM::LoopAnnotationAttr::get(context, {}, {}, {}, unroll, {}, {}, {}, {},
                                                       {}, {}, {}, {}, {}, {}, {}));
}

} // namespace tcc::emit
