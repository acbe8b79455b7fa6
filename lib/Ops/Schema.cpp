#include "tcc/Ops/Schema.h"

using llvm::StringRef;

namespace tcc::ops {
namespace {

/// Splits at the commas that are outside brackets.
llvm::SmallVector<StringRef> splitList(StringRef text) {
  llvm::SmallVector<StringRef> parts;
  int depth = 0;
  size_t start = 0;
  for (auto [i, c] : llvm::enumerate(text)) {
    depth += static_cast<int>(c == '(' || c == '[') - static_cast<int>(c == ')' || c == ']');
    if (c == ',' && depth == 0) {
      parts.push_back(text.slice(start, i).trim());
      start = i + 1;
    }
  }
  if (!text.trim().empty())
    parts.push_back(text.substr(start).trim());
  return parts;
}

Argument parseDefault(StringRef text, StringRef type) {
  if (text == "None")
    return {};
  if (text == "True" || text == "False")
    return {Number(text == "True")};
  if (text.consume_front("[")) {
    Argument::List list;
    for (StringRef element : splitList(text.drop_back()))
      list.push_back(parseDefault(element, type));
    return {list};
  }
  if (type.starts_with("ScalarType") && (text == "long" || text == "4"))
    return {std::string("i64")};
  if (type.starts_with("MemoryFormat") && text == "0")
    return {std::string("contiguous_format")};
  if (text == "Mean") // The `reduction` of a loss.
    return {Number(1)};
  if (int64_t integer = 0; !text.getAsInteger(10, integer))
    return {Number(integer)};
  if (double real = 0; !text.getAsDouble(real))
    return {Number(real)};
  return {text.trim("\"'").str()};
}

Schema::Parameter parseParameter(StringRef text) {
  auto [declaration, defaultText] = text.split('=');
  auto [type, name] = declaration.rsplit(' ');
  Schema::Parameter parameter{name.str()};
  if (!defaultText.empty())
    parameter.defaultValue = parseDefault(defaultText, type);
  if (type.contains('[') &&
      type.split('[').second.split(']').first.getAsInteger(10, parameter.listSize))
    parameter.listSize = 1;
  parameter.isRequiredTensor = type.starts_with("Tensor") && !type.contains('?');
  return parameter;
}

bool holdsNone(const Argument &argument) {
  const auto *list = argument.getIf<Argument::List>();
  return argument.isNone() || (list && llvm::any_of(*list, holdsNone));
}

} // namespace

Schema Schema::parse(StringRef text) {
  auto [name, rest] = text.split('(');
  size_t end = rest.rfind(") ->");
  if (end == StringRef::npos)
    throw std::logic_error("malformed schema: " + text.str());
  name.consume_back(".default");

  Schema schema{name.str()};
  for (StringRef parameter : splitList(rest.take_front(end))) {
    if (parameter.starts_with("Tensor(a)") || parameter.starts_with("Tensor(a -> *)"))
      schema.viewed = schema.parameters.size();
    if (parameter != "*")
      schema.parameters.push_back(parseParameter(parameter));
  }
  schema.isInPlace = rest.starts_with("Tensor(a!) ");
  return schema;
}

std::optional<size_t> Schema::indexOf(StringRef parameter) const {
  for (auto [index, candidate] : llvm::enumerate(parameters))
    if (candidate.name == parameter)
      return index;
  // An in-place variant calls its first argument `self`, even where the op itself says `input`.
  if (parameter == "self" && !parameters.empty())
    return 0;
  return std::nullopt;
}

std::vector<Argument> Schema::bind(llvm::ArrayRef<StringRef> names,
                                   llvm::ArrayRef<Argument> values) const {
  llvm::SmallVector<const Argument *> given(parameters.size());
  for (auto [position, key, value] : llvm::enumerate(names, values)) {
    std::optional<size_t> index = key.empty() ? position : indexOf(key);
    require(index.has_value(), "tcc knows no argument '", std::string_view(key), "' of this op");
    require(*index < given.size(), "it takes only ", given.size(), " arguments");
    require(!given[*index], "'", parameters[*index].name, "' is given twice");
    given[*index] = &value;
  }

  std::vector<Argument> bound;
  bound.reserve(parameters.size());
  for (auto [parameter, value] : llvm::zip_equal(parameters, given)) {
    require(value || parameter.defaultValue, "'", parameter.name, "' is missing");
    const Argument &argument = value ? *value : *parameter.defaultValue;
    require(!parameter.isRequiredTensor || !holdsNone(argument), "'", parameter.name,
            "' cannot be None");
    if (parameter.listSize && argument.getIf<Number>())
      bound.push_back({Argument::List(parameter.listSize, argument)});
    else
      bound.push_back(argument);
  }
  return bound;
}

} // namespace tcc::ops
