#include "prim/Port.h"

#include "tcc/Support/Error.h"

using namespace mlir;

namespace tcc::prim {
namespace {

constexpr llvm::StringLiteral attributeName = "prim.port";
constexpr std::array<llvm::StringLiteral, 13> roleNames = {
    "input", "parameter",       "buffer",   "constant",  "random",         "output", "update",
    "saved", "output_gradient", "gradient", "optimizer", "hyperparameter", "hidden"};

Role roleNamed(StringAttr name) {
  require(name != nullptr, "a port lacks its role");
  const auto *found = llvm::find(roleNames, name.getValue());
  require(found != roleNames.end(), "a port has the unknown role '", name.str(), "'");
  return static_cast<Role>(found - roleNames.begin());
}

bool belongsToArgument(Role role) { return role == Role::Update || role == Role::Gradient; }
bool hasPosition(Role role) { return role == Role::Output || role == Role::OutputGradient; }

Port read(Attribute attribute) {
  auto fields = dyn_cast<DictionaryAttr>(attribute);
  require(fields && fields.getAs<StringAttr>("name"), "a port must be a dictionary with a name");
  Port port{.role = roleNamed(fields.getAs<StringAttr>("role")),
            .name = fields.getAs<StringAttr>("name").str(),
            .requiresGrad = fields.contains("requires_grad"),
            .persistent = !fields.contains("not_persistent")};
  if (auto aliases = fields.getAs<ArrayAttr>("aliases")) {
    for (Attribute alias : aliases) {
      require(isa<StringAttr>(alias), "the aliases of '", port.name, "' must be strings");
      port.aliases.push_back(cast<StringAttr>(alias).str());
    }
  }
  if (belongsToArgument(port.role))
    port.of = roleNamed(fields.getAs<StringAttr>("of"));
  if (auto position = fields.getAs<IntegerAttr>("position"))
    port.position = position.getValue().getSExtValue();
  if (auto reason = fields.getAs<StringAttr>("reason"))
    port.reason = reason.str();
  if (auto initial = fields.getAs<FloatAttr>("initial"))
    port.initial = initial.getValueAsDouble();
  port.decays = !fields.contains("no_decay");
  port.isLate = fields.contains("late");
  if (auto whole = fields.getAs<DenseI64ArrayAttr>("share_of"))
    llvm::append_range(port.wholeSizes, whole.asArrayRef());
  port.meaning = fields.contains("number")  ? Meaning::Number
                 : fields.contains("sizes") ? Meaning::Sizes
                                            : Meaning::Tensor;
  return port;
}

} // namespace

llvm::StringRef nameOf(Role role) { return roleNames.at(static_cast<size_t>(role)); }

Attribute describeSaved(const SavedDescription &saved) {
  mlir::Builder b(saved.type.getContext());
  return b.getArrayAttr({TypeAttr::get(saved.type), b.getStringAttr(saved.reason), saved.location});
}

SmallVector<SavedDescription> savedWithin(func::FuncOp step) {
  SmallVector<SavedDescription> all;
  auto list = step->getAttrOfType<ArrayAttr>(savedAttribute);
  for (Attribute entry : list ? list.getValue() : ArrayRef<Attribute>()) {
    auto fields = dyn_cast<ArrayAttr>(entry);
    auto type = fields && fields.size() == 3 ? dyn_cast<TypeAttr>(fields[0]) : nullptr;
    require(type && isa<TensorType>(type.getValue()) && isa<StringAttr>(fields[1]) &&
                isa<LocationAttr>(fields[2]),
            "each saved value must be a tensor type, a reason and a location");
    all.push_back({cast<TensorType>(type.getValue()), cast<StringAttr>(fields[1]).str(),
                   cast<LocationAttr>(fields[2])});
  }
  return all;
}

Port argumentPort(FunctionOpInterface function, unsigned index) {
  if (Attribute attribute = function.getArgAttr(index, attributeName))
    return read(attribute);
  auto type = dyn_cast<TensorType>(function.getArgumentTypes()[index]);
  return {.name = concatenate("arg", index), .requiresGrad = type && isFloat(type.getDtype())};
}

Port resultPort(FunctionOpInterface function, unsigned index) {
  if (Attribute attribute = function.getResultAttr(index, attributeName))
    return read(attribute);
  return {.role = Role::Output, .name = concatenate("output", index), .position = index};
}

DictionaryAttr portAttributes(MLIRContext *context, const Port &port) {
  mlir::Builder b(context);
  NamedAttrList fields;
  fields.set("role", b.getStringAttr(nameOf(port.role)));
  fields.set("name", b.getStringAttr(port.name));
  if (!port.aliases.empty())
    fields.set("aliases", b.getStrArrayAttr(llvm::to_vector_of<StringRef>(port.aliases)));
  if (port.requiresGrad)
    fields.set("requires_grad", b.getUnitAttr());
  if (!port.persistent)
    fields.set("not_persistent", b.getUnitAttr());
  if (belongsToArgument(port.role))
    fields.set("of", b.getStringAttr(nameOf(port.of)));
  if (hasPosition(port.role))
    fields.set("position", b.getI64IntegerAttr(port.position));
  if (!port.reason.empty())
    fields.set("reason", b.getStringAttr(port.reason));
  if (port.initial != 0)
    fields.set("initial", b.getF64FloatAttr(port.initial));
  if (!port.decays)
    fields.set("no_decay", b.getUnitAttr());
  if (port.isLate)
    fields.set("late", b.getUnitAttr());
  if (port.isSharded())
    fields.set("share_of", b.getDenseI64ArrayAttr(port.wholeSizes));
  if (port.meaning != Meaning::Tensor)
    fields.set(port.meaning == Meaning::Number ? "number" : "sizes", b.getUnitAttr());
  return b.getDictionaryAttr(b.getNamedAttr(attributeName, fields.getDictionary(context)));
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
