#include "prim/Attention.h"

#include "prim/Rules.h"

using namespace mlir;

namespace tcc::prim {
namespace {

constexpr int64_t largestHead = 256;
/// The elements in 16 bytes, which is what one asynchronous copy moves.
constexpr int64_t headMultiple = 8;

bool isHalf(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

ShapeRef batchOf(Tensor x) { return x.sizes().drop_back(std::min<int64_t>(x.rank(), 3)); }

/// `x` with one batch dimension, which stays 1 if `mayRepeat` and all batches share `x`.
Tensor withOneBatch(Tensor x, ShapeRef batch, bool mayRepeat) {
  while (x.rank() < std::ssize(batch) + 3)
    x = unsqueeze(x, 0);
  ShapeRef inner = x.sizes().take_back(3);
  if (!mayRepeat || product(batchOf(x)) != 1)
    x = broadcast(x, llvm::to_vector(llvm::concat<const Expr>(batch, inner)));
  return reshape(x, {product(batchOf(x)), inner[0], inner[1], inner[2]});
}

/// A bias that is read unrepeated has its gradient summed on the chip.
Tensor scoreOperand(Tensor x, ShapeRef batch) {
  if (!x)
    return x;
  while (auto repeat = x.value().getDefiningOp<BroadcastOp>())
    x = x.builder().use(repeat.getInput());
  return withOneBatch(x, batch, /*mayRepeat=*/true);
}

Tensor withPaddedHead(Tensor x) {
  return pad(x, 3, 0, ceilDiv(x.size(3), headMultiple) * headMultiple - x.size(3));
}

/// A state with the draw already added lets equal layers share kernels. Side by side at the start
/// of the function, such states fuse into few launches.
Tensor advancedState(Tensor state, int64_t draw) {
  Builder &b = state.builder();
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointAfterValue(state.value());
  return advance(state, draw);
}

void requireRepeatsTo(Value operand, ShapeRef sizes, const char *what) {
  ShapeRef own = typeOf(operand).getSizes();
  require(own.size() == sizes.size() &&
              llvm::all_of_zip(own, sizes, [](auto &a, auto &b) { return a == 1 || a == b; }),
          what, " is ", typeOf(operand), ", which does not broadcast to ", toString(sizes));
}

void checkOperands(AttentionOp op) {
  TensorType query = op.getQuery().getType(), key = op.getKey().getType();
  TensorType value = op.getValue().getType();
  require(query.getRank() == 4 && key.getRank() == 4 && value.getRank() == 4 &&
              isHalf(query.getDtype()),
          "expected f16 or bf16 operands of rank 4");
  ShapeRef q = query.getSizes(), k = key.getSizes();
  requireSame(key, query.with({q[0], k[1], k[2], q[3]}), "the key");
  requireSame(value, withSize(key, 3, value.getSizes()[3]), "the value");
  require(k[1] != 0 && mod(q[1], k[1]) == 0, "the key's heads must divide the query's");
  for (const Expr &size : {q[3], value.getSizes()[3]})
    require(size.isConstant() && size != 0 && size.typical() <= largestHead &&
                size.typical() % headMultiple == 0,
            "a head size must be a multiple of ", headMultiple, " up to ", largestHead);

  Shape scores = {q[0], q[1], q[2], k[2]};
  if (op.getMask()) {
    requireRepeatsTo(op.getMask(), scores, "the mask");
    require(op.getMask().getType().getDtype() == DType::Bool, "expected a mask of bools");
  }
  if (op.getBias()) {
    requireRepeatsTo(op.getBias(), scores, "the bias");
    require(llvm::is_contained({DType::F32, query.getDtype()}, op.getBias().getType().getDtype()),
            "expected a bias of f32, or of the query's type");
  }
  if (op.getTiles()) {
    requireRepeatsTo(
        op.getTiles(),
        {q[0], q[1], ceilDiv(q[2], AttentionTile::size), ceilDiv(k[2], AttentionTile::size)},
        "the tiles");
    require(op.getTiles().getType().getDtype() == DType::U8, "expected tiles of u8");
  }
  double dropout = op.getDropout().convertToDouble();
  require(dropout >= 0 && dropout <= 1 && (dropout > 0) == static_cast<bool>(op.getState()),
          "expected a random state exactly with dropout, which is a probability");
  if (op.getState())
    requireSame(op.getState().getType(), TensorType::get(op.getContext(), Shape{2}, DType::I64),
                "the state");
}

bool isGradient(AttentionResult result) { return result >= AttentionResult::QueryGradient; }

void checkGradientOperands(AttentionOp op, bool needed) {
  using Expected = std::tuple<Value, AttentionResult, bool>;
  for (auto [operand, result, isRead] :
       {Expected(op.getOutput(), AttentionResult::Output, !op->hasAttr(sumsWeightsAttribute)),
        {op.getStatistics(), AttentionResult::Statistics, true},
        {op.getGradient(), AttentionResult::Output, true}}) {
    require((needed && isRead) == static_cast<bool>(operand),
            "expected an output, statistics and a gradient exactly when it yields gradients");
    if (operand)
      requireSame(typeOf(operand), typeOfResult(op, result), "each operand from forward");
  }
}

} // namespace

bool fitsAttention(const Attention &arguments) {
  auto [query, key, value] = std::tuple(arguments.query, arguments.key, arguments.value);
  auto fitsHead = [](Tensor x) {
    return x.rank() >= 2 && x.numElements() != 0 && x.size(-1).isConstant() &&
           x.size(-1).typical() <= largestHead;
  };
  if (!isHalf(query.dtype()) || key.dtype() != query.dtype() || value.dtype() != query.dtype() ||
      !fitsHead(query) || !fitsHead(key) || !fitsHead(value))
    return false;
  if (arguments.bias && !llvm::is_contained({DType::F32, query.dtype()}, arguments.bias.dtype()))
    return false;
  return key.size(-1) == query.size(-1) && key.size(-2) == value.size(-2) &&
         headsOf(key) == headsOf(value) && mod(headsOf(query), headsOf(key)) == 0;
}

Tensor attention(const Attention &arguments) {
  Builder &b = arguments.query.builder();
  Shape batch;
  int64_t rank = 0;
  for (Tensor x : {arguments.query, arguments.key, arguments.value}) {
    batch = broadcastShapes(batch, batchOf(x));
    rank = std::max(rank, x.rank());
  }
  auto operand = [&](Tensor x) { return withPaddedHead(withOneBatch(x, batch, false)).value(); };
  Value query = operand(arguments.query), key = operand(arguments.key);
  Value value = operand(arguments.value);
  Value mask = scoreOperand(arguments.mask, batch).value();
  Value bias = scoreOperand(arguments.bias, batch).value();
  Value state =
      arguments.dropout > 0 ? advancedState(arguments.state, arguments.draw).value() : Value();

  Tensor output = b.make<AttentionOp>(
      typeOf(query), query, key, value, mask, bias, Value(), state, Value(), Value(), Value(),
      b.getF64FloatAttr(arguments.scale),
      arguments.diagonal ? ExprAttr::get(b.getContext(), *arguments.diagonal) : ExprAttr(),
      state ? b.getF64FloatAttr(arguments.dropout) : FloatAttr(),
      b.getDenseI32ArrayAttr({static_cast<int32_t>(AttentionResult::Output)}), IntegerAttr(),
      UnitAttr());
  if (arguments.masksProducts)
    output.value().getDefiningOp()->setAttr(masksProductsAttribute, b.getUnitAttr());
  if (arguments.sumsWeights)
    output.value().getDefiningOp()->setAttr(sumsWeightsAttribute, b.getUnitAttr());
  output = slice(output, 3, 0, arguments.value.size(-1));
  llvm::append_range(batch, output.sizes().drop_front());
  return reshape(output, ShapeRef(batch).take_back(rank));
}

SmallVector<AttentionResult, 3> resultsOf(AttentionOp op) {
  return llvm::map_to_vector<3>(
      op.getYields(), [](int32_t result) { return static_cast<AttentionResult>(result); });
}

TensorType typeOfResult(AttentionOp op, AttentionResult result) {
  TensorType query = op.getQuery().getType();
  switch (result) {
  case AttentionResult::Output:
    return withSize(query, 3, op.getValue().getType().getSizes()[3]);
  case AttentionResult::Statistics:
    return withSize(query, 3, 2).with(DType::F32);
  case AttentionResult::QueryGradient:
    return query;
  case AttentionResult::KeyGradient:
    return op.getKey().getType();
  case AttentionResult::ValueGradient:
    return op.getValue().getType();
  case AttentionResult::BiasGradient:
    break;
  }
  require(static_cast<bool>(op.getBias()), "there is no bias to have a gradient");
  TensorType bias = op.getBias().getType();
  TensorType whole =
      withSize(withSize(bias, 2, query.getSizes()[2]), 3, op.getKey().getType().getSizes()[2]);
  return whole == bias ? bias
                       : whole.with(DType::F32); // What is summed further is not rounded yet.
}

TensorType AttentionOp::typeRule() {
  checkOperands(*this);
  SmallVector<AttentionResult, 3> results = resultsOf(*this);
  require(!results.empty() && (results.size() > 1) == getAxis().has_value(),
          "expected one result, or several and an axis");
  checkGradientOperands(*this, isGradient(results.front()));

  TensorType joined;
  for (AttentionResult result : results) {
    bool hasRows = result != AttentionResult::Statistics && result != AttentionResult::BiasGradient;
    require(hasRows || !getHeadsInner(), "this result cannot have its heads inner");
    require(results.size() == 1 ||
                (hasRows && isGradient(result) && llvm::count(results, result) == 1),
            "only gradients of query, key and value are concatenated, each once");
    TensorType type = typeOfResult(*this, result);
    ShapeRef sizes = type.getSizes();
    if (getHeadsInner())
      type = type.with({sizes[0], sizes[2], sizes[1], sizes[3]});
    if (joined) {
      int64_t axis = getAxis().value_or(0);
      requireSame(withSize(type, axis, 1), withSize(joined, axis, 1), "each part");
      type = withSize(type, axis, joined.getSizes()[axis] + type.getSizes()[axis]);
    }
    joined = type;
  }
  return joined;
}

Tensor sameCall(Builder &b, AttentionOp op, ArrayRef<AttentionResult> results, bool headsInner,
                std::optional<int64_t> axis) {
  auto twin = cast<AttentionOp>(b.clone(*op));
  twin.setYields(llvm::map_to_vector(results, [](auto r) { return static_cast<int32_t>(r); }));
  twin.setHeadsInner(headsInner);
  twin.setAxis(axis);
  twin.getResult().setType(twin.typeRule());
  return b.use(twin.getResult());
}

bool isSameCall(AttentionOp a, AttentionOp b) {
  return llvm::equal(a->getOperands(), b->getOperands()) &&
         a.getProperties().operandSegmentSizes == b.getProperties().operandSegmentSizes &&
         a.getScaleAttr() == b.getScaleAttr() && a.getDiagonalAttr() == b.getDiagonalAttr() &&
         a.getDropoutAttr() == b.getDropoutAttr() && masksProducts(a) == masksProducts(b);
}

Expr visibleScores(const Expr &queries, const Expr &keys, const std::optional<Expr> &diagonal) {
  if (!diagonal)
    return queries * keys;
  // Row i sees clamp(i + diagonal + 1, 0, keys), which sums as a difference of triangles.
  auto triangle = [](const Expr &side) { return floorDiv(max(side, 0) * (max(side, 0) + 1), 2); };
  auto rowsBefore = [&](const Expr &row) {
    return triangle(row + *diagonal) - triangle(row + *diagonal - keys);
  };
  return rowsBefore(queries) - rowsBefore(0);
}

Expr AttentionOp::flops() {
  ShapeRef query = getQuery().getType().getSizes(), value = getValue().getType().getSizes();
  return 2 * query[0] * query[1] * visibleScores(query[2], value[2], getDiagonal()) *
         (query[3] + value[3]);
}

void AttentionOp::vjp(Gradients &grads) {
  require(resultsOf(*this).front() == AttentionResult::Output && !getHeadsInner(),
          "only the plain output of attention has a gradient");
  Tensor gradient = grads.of(getResult());
  Builder &b = gradient.builder();
  Tensor statistics;
  {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointAfter(*this);
    statistics = sameCall(b, *this, AttentionResult::Statistics);
  }
  OwningOpRef<AttentionOp> backward = clone();
  if (!getOperation()->hasAttr(sumsWeightsAttribute))
    backward->getOutputMutable().assign(getResult());
  backward->getStatisticsMutable().assign(statistics.value());
  backward->getGradientMutable().assign(gradient.value());

  grads.add(getQuery(), sameCall(b, *backward, AttentionResult::QueryGradient));
  grads.add(getKey(), sameCall(b, *backward, AttentionResult::KeyGradient));
  grads.add(getValue(), sameCall(b, *backward, AttentionResult::ValueGradient));
  if (!getBias())
    return;
  Tensor bias = grads.use(getBias());
  Tensor ofScores = sameCall(b, *backward, AttentionResult::BiasGradient);
  auto repeated = llvm::filter_to_vector(llvm::seq<int64_t>(2, 4), [&](int64_t axis) {
    return bias.size(axis) != ofScores.size(axis);
  });
  grads.add(getBias(), convert(sum(ofScores, repeated), bias.dtype()));
}

} // namespace tcc::prim
