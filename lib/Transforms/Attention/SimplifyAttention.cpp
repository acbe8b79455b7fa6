// Leaves each attention the least to read: heads unrepeated, a diagonal in place of a causal mask,
// a small mask in place of a large bias, and tiles that say which scores to skip.
#include "Masks.h"
#include "Tiles.h"
#include "prim/Rewrite.h"
#include "tcc/Analysis/Repeats.h"
#include "tcc/Transforms/Passes.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

#define GEN_PASS_DEF_SIMPLIFYATTENTIONPASS
#include "tcc/Transforms/Passes.h.inc"

namespace {

void simplifyHeads(prim::Builder &b, AttentionOp op) {
  Tensor key = b.use(op.getKey()), value = b.use(op.getValue());
  readGroupsInPlace(key, value);
  op.getKeyMutable().assign(key.value());
  op.getValueMutable().assign(value.value());
}

/// Gives the bias the query's type if that loses nothing.
Tensor smallestBias(Masks &masks, Tensor bias, DType narrow) {
  prim::Builder &b = bias.builder();
  std::optional<Choice> choice = masks.choices.of(bias);
  auto isExact = [&](double number) { return castTo(b, number, narrow) == number; };
  if (choice && choice->condition && isExact(choice->onTrue) && isExact(choice->onFalse))
    return select(withoutRepeats(b.use(choice->condition)), b.constant(choice->onTrue, narrow),
                  choice->onFalse);
  Tensor narrowed = narrowOperand(masks.choices, bias, /*mayScale=*/false).tensor;
  return withoutRepeats(narrowed && narrowed.dtype() == narrow ? narrowed : bias);
}

void assign(MutableOperandRange operand, Tensor x) {
  if (x)
    operand.assign(x.value());
  else
    operand.clear();
}

void simplifyMasks(prim::Builder &b, AttentionOp op, Masks &masks) {
  Shape scores(op.getQuery().getType().getSizes());
  scores[3] = op.getKey().getType().getSizes()[2];
  std::optional<Expr> diagonal = op.getDiagonal();
  SmallVector<Tensor> conditions;
  if (op.getMask())
    conditions = masks.conditionsOf(b.use(op.getMask()));

  Tensor bias = b.use(op.getBias());
  if (bias) {
    double gap = gapBeyondAnyProduct(b.use(op.getQuery()), op.getScale().convertToDouble());
    std::optional<SplitBias> whole = masks.asMasks(bias, gap, conditions, diagonal, scores);
    SplitBias parts = whole ? *whole : masks.split(bias);
    conditions.append(parts.conditions);
    bias = parts.rest;
  }

  llvm::erase_if(conditions, [&](Tensor condition) {
    std::optional<Expr> own = masks.diagonalOf(condition, scores);
    if (own)
      diagonal = diagonal ? min(*diagonal, *own) : own;
    return own.has_value();
  });
  if (diagonal && !provablyLessOrEqual(scores[3] - 1, *diagonal))
    op.setDiagonalAttr(ExprAttr::get(b.getContext(), *diagonal));
  else
    op.removeDiagonalAttr();
  assign(op.getMaskMutable(), allOf(conditions));
  assign(op.getBiasMutable(), bias);
}

} // namespace

struct SimplifyAttention : impl::SimplifyAttentionPassBase<SimplifyAttention> {
  void run(ModuleOp program) override {
    if (hasReached(program, Stage::Decomposed))
      return;
    DenseMap<Block *, Masks> ofFunctions;
    rewriteEachOp(program, [&](prim::Builder &b, Operation *op) {
      Masks &masks = ofFunctions[op->getBlock()];
      masks.formulas.of(op->getResult(0));
      auto attention = dyn_cast<AttentionOp>(op);
      // The statistics fit only a prim.attention_backward with the same operands.
      if (attention && !attention.getTiles() && attention.getStatistics().use_empty()) {
        simplifyHeads(b, attention);
        if (!attention.getMasksProducts())
          simplifyMasks(b, attention, masks);
        if (Tensor bias = b.use(attention.getBias()))
          assign(attention.getBiasMutable(),
                 smallestBias(masks, bias, attention.getQuery().getType().getDtype()));
        assign(attention.getTilesMutable(), buildTiles(b, attention));
      }
      return Tensor();
    });
  }
};

} // namespace tcc
