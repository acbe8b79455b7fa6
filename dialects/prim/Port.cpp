#include "prim/Port.h"

#include "tcc/Support/Error.h"

using namespace mlir;

namespace tcc::prim {
namespace {

/// On the arguments and results of a function.
constexpr Discardable<func::FuncOp, PortAttr> portAttribute{"prim.port"};

Port read(PortAttr port) {
  Port fields{.role = port.getRole(),
              .name = port.getName().str(),
              .requiresGrad = port.getRequiresGrad(),
              .of = port.getOf(),
              .position = port.getPosition(),
              .reason = port.getReason() ? port.getReason().str() : "",
              .initial = port.getInitial() ? port.getInitial().getValueAsDouble() : 0,
              .persistent = port.getPersistent(),
              .meaning = port.getMeaning(),
              .isLate = port.getLate(),
              .isOnHost = port.getOnHost()};
  if (ArrayAttr aliases = port.getAliases())
    for (StringRef alias : aliases.getAsValueRange<StringAttr>())
      fields.aliases.push_back(alias.str());
  if (DenseI64ArrayAttr whole = port.getShardOf())
    llvm::append_range(fields.wholeSizes, whole.asArrayRef());
  if (DenseI64ArrayAttr matrix = port.getQuantized())
    fields.quantized = {matrix[0], matrix[1], matrix[2], matrix[3] != 0};
  return fields;
}

PortAttr write(MLIRContext *context, const Port &port) {
  mlir::Builder b(context);
  bool belongsToArgument = port.role == Role::Update || port.role == Role::Gradient;
  bool hasPosition = port.role == Role::Output || port.role == Role::OutputGradient;
  auto [bits, rows, columns, isTransposed] = port.quantized;
  return PortAttr::get(
      context, port.role, b.getStringAttr(port.name),
      port.aliases.empty() ? nullptr
                           : b.getStrArrayAttr(llvm::to_vector_of<StringRef>(port.aliases)),
      port.requiresGrad, belongsToArgument ? port.of : Role::Input, hasPosition ? port.position : 0,
      port.reason.empty() ? nullptr : b.getStringAttr(port.reason),
      port.initial == 0 ? nullptr : b.getF64FloatAttr(port.initial), port.persistent, port.meaning,
      port.isLate, port.isSharded() ? b.getDenseI64ArrayAttr(port.wholeSizes) : nullptr,
      bits != 0 ? b.getDenseI64ArrayAttr({bits, rows, columns, isTransposed}) : nullptr,
      port.isOnHost);
}

LogicalResult verifyPort(Operation *function, NamedAttribute attribute) {
  return verifyAmong(function, attribute, portAttribute);
}

} // namespace

LogicalResult PortAttr::verify(function_ref<InFlightDiagnostic()> emitError, Role, StringAttr name,
                               ArrayAttr aliases, bool, Role, int64_t, StringAttr, FloatAttr, bool,
                               Meaning, bool, DenseI64ArrayAttr, DenseI64ArrayAttr quantized,
                               bool) {
  if (quantized && quantized.size() != 4)
    return emitError() << "`quantized` has four numbers";
  if (aliases && !llvm::all_of(aliases, llvm::IsaPred<StringAttr>))
    return emitError() << "the aliases of " << name << " must be strings";
  return success();
}

LogicalResult PrimDialect::verifyRegionArgAttribute(Operation *op, unsigned, unsigned,
                                                    NamedAttribute attribute) {
  return verifyPort(op, attribute);
}

LogicalResult PrimDialect::verifyRegionResultAttribute(Operation *op, unsigned, unsigned,
                                                       NamedAttribute attribute) {
  return verifyPort(op, attribute);
}

PortAttr argumentPortAttr(FunctionOpInterface function, unsigned index) {
  if (auto port = function.getArgAttrOfType<PortAttr>(index, portAttribute.name))
    return port;
  auto type = dyn_cast<TensorType>(function.getArgumentTypes()[index]);
  return write(function.getContext(), {.name = concatenate("arg", index),
                                       .requiresGrad = type && isFloat(type.getDtype())});
}

PortAttr resultPortAttr(FunctionOpInterface function, unsigned index) {
  if (auto port = function.getResultAttrOfType<PortAttr>(index, portAttribute.name))
    return port;
  return write(function.getContext(),
               {.role = Role::Output, .name = concatenate("output", index), .position = index});
}

Port argumentPort(FunctionOpInterface function, unsigned index) {
  return read(argumentPortAttr(function, index));
}

Port resultPort(FunctionOpInterface function, unsigned index) {
  return read(resultPortAttr(function, index));
}

Port portOf(BlockArgument argument) {
  auto function = dyn_cast<FunctionOpInterface>(argument.getOwner()->getParentOp());
  return function ? argumentPort(function, argument.getArgNumber()) : Port();
}

void setPort(BlockArgument argument, const Port &port) {
  cast<FunctionOpInterface>(argument.getOwner()->getParentOp())
      .setArgAttr(argument.getArgNumber(), portAttribute.name, write(argument.getContext(), port));
}

DictionaryAttr portAttributes(MLIRContext *context, const Port &port) {
  return DictionaryAttr::get(context, NamedAttribute(portAttribute.name, write(context, port)));
}

bool isJoint(func::FuncOp forward) {
  return llvm::any_of(llvm::seq(forward.getNumResults()), [&](unsigned index) {
    return resultPortAttr(forward, index).getRole() == Role::Gradient;
  });
}

void setPorts(func::FuncOp function, ArrayRef<Port> arguments, ArrayRef<Port> results) {
  MLIRContext *context = function.getContext();
  Block &body = function.front();
  function.setFunctionType(
      FunctionType::get(context, body.getArgumentTypes(), body.getTerminator()->getOperandTypes()));
  auto attributes = [&](ArrayRef<Port> ports) {
    return llvm::map_to_vector(ports, [&](const Port &p) { return portAttributes(context, p); });
  };
  function.setAllArgAttrs(attributes(arguments));
  function.setAllResultAttrs(attributes(results));
}

} // namespace tcc::prim
