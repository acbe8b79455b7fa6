#include "TracedOptimizer.h"

#include "Graph.h"
#include "tcc/Train/TracedUpdate.h"

#include "llvm/ADT/StringSet.h"

using namespace mlir;
using tcc::prim::Port;
using tcc::prim::Role;

namespace tcc::importer {
namespace {

constexpr const char *entryName = "tcc_optimizer.json";

Port portOfInput(const Json &input, const Json &update) {
  std::string_view role = input["role"].asString();
  if (role == "parameter") {
    Port port{.role = Role::Parameter};
    for (Json name : update["parameters"].elements())
      port.aliases.emplace_back(name.asString());
    if (port.aliases.empty())
      update.reject("has no parameters");
    port.name = port.aliases.pop_back_val();
    return port;
  }
  std::string name(input["name"].asString());
  if (role == "gradient")
    return {.role = Role::Gradient, .name = name, .of = Role::Parameter};
  if (role == "hyperparameter")
    return {.role = Role::Hyperparameter, .name = name, .initial = input["initial"].asDouble()};
  if (role == "gathered")
    return {.role = Role::Hidden, .name = name};
  if (role != "state")
    input["role"].reject("is not a role that this version of tcc knows");
  return {.role = Role::Optimizer, .name = name};
}

func::FuncOp importFunction(ImplicitLocOpBuilder builder, StringRef name, const Json &update,
                            const Sizes &sizes) {
  auto function = func::FuncOp::create(builder, name, builder.getFunctionType({}, {}));
  function.setPrivate();
  train::tracedAttribute.set(function);
  Block &body = *function.addEntryBlock();
  builder.setInsertionPointToStart(&body);
  Origins origins;
  GraphImporter graph(builder, update["graph"], sizes, origins);
  SmallVector<Port> arguments, results;
  for (Json input : update["inputs"].elements()) {
    std::string_view value = input["value"].asString();
    graph.define(value, body.addArgument(graph.typeOf(value), builder.getLoc()));
    arguments.push_back(portOfInput(input, update));
  }
  graph.importNodes();
  reportRefusals(function);
  SmallVector<Value> returned;
  for (Json output : update["outputs"].elements()) {
    auto position = std::ssize(results);
    returned.push_back(graph.lookUp(output.asString()));
    results.push_back(
        {.role = Role::Output, .name = concatenate("output", position), .position = position});
  }
  func::ReturnOp::create(builder, function.getLoc(), returned);
  prim::setPorts(function, arguments, results);
  return function;
}

void describeState(func::FuncOp function, const Json &update) {
  for (auto [key, attribute] : {std::pair("shared", train::sharedAttribute),
                                {"moments", train::momentsAttribute},
                                {"like_parameter", train::likeParameterAttribute}})
    for (Json state : update[key].elements())
      attribute.append(function, StringAttr::get(function.getContext(), state.asString()));
}

} // namespace

TracedOptimizer::TracedOptimizer(Pt2Archive &archive, const ImportOptions &options, Location file) {
  std::optional<std::string_view> text = archive.extraFile(entryName);
  if (!text || options.replacesOptimizer)
    return;
  if (!options.trains) {
    if (options.becomesText)
      emitWarning(file, "without --mode=train, the text will not have the file's optimizer");
    return;
  }
  Json root = document.emplace(*text, entryName).root();
  std::optional<Json> wide = options.updatesInF32 ? root.find("in_f32") : std::nullopt;
  trace = wide.value_or(root["as_it_is"]);
  if (std::optional<Json> refusal = trace->find("refusal"))
    fail("these flags update 16-bit parameters in f32, and then ", refusal->asString());
}

void TracedOptimizer::freezeOthers(MutableArrayRef<Port> arguments) const {
  if (!trace)
    return;
  llvm::StringSet<> served;
  for (Json update : (*trace)["updates"].elements())
    for (Json name : update["parameters"].elements())
      served.insert(name.asString());
  auto isServed = [&](StringRef name) { return served.contains(name); };
  for (Port &port : arguments)
    if (port.role == Role::Parameter)
      port.requiresGrad &= isServed(port.name) || llvm::any_of(port.aliases, isServed);
}

void TracedOptimizer::addTo(ModuleOp program, const Sizes &sizes) const {
  if (!trace)
    return;
  auto builder = ImplicitLocOpBuilder::atBlockEnd(program.getLoc(), program.getBody());
  for (auto [number, update] : llvm::enumerate((*trace)["updates"].elements()))
    describeState(importFunction(builder, concatenate("traced.", number), update, sizes), update);
  if (std::optional<Json> gathering = trace->find("gathering"))
    train::gathersAttribute.set(importFunction(builder, "traced.gathering", *gathering, sizes));
  prim::addSetting(program, "--optimizer", document->root()["description"].asString());
  prim::addSetting(program, "state_dict", (*trace)["layout"].asString());
}

} // namespace tcc::importer
