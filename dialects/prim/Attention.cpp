#include "prim/Attention.h"

#include "prim/Rules.h"
#include "prim/Target.h"

using namespace mlir;

namespace tcc::prim {
namespace {

/// The elements in 16 bytes, which is what one asynchronous copy moves.
constexpr int64_t headMultiple = 8;

bool isHalf(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }
bool hasKernels(DType dtype) { return isHalf(dtype) || dtype == DType::F32; }
/// What fits in shared memory.
int64_t largestHead(DType dtype) { return isHalf(dtype) ? 256 : 128; }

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

void checkOperands(AttentionCall op) {
  TensorType query = op.getQuery().getType(), key = op.getKey().getType();
  TensorType value = op.getValue().getType();
  require(query.getRank() == 4 && key.getRank() == 4 && value.getRank() == 4 &&
              hasKernels(query.getDtype()),
          "expected f16, bf16 or f32 operands of rank 4");
  ShapeRef q = query.getSizes(), k = key.getSizes();
  requireSame(key, query.with({q[0], k[1], k[2], q[3]}), "the key");
  requireSame(value, withSize(key, 3, value.getSizes()[3]), "the value");
  require(k[1] != 0 && mod(q[1], k[1]) == 0, "the key's heads must divide the query's");
  for (const Expr &size : {q[3], value.getSizes()[3]})
    require(size.isConstant() && size != 0 && size.hint() <= largestHead(query.getDtype()) &&
                size.hint() % headMultiple == 0,
            "a head size must be a multiple of ", headMultiple, " up to ",
            largestHead(query.getDtype()));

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

TensorType statisticsType(AttentionCall op) {
  require(!op.getLogSumExp() || !op.getBias(), "`log_sum_exp` goes without a bias");
  require(!op.getLibrary() || (op.getLogSumExp() && suitsLibraries(op)),
          "no library has this attention");
  return withSize(op.getQuery().getType(), 3, op.getLogSumExp() ? 1 : 2).with(DType::F32);
}

TensorType withHeadsInner(TensorType type) {
  ShapeRef sizes = type.getSizes();
  return type.with({sizes[0], sizes[2], sizes[1], sizes[3]});
}

/// The first gradient in each result of a prim.attention_backward.
SmallVector<int64_t, 4> leadingGradients(AttentionCall op, ArrayRef<int64_t> joint) {
  return llvm::filter_to_vector<4>(llvm::seq<int64_t>(op.getBias() ? 4 : 3), [&](int64_t gradient) {
    return !llvm::is_contained(joint, gradient) || gradient == joint.front();
  });
}

void checkLayouts(AttentionBackwardOp op) {
  for (ArrayRef<int64_t> list : {op.getHeadsInner(), op.getJoint()})
    for (int64_t gradient : list)
      require(gradient >= AttentionGradient::query && gradient <= AttentionGradient::value &&
                  llvm::count(list, gradient) == 1,
              "`heads_inner` and `joint` may list the gradients 0, 1 and 2, each once");
  require(op.getJoint().size() != 1 && op.getJoint().empty() != op.getAxis().has_value(),
          "expected an axis exactly with `joint`, which lists two or three gradients");
  auto isInner = [&](int64_t gradient) { return llvm::is_contained(op.getHeadsInner(), gradient); };
  require(llvm::all_of(op.getJoint(), isInner) || llvm::none_of(op.getJoint(), isInner),
          "the gradients in `joint` must all have their heads inner, or none");
}

AttentionBackwardOp makeBackward(Builder &b, AttentionCall op, Value output, Value statistics,
                                 Value gradient, ArrayRef<int64_t> headsInner = {},
                                 ArrayRef<int64_t> joint = {}, std::optional<int64_t> axis = {},
                                 ArrayRef<int64_t> summed = {}) {
  auto listed = [&](ArrayRef<int64_t> list) {
    return list.empty() ? DenseI64ArrayAttr() : b.getDenseI64ArrayAttr(list);
  };
  return b.makeOp<AttentionBackwardOp>(
      SmallVector<Type, 4>(leadingGradients(op, joint).size() + summed.size(), gradient.getType()),
      op.getQuery(), op.getKey(), op.getValue(), op.getMask(), op.getBias(), op.getTiles(),
      op.getState(), output, statistics, gradient,
      b.getF64FloatAttr(op.getScale().convertToDouble()), op.getDiagonalAttr(),
      op.getState() ? b.getF64FloatAttr(op.getDropout().convertToDouble()) : FloatAttr(),
      op.getMasksProducts() ? b.getUnitAttr() : UnitAttr(), listed(headsInner), listed(joint),
      axis ? b.getI64IntegerAttr(*axis) : IntegerAttr(), listed(summed),
      op.getLogSumExp() ? b.getUnitAttr() : UnitAttr(),
      op.getLibrary() ? b.getUnitAttr() : UnitAttr());
}

/// Of matmuls that sum over, or make, this many channels for each visible score.
Expr flopsOver(AttentionCall op, const Expr &channels) {
  ShapeRef query = op.getQuery().getType().getSizes(), key = op.getKey().getType().getSizes();
  std::optional<Expr> diagonal;
  if (ExprAttr given = op.getDiagonalAttr())
    diagonal = given.getValue();
  return 2 * query[0] * query[1] * visibleScores(query[2], key[2], diagonal) * channels;
}

Expr headSizeOf(Value matrices) { return typeOf(matrices).getSizes()[3]; }

} // namespace

bool fitsAttention(const Attention &arguments) {
  auto [query, key, value] = std::tuple(arguments.query, arguments.key, arguments.value);
  auto fitsHead = [](Tensor x) {
    return x.rank() >= 2 && x.numElements() != 0 && x.size(-1).isConstant() &&
           x.size(-1).hint() <= largestHead(x.dtype());
  };
  if (!hasKernels(query.dtype()) || key.dtype() != query.dtype() ||
      value.dtype() != query.dtype() || !fitsHead(query) || !fitsHead(key) || !fitsHead(value))
    return false;
  // In f32 a product takes six on tensor cores, which pays once the scores outweigh the operands.
  constexpr int64_t leastSideInF32 = 256;
  auto side = [](Tensor x) {
    return std::min(x.size(-2).range().max, leastSideInF32 * leastSideInF32);
  };
  bool isSmall = side(query) < AttentionTile::size ||
                 side(query) * side(key) < leastSideInF32 * leastSideInF32;
  // Where f32 is as fast as any type, the queries need only fill a vector.
  if (TargetAttr target = targetOf(query.value().getParentRegion()->getParentOp());
      target.getSingleGigaflops() == target.getHalfGigaflops())
    isSmall = side(query) < 16;
  // One query needs no tensor cores, and a mask may spare it most of a cache.
  bool decodes = query.size(-2) == 1 && side(key) > AttentionTile::size;
  if (!isHalf(query.dtype()) && isSmall && !decodes)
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

  auto flag = [&](bool isSet) { return isSet ? b.getUnitAttr() : UnitAttr(); };
  auto op = b.makeOp<AttentionOp>(
      TypeRange{query.getType(), query.getType()}, query, key, value, mask, bias, /*tiles=*/Value(),
      state, b.getF64FloatAttr(arguments.scale),
      arguments.diagonal ? ExprAttr::get(b.getContext(), *arguments.diagonal) : ExprAttr(),
      state ? b.getF64FloatAttr(arguments.dropout) : FloatAttr(), flag(arguments.masksProducts),
      flag(arguments.sumsWeights && isHalf(arguments.query.dtype())), /*heads_inner=*/UnitAttr());
  Tensor output = slice(b.use(op.getOutput()), 3, 0, arguments.value.size(-1));
  llvm::append_range(batch, output.sizes().drop_front());
  return reshape(output, ShapeRef(batch).take_back(rank));
}

TensorType outputType(AttentionCall op) {
  return withSize(op.getQuery().getType(), 3, headSizeOf(op.getValue()));
}

TensorType gradientType(AttentionCall op, int64_t gradient) {
  if (gradient != AttentionGradient::bias)
    return typeOf(op->getOperand(gradient));
  TensorType bias = op.getBias().getType();
  TensorType whole = withSize(withSize(bias, 2, op.getQuery().getType().getSizes()[2]), 3,
                              op.getKey().getType().getSizes()[2]);
  // What is summed further is not rounded yet.
  return whole == bias ? bias : whole.with(DType::F32);
}

SmallVector<int64_t, 3> gradientsIn(AttentionBackwardOp op, unsigned result) {
  int64_t first = leadingGradients(op, op.getJoint())[result];
  return llvm::to_vector<3>(llvm::is_contained(op.getJoint(), first) ? op.getJoint()
                                                                     : ArrayRef(first));
}

Value resultWith(AttentionBackwardOp op, int64_t gradient) {
  return *llvm::find_if(op.getGradients(), [&](OpResult result) {
    return llvm::is_contained(gradientsIn(op, result.getResultNumber()), gradient);
  });
}

AttentionBackwardOp withLayouts(Builder &b, AttentionBackwardOp op, ArrayRef<int64_t> headsInner,
                                ArrayRef<int64_t> joint, std::optional<int64_t> axis) {
  return makeBackward(b, op, op.getOutput(), op.getStatistics(), op.getOutputGradient(), headsInner,
                      joint, axis);
}

bool suitsLibraries(AttentionCall op) {
  auto isStatic = [](Value x) {
    return llvm::all_of(typeOf(x).getSizes(), std::mem_fn(&Expr::isConstant));
  };
  ExprAttr diagonal = op.getDiagonalAttr();
  return isHalf(op.getQuery().getType().getDtype()) && isStatic(op.getQuery()) &&
         isStatic(op.getValue()) && !op.getMask() && !op.getBias() && !op.getTiles() &&
         !op.getState() && (!diagonal || diagonal.getValue() == 0);
}

bool canSumRows(AttentionBackwardOp op, unsigned result) {
  // With wider heads, or in f32, a block may have fewer rows than one sum.
  constexpr int64_t widestHead = 128;
  int64_t first = gradientsIn(op, result).front();
  return !op.getLibrary() && isHalf(op.getQuery().getType().getDtype()) &&
         std::max(headSizeOf(op.getQuery()).hint(), headSizeOf(op.getValue()).hint()) <=
             widestHead &&
         llvm::is_contained(op.getHeadsInner(), first) &&
         (!llvm::is_contained(op.getJoint(), first) || op.getAxis() > 1);
}

AttentionBackwardOp withSums(Builder &b, AttentionBackwardOp op, ArrayRef<int64_t> summed) {
  return makeBackward(b, op, op.getOutput(), op.getStatistics(), op.getOutputGradient(),
                      op.getHeadsInner(), op.getJoint(), op.getAxis(), summed);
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

TensorTypes AttentionOp::typeRule() {
  checkOperands(*this);
  TensorType output = outputType(*this);
  return {getHeadsInner() ? withHeadsInner(output) : output, statisticsType(*this)};
}

Expr AttentionOp::flops() {
  return flopsOver(*this, headSizeOf(getQuery()) + headSizeOf(getValue()));
}

void AttentionOp::vjp(Gradients &grads) {
  require(!grads.of(getStatistics()) && !getHeadsInner(),
          "only the plain output of attention has a gradient");
  Tensor gradient = grads.of(getOutput());
  Builder &b = gradient.builder();
  AttentionBackwardOp backward = makeBackward(
      b, *this, getSumsWeights() ? Value() : Value(getOutput()), getStatistics(), gradient.value());
  for (auto [input, result] : llvm::zip(getOperands().take_front(3), backward.getGradients()))
    grads.add(input, b.use(result));
  if (!getBias())
    return;
  Tensor bias = grads.use(getBias());
  Tensor ofScores = b.use(resultWith(backward, AttentionGradient::bias));
  auto repeated = llvm::filter_to_vector(llvm::seq<int64_t>(2, 4), [&](int64_t axis) {
    return bias.size(axis) != ofScores.size(axis);
  });
  grads.add(getBias(), convert(sum(ofScores, repeated), bias.dtype()));
}

TensorTypes AttentionBackwardOp::typeRule() {
  checkOperands(*this);
  checkLayouts(*this);
  if (getOutput())
    requireSame(getOutput().getType(), outputType(*this), "the output");
  requireSame(getStatistics().getType(), statisticsType(*this), "the statistics");
  requireSame(getOutputGradient().getType(), outputType(*this), "the output's gradient");

  TensorTypes types;
  int64_t axis = getAxis().value_or(0);
  for (unsigned result : llvm::seq<unsigned>(leadingGradients(*this, getJoint()).size())) {
    TensorType joined;
    for (int64_t gradient : gradientsIn(*this, result)) {
      TensorType type = gradientType(*this, gradient);
      if (llvm::is_contained(getHeadsInner(), gradient))
        type = withHeadsInner(type);
      if (joined) {
        requireSame(withSize(type, axis, 1), withSize(joined, axis, 1), "each part");
        type = withSize(type, axis, joined.getSizes()[axis] + type.getSizes()[axis]);
      }
      joined = type;
    }
    types.push_back(joined);
  }
  auto numGradients = std::ssize(types);
  for (int64_t result : getSummed()) {
    require(result >= 0 && result < numGradients && llvm::count(getSummed(), result) == 1 &&
                canSumRows(*this, result),
            "cannot sum the rows of result ", result);
    Expr tiles = ceilDiv(types[result].getSizes()[1], AttentionTile::size);
    types.push_back(withSize(types[result], 1, tiles).with(DType::F32));
  }
  return types;
}

// The scores again, the gradient of the weights, and those of query, key and value.
Expr AttentionBackwardOp::flops() {
  return flopsOver(*this, 3 * headSizeOf(getQuery()) + 2 * headSizeOf(getValue()));
}

} // namespace tcc::prim
