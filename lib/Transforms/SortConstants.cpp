#include "prim/Rewrite.h"
#include "tcc/Analysis/Formulas.h"
#include "tcc/Transforms/Passes.h"

#include <numeric>

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

#define GEN_PASS_DEF_SORTCONSTANTSPASS
#include "tcc/Transforms/Passes.h.inc"

namespace {

/// A table passes through PTX as text. Beyond this, it would cost the compile more than a second.
constexpr int64_t mostConstantKeys = 1 << 16;

bool isSmallSort(Operation *op) {
  auto sort = dyn_cast<SortOp>(op);
  ShapeRef sizes = sort ? sort.getKeys().getType().getSizes() : ShapeRef();
  return sort && sizes[0] == 1 && sizes[1].isConstant() && sizes[1].hint() <= mostConstantKeys;
}

Replacement sortNow(prim::Builder &b, SortOp op, const Expr &formula) {
  prim::TensorType type = op.getKeys().getType();
  Expr position = coordinatesOf(type.getSizes())[1];
  if (!formula
           .substitute([&](const Atom &symbol) {
             return variesWith(Expr::symbol(symbol.name), position) ? std::optional<Expr>(0)
                                                                    : std::nullopt;
           })
           .isConstant() ||
      !llvm::isInt<32>(formula.range().min) || !llvm::isInt<32>(formula.range().max))
    return {};
  std::vector<int32_t> order(type.getSizes()[1].hint()), keys(order.size());
  std::iota(order.begin(), order.end(), 0);
  for (int32_t place : order)
    keys[place] = static_cast<int32_t>(formula.evaluate([&](const Atom &) { return place; }));
  uint64_t compared = llvm::maskTrailingOnes<uint64_t>(op.getBits());
  std::ranges::stable_sort(order, {}, [&](int32_t place) {
    return (static_cast<uint64_t>(keys[place]) - op.getLeast()) & compared;
  });

  auto table = [&](ArrayRef<int32_t> values, DType dtype) {
    return reshape(convert(b.make<TableOp>(type, b.getDenseI32ArrayAttr(values)), dtype),
                   type.getSizes())
        .value();
  };
  return Replacement(
      ValueRange{table(llvm::map_to_vector(order, [&](int32_t place) { return keys[place]; }),
                       type.getDtype()),
                 table(order, DType::I64)});
}

} // namespace

struct SortConstants : impl::SortConstantsPassBase<SortConstants> {
  void run(ModuleOp program) override {
    if (!program
             .walk([](Operation *op) {
               return isSmallSort(op) ? WalkResult::interrupt() : WalkResult::advance();
             })
             .wasInterrupted())
      return;
    Formulas formulas;
    rewriteEachOp(program, [&](prim::Builder &b, Operation *op) -> Replacement {
      if (!isSmallSort(op)) {
        formulas.of(op->getResult(0)); // In order, so that none recurses far.
        return {};
      }
      std::optional<Expr> keys = formulas.of(op->getOperand(0));
      return keys ? sortNow(b, cast<SortOp>(op), *keys) : Replacement();
    });
  }
};

} // namespace tcc
