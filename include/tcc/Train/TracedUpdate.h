// How an optimizer that tcc.export has traced gets from the importer to --tcc-build-step.
//
// Each kind of update is a private function. It takes a parameter, its gradient, and then state and
// hyper-parameters, and returns the new parameter and the new state. The first port has the names
// of all the parameters that the function serves.
//
// An update may also take scalars that come from all the gradients, such as their norm. Those have
// hidden ports, named for outputs of one more function, which takes gradients and hyper-parameters.
#pragma once

#include "Discardable.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace tcc::train {

inline constexpr Discardable<mlir::func::FuncOp, mlir::UnitAttr> tracedAttribute{"train.traced"};
inline constexpr Discardable<mlir::func::FuncOp, mlir::UnitAttr> gathersAttribute{"train.gathers"};

// These name state of an update.

/// Scalars that no tensor affects, such as the count of steps. One serves many parameters.
inline constexpr DiscardableList<mlir::func::FuncOp, mlir::StringAttr> sharedAttribute{
    "train.shared"};
/// Statistics of the gradient, which bear rounding to 8 bits as a copy of the weights would not.
inline constexpr DiscardableList<mlir::func::FuncOp, mlir::StringAttr> momentsAttribute{
    "train.moments"};
/// What the optimizer keeps in the type of the parameter, whichever that is.
inline constexpr DiscardableList<mlir::func::FuncOp, mlir::StringAttr> likeParameterAttribute{
    "train.like_parameter"};

inline llvm::SmallVector<mlir::func::FuncOp> tracedUpdatesOf(mlir::ModuleOp program) {
  return llvm::filter_to_vector(program.getOps<mlir::func::FuncOp>(), [](mlir::func::FuncOp each) {
    return each.isPrivate() && tracedAttribute.isOn(each);
  });
}

} // namespace tcc::train
