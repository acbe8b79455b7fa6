#include "OutputNames.h"

namespace tcc::importer {
namespace {

/// The names of a container's children, or fewer if it does not name them all.
std::vector<std::string> keysOf(const Json &container, const Json &graphModule,
                                bool takesIntegers) {
  std::vector<std::string> keys;
  auto collect = [&](const Json &list) {
    for (Json key : list.elements())
      if (key.isString())
        keys.emplace_back(key.asString());
      else if (takesIntegers && key.isInt())
        keys.push_back(std::to_string(key.asInt()));
  };
  Json context = container["context"];
  if (std::optional<Json> ofDefaultDict =
          context.isObject() ? context.find("dict_context") : std::nullopt)
    collect(*ofDefaultDict);
  if (!context.isString())
    return keys;
  if (std::optional<Json> tuples = graphModule.find("treespec_namedtuple_fields"))
    if (std::optional<Json> tuple = tuples->find(context.asString()))
      collect((*tuple)["field_names"]);
  if (context.asString().starts_with('[')) {
    JsonDocument document(context.asString(), "the keys in out_spec");
    std::vector<Json> parts = document.root().elements();
    // A dataclass lists the fields that it holds, and then those that are None.
    collect(!parts.empty() && parts[0].isArray() ? parts[0] : document.root());
  }
  return keys;
}

void flatten(const Json &tree, const Json &graphModule, const std::string &path,
             std::vector<std::string> &names, bool isInput = false) {
  if (tree["type"].isNull()) {
    names.push_back(path);
    return;
  }
  std::vector<Json> children = tree["children_spec"].elements();
  std::vector<std::string> keys = keysOf(tree, graphModule, isInput);
  for (size_t i = 0; i < children.size(); ++i) {
    std::string step = path.empty() ? "" : path + "_";
    if (keys.size() == children.size())
      step += keys[i];
    else if (!path.empty())
      step += std::to_string(i);
    flatten(children[i], graphModule, step, names, isInput);
  }
}

std::optional<Json> signatureOf(const Json &graphModule) {
  std::vector<Json> calls = graphModule["module_call_graph"].elements();
  return calls.empty() ? std::nullopt : calls[0].find("signature");
}

} // namespace

std::vector<std::string> inputPaths(const Json &graphModule) {
  std::vector<std::string> paths;
  std::optional<Json> signature = signatureOf(graphModule);
  std::optional<Json> list = signature ? signature->find("forward_arg_names") : std::nullopt;
  if (!signature || !list)
    return paths;
  JsonDocument spec((*signature)["in_spec"].asString(), "in_spec");
  std::vector<Json> versionAndTree = spec.root().elements(), names = list->elements();
  if (versionAndTree.size() != 2)
    return paths;
  std::vector<Json> argsAndKwargs = versionAndTree[1]["children_spec"].elements();
  if (argsAndKwargs.size() != 2)
    return paths;
  std::vector<Json> positional = argsAndKwargs[0]["children_spec"].elements();
  for (size_t i = 0; i < std::min(positional.size(), names.size()); ++i)
    flatten(positional[i], graphModule, std::string(names[i].asString()), paths, true);
  flatten(argsAndKwargs[1], graphModule, "", paths, true);
  return paths;
}

std::vector<std::string> outputNames(const Json &graphModule) {
  std::vector<std::string> names;
  std::optional<Json> signature = signatureOf(graphModule);
  if (!signature)
    return names;
  JsonDocument spec((*signature)["out_spec"].asString(), "out_spec");
  if (std::vector<Json> versionAndTree = spec.root().elements(); versionAndTree.size() == 2)
    flatten(versionAndTree[1], graphModule, "", names);
  return names;
}

} // namespace tcc::importer
