// What the passes of a training step call their ports.
#pragma once

#include "prim/Port.h"
#include "prim/Tensor.h"
#include "tcc/Runtime/Abi.h"
#include "tcc/Support/Error.h"

#include <map>
#include <set>

namespace tcc::train {

inline constexpr llvm::StringLiteral lossScaleName = "optimizer.loss_scale";
inline constexpr llvm::StringLiteral master = "master";
inline constexpr llvm::StringLiteral average = "ema";
inline constexpr llvm::StringLiteral averagedStepsName = "optimizer.averaged_steps";

/// Every rank updates a smaller parameter: its shard would not be worth two collectives.
inline constexpr int64_t mostToLeaveUnsharded = 4096;

inline std::string stateName(llvm::StringRef kind, llvm::StringRef parameter) {
  return ("optimizer." + kind + "." + parameter).str();
}

/// The kind of state that holds the scales of a moment in 8 bits.
inline std::string scalesOf(llvm::StringRef kind) { return (kind + ":scales").str(); }

// With accumulation, each part of the loss (LossParts.h) has state of its own.
inline std::string accumulatorName(size_t part, llvm::StringRef parameter) {
  return part == 0 ? abi::accumulatorPrefix + parameter.str()
                   : concatenate(abi::lossPartPrefix, part, ".grad.", parameter.str());
}
/// The sum of the denominators of the micro-batches so far, or `noTotal`.
inline std::string totalName(size_t part) {
  return concatenate(abi::lossPartPrefix, part, ".total");
}
inline constexpr double noTotal = -1;

/// Stands for the regularizer among the numbers of parts.
inline constexpr size_t regularizerPart = std::numeric_limits<uint16_t>::max();
/// The result with a parameter's gradient from one part. That of part 0 is an ordinary one.
inline prim::Port gradientPort(size_t part, llvm::StringRef parameter) {
  return {.role = prim::Role::Gradient,
          .name = concatenate(part, ".", parameter.str()),
          .of = prim::Role::Optimizer};
}
/// If a parameter has this result, its gradient is only those rows; see prim::SliceSums.
inline prim::Port gradientRowsPort(llvm::StringRef parameter) {
  return {.role = prim::Role::Gradient, .name = parameter.str(), .of = prim::Role::Input};
}
inline bool isGradientRows(const prim::Port &port) {
  return port.role == prim::Role::Gradient && port.of == prim::Role::Input;
}
inline std::pair<size_t, std::string> partAndParameter(const prim::Port &gradient) {
  auto [number, parameter] = llvm::StringRef(gradient.name).split('.');
  size_t part = 0;
  if (gradient.of != prim::Role::Optimizer || number.getAsInteger(10, part))
    return {0, gradient.name};
  return {part, parameter.str()};
}

// Hidden scalar results of the joint function, from which each entry point takes its own.
inline std::string resultFor(prim::EntryKind entry, llvm::StringRef name) {
  return (stringifyEntryKind(entry) + ":" + name).str();
}
/// A bool: the loss is not finite only because the batch has nothing to count.
inline constexpr const char *excusedName = "excused";
/// The f64 factors of what a part has accumulated, and of its new gradient.
inline std::string keptName(size_t part) { return concatenate("kept", part); }
inline std::string addedName(size_t part) { return concatenate("added", part); }

inline prim::Tensor isFinite(prim::Tensor x) {
  return abs(widen(x)) < std::numeric_limits<double>::infinity();
}

using ValuesByPort = std::map<std::pair<prim::Role, std::string>, mlir::Value>;

inline ValuesByPort argumentsByPort(mlir::func::FuncOp function) {
  ValuesByPort arguments;
  for (mlir::BlockArgument argument : function.getArguments()) {
    prim::Port port = prim::argumentPort(function, argument.getArgNumber());
    arguments[{port.role, port.name}] = argument;
  }
  return arguments;
}

/// The parameters whose name or alias matches one of `globs`, which `flag` gave. A glob that is
/// malformed, or matches nothing, throws.
std::set<std::string> matchParameters(llvm::ArrayRef<prim::Port> arguments,
                                      llvm::ArrayRef<std::string> globs, const char *flag);

} // namespace tcc::train
