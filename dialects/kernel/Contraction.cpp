#include "kernel/Contraction.h"

using namespace mlir;

namespace tcc::kernel {

static bool anyDependsOn(ShapeRef maps, StringRef variable) {
  return llvm::any_of(maps, [&](const Expr &map) { return map.dependsOn(variable); });
}

LogicalResult ContractionOp::verify() {
  if (getSizes().size() != 5 || getLhsMap().empty() || getRhsMap().empty() ||
      getResultMap().empty())
    return emitOpError("needs five sizes, and a position in each map");
  if (!getSizes()[3].isConstant() && !getDepthwise())
    return emitOpError("needs a constant number of taps");
  if (anyDependsOn(getRhsMap(), rowVariable) ||
      (!getDepthwise() && anyDependsOn(getLhsMap(), columnVariable)))
    return emitOpError("has a map that depends on a variable that it may not");
  return success();
}

Kind ContractionOp::getKind() { return Kind::Contraction; }
Expr ContractionOp::getNumBlocks() { return product(ShapeRef(getSizes()).take_front(3)); }
int64_t ContractionOp::getNumThreads() { return 1; }
int64_t ContractionOp::getSharedBytes() { return 0; }
Expr ContractionOp::getFlops() { return getOperations(); }

LogicalResult WinogradOp::verify() {
  if (getInputSizes().size() != 4 || getOutputSizes().size() != 4 ||
      !getInputSizes()[3].isConstant() || !getOutputSizes()[3].isConstant())
    return emitOpError("needs four sizes of each tensor, the channels constant");
  return success();
}

Kind WinogradOp::getKind() { return Kind::Winograd; }
Expr WinogradOp::getNumBlocks() { return product(getOutputSizes()); }
int64_t WinogradOp::getNumThreads() { return 1; }
int64_t WinogradOp::getSharedBytes() { return 0; }
// Those of the direct sum, so that the total does not depend on the algorithm.
Expr WinogradOp::getFlops() { return 18 * product(getOutputSizes()) * getInputSizes()[3]; }

LogicalResult PanelsOp::verify() {
  if (getSizes().size() != 5 || getMap().empty() || !getSizes()[3].isConstant() ||
      (getWinograd() && getSizes()[3] != 9))
    return emitOpError("needs the five sizes and the map of a contraction");
  return success();
}

Kind PanelsOp::getKind() { return Kind::Panels; }
Expr PanelsOp::getNumBlocks() { return getSizes()[0] * getSizes()[2]; }
int64_t PanelsOp::getNumThreads() { return 1; }
int64_t PanelsOp::getSharedBytes() { return 0; }
Expr PanelsOp::getFlops() { return 0; }

} // namespace tcc::kernel
