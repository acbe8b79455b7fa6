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

namespace tcc::prim {

enum class Role : uint8_t {
  Input,
  Parameter,
  Buffer,
  /// A tensor constant of the file. It loads as a buffer does.
  Constant,
  /// The i64[2] of seed and offset. Only a model that draws random numbers has one.
  Random,
  Output,
  /// The value that the argument (`of`, `name`) holds after the call.
  Update,
  /// A result of forward and, under the same name, an argument of backward.
  Saved,
  /// The gradient of the output with this `name` and `position`.
  OutputGradient,
  /// The gradient of the argument (`of`, `name`).
  Gradient,
  /// State of the optimizer, such as a moment or the step count.
  Optimizer,
  /// An f64 scalar that the caller may set between steps.
  Hyperparameter,
  /// A result that no caller receives. It keeps an assertion or a prim.define_size alive.
  Hidden,
};

/// What the tensor of a port stands for.
enum class Meaning : uint8_t {
  Tensor,
  /// An input that is a Python int. The tensor has the sizes [n, 0], and no caller passes it.
  Number,
  /// An output that lists the real sizes of the padded output at the same position.
  Sizes,
};

struct Port {
  Role role = Role::Input;
  /// Unique within a role. State has its fully qualified name. An output has the name that the
  /// model gives it ("loss"), or else "output" and its position.
  std::string name;
  /// The other names of a tied parameter.
  llvm::SmallVector<std::string, 0> aliases;
  /// Of an argument: its gradient is wanted.
  bool requiresGrad = false;
  /// Of an update or a gradient: the role of the argument that it belongs to.
  Role of = Role::Input;
  /// Of an output or its gradient: the place among the tensor outputs.
  int64_t position = 0;
  /// Of a saved value: why it is not recomputed.
  std::string reason;
  /// Of optimizer state or a hyper-parameter: what every element starts from.
  double initial = 0;
  /// Of a gradient in a training step: weight decay applies.
  bool decays = true;
  /// Of a buffer: PyTorch's state_dict(), and so a checkpoint, holds it.
  bool persistent = true;
  Meaning meaning = Meaning::Tensor;
  /// Of an update: backward makes it.
  bool isLate = false;
  /// Of optimizer state that the ranks divide: the sizes of all their shares together.
  llvm::SmallVector<int64_t, 0> wholeSizes;

  bool isResultOfBackward() const { return role == Role::Gradient || isLate; }
  bool isSharded() const { return !wholeSizes.empty(); }
};

/// Without an attribute, argument N is the input "argN", which requires a gradient if it is a
/// float, and result N is the output "outputN". A malformed attribute throws tcc::Error.
Port argumentPort(mlir::FunctionOpInterface function, unsigned index);
Port resultPort(mlir::FunctionOpInterface function, unsigned index);

/// The attribute dictionary of an argument or result with this port.
mlir::DictionaryAttr portAttributes(mlir::MLIRContext *context, const Port &port);

/// Gives `function` the type of its body, and these ports.
void setPorts(mlir::func::FuncOp function, llvm::ArrayRef<Port> arguments,
              llvm::ArrayRef<Port> results);

llvm::StringRef nameOf(Role role);

/// On a step, an array that describes the values that its forward half keeps for its backward
/// half.
inline constexpr llvm::StringLiteral savedAttribute = "prim.saved";
struct SavedDescription {
  TensorType type;
  std::string reason;
  mlir::Location location;
};
mlir::Attribute describeSaved(const SavedDescription &saved);
llvm::SmallVector<SavedDescription> savedWithin(mlir::func::FuncOp step);

} // namespace tcc::prim
