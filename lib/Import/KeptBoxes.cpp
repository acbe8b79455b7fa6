#include "KeptBoxes.h"

#include "SizeParser.h"
#include "aten/Aten.h"

using namespace mlir;

namespace tcc::importer {

static void addCounts(const Json &graph, llvm::StringSet<> &counts) {
  auto addSymbol = [&](StringRef name) {
    counts.insert(name);
    return Expr::symbol(name);
  };
  for (Json node : graph["nodes"].elements()) {
    // The importer reports a malformed node, after it has checked the graph's limits.
    std::optional<Json> named = node.find("target");
    std::string_view target = named ? named->asString() : "";
    if (target.starts_with("torch.ops.higher_order."))
      for (Json input : node["inputs"].elements())
        if (std::optional<Json> inner = input["arg"].find("as_graph"))
          addCounts((*inner)["graph"], counts);
    if (target != "torch.ops.torchvision.nms.default")
      continue;
    for (Json output : node["outputs"].elements())
      for (Json size :
           graph["tensor_values"][output["as_tensor"]["name"].asString()]["sizes"].elements())
        if (std::optional<Json> count = size.find("as_expr"))
          parseSize((*count)["expr_str"].asString(), {.symbol = addSymbol});
  }
}

llvm::StringSet<> countsOfKeptBoxes(const Json &graph) {
  llvm::StringSet<> counts;
  addCounts(graph, counts);
  return counts;
}

void eraseAssertionsOfTwoBoxes(ModuleOp module, const Json &graph) {
  llvm::StringSet<> counts = countsOfKeptBoxes(graph);
  if (counts.empty())
    return;
  module.walk([&](aten::CallOp call) {
    if (call.getTarget() != "aten::_assert_scalar" || call.getValues().empty())
      return;
    auto message = dyn_cast<StringAttr>(call.getValues().getValue().back());
    StringRef rule = message ? message.getValue() : "";
    if (rule.consume_front("Runtime assertion failed for expression ") &&
        counts.contains(rule.split(" >= 2 on node").first) && call->use_empty())
      call.erase();
  });
}

} // namespace tcc::importer
