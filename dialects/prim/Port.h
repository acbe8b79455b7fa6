// What the arguments and results of an entry point mean to its caller.
//
// From functionalization to planning, each entry point (Entry.h) is a pure function. Each argument
// and result has a `prim.port` attribute, and every stage keeps them.
//
//   forward:  (inputs, parameters, buffers, constants, random) -> (outputs, updates, saved)
//   backward: (those arguments of forward that it reads, saved, output gradients)
//             -> (gradients, updates that wait for backward)
//
// For training these become a step, and an accumulate if asked, which also take the optimizer's
// state and the hyper-parameters, and return outputs and updates.
#pragma once

#include "prim/Entry.h"
#include "tcc/Support/Quantization.h"

namespace tcc::prim {

/// A #prim.port in a form that is easy to change. Port.td describes the fields.
struct Port {
  Role role = Role::Input;
  /// An output has the name that the model gives it ("loss"), or else "output" and its position.
  std::string name;
  llvm::SmallVector<std::string, 0> aliases;
  bool requiresGrad = false;
  Role of = Role::Input;
  int64_t position = 0;
  std::string reason;
  double initial = 0;
  bool persistent = true;
  Meaning meaning = Meaning::Tensor;
  bool isLate = false;
  llvm::SmallVector<int64_t, 0> wholeSizes;
  QuantizedMatrix quantized;
  bool isOnHost = false;

  bool isResultOfBackward() const { return role == Role::Gradient || isLate; }
  bool isSharded() const { return !wholeSizes.empty(); }
};

/// Without an attribute, argument N is the input "argN", which requires a gradient if it is a
/// float, and result N is the output "outputN".
PortAttr argumentPortAttr(mlir::FunctionOpInterface function, unsigned index);
PortAttr resultPortAttr(mlir::FunctionOpInterface function, unsigned index);
Port argumentPort(mlir::FunctionOpInterface function, unsigned index);
Port resultPort(mlir::FunctionOpInterface function, unsigned index);
/// Of the function whose argument this is.
Port portOf(mlir::BlockArgument argument);
void setPort(mlir::BlockArgument argument, const Port &port);

/// The attribute dictionary of an argument or result with this port.
mlir::DictionaryAttr portAttributes(mlir::MLIRContext *context, const Port &port);

/// Gives `function` the type of its body, and these ports.
void setPorts(mlir::func::FuncOp function, llvm::ArrayRef<Port> arguments,
              llvm::ArrayRef<Port> results);

/// Whether a forward entry also returns its gradients, as it does from autodiff to the partition.
bool isJoint(mlir::func::FuncOp forward);

inline llvm::StringRef nameOf(Role role) { return stringifyRole(role); }

} // namespace tcc::prim
