#include "tcc/Ops/Ensure.h"

#include "prim/Guards.h"
#include "prim/Locations.h"
#include "tcc/Ops/DeviceValues.h"
#include "tcc/Support/Error.h"
#include "tcc/Symbolic/Relations.h"

#include "llvm/Support/Path.h"

using mlir::func::FuncOp;
using tcc::prim::Tensor;

namespace tcc::ops {
namespace {

/// The function that is being built. It holds the guards until it joins its module.
FuncOp functionOf(prim::Builder &b) {
  mlir::Operation *parent = b.getBlock()->getParentOp();
  auto function = llvm::dyn_cast_or_null<FuncOp>(parent);
  for (; parent; parent = parent->getParentOp()) // A loop's body lies within it.
    if (auto outer = llvm::dyn_cast<FuncOp>(parent))
      function = outer;
  require(function != nullptr, "a rule over dynamic sizes cannot be checked here");
  return function;
}

/// --max-size can put the example inputs out of range, and then the typical sizes prove nothing.
bool failsForExample(prim::Builder &b, const Expr &holds) {
  return holds.hint() == 0 &&
         llvm::all_of(prim::guardsOf(functionOf(b)),
                      [](const prim::Guard &guard) { return guard.holds.hint() != 0; });
}

bool ensureRelation(prim::Builder &b, const Expr &holds, const Expr &left, const char *relation,
                    const Expr &right) {
  if (holds.isConstant())
    return holds != 0;
  return isEnsured(b, holds) || ensure(b, holds, spell(b, left) + relation + spell(b, right));
}

} // namespace

std::string spell(prim::Builder &b, const Expr &size) {
  return size.isConstant() || dependsOnData(size)
             ? size.str()
             : prim::spellSize(functionOf(b), size).value_or(size.str());
}

bool isEnsured(prim::Builder &b, const Expr &holds) {
  if (holds.isConstant())
    return holds != 0;
  if (dependsOnData(holds))
    return isAssertedOnDevice(b, holds);
  return llvm::any_of(prim::guardsOf(functionOf(b)),
                      [&](const prim::Guard &guard) { return guard.holds == holds; });
}

bool ensure(prim::Builder &b, const Expr &holds, llvm::StringRef rule) {
  if (holds.isConstant())
    return holds != 0;
  if (dependsOnData(holds)) {
    assertOnDevice(b, holds);
    return true;
  }
  require(prim::spellSize(functionOf(b), holds).has_value(), "it needs ", rule.str(),
          ", which the sizes of the inputs do not decide");
  if (failsForExample(b, holds))
    return false;
  std::string text = rule.str();
  // The file's folder is left out, so that it does not change the object.
  if (auto lines = sourceLines(b.getLoc()); !lines.empty())
    text += concatenate(" (for ", llvm::sys::path::filename(lines[0].getFilename()).str(), ":",
                        lines[0].getLine(), ")");
  prim::addGuard(functionOf(b), {holds, text});
  return true;
}

bool ensureAtMost(prim::Builder &b, const Expr &small, const Expr &large) {
  return small.isConstant() ? ensureRelation(b, isAtMost(small, large), large, " >= ", small)
                            : ensureRelation(b, isAtMost(small, large), small, " <= ", large);
}

bool ensureLess(prim::Builder &b, const Expr &small, const Expr &large) {
  return small.isConstant() ? ensureRelation(b, isLess(small, large), large, " > ", small)
                            : ensureRelation(b, isLess(small, large), small, " < ", large);
}

bool ensureEqual(prim::Builder &b, const Expr &one, const Expr &other) {
  return one == other || ensureRelation(b, isEqual(one, other), one, " == ", other);
}

bool ensureDifferent(prim::Builder &b, const Expr &one, const Expr &other) {
  return ensureRelation(b, isDifferent(one, other), one, " != ", other);
}

Tensor relabel(Tensor x, ShapeRef sizes) {
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.size(axis) == sizes[axis])
      continue;
    // Most often it is a slice whose clamping the record leaves out.
    auto part = x.value().getDefiningOp<prim::SliceOp>();
    x = part && std::cmp_equal(part.getAxis(), axis)
            ? prim::slice(x.builder().use(part.getInput()), axis, part.getStart(), sizes[axis],
                          static_cast<int64_t>(part.getStep()))
            : prim::slice(x, axis, 0, sizes[axis]);
  }
  return x;
}

Tensor ensureSizes(Tensor x, ShapeRef sizes) {
  auto agree = [&](const Expr &a, const Expr &b) { return ensureEqual(x.builder(), a, b); };
  return llvm::equal(x.sizes(), sizes, agree) ? relabel(x, sizes) : Tensor();
}

} // namespace tcc::ops
