// The nodes that take graphs as functions: cond and while_loop.
#include "Graph.h"
#include "tcc/Support/Error.h"

using namespace mlir;

namespace tcc::importer {

void GraphImporter::importFunction(const Json &argument, TypeRange given, Region &region) {
  Json subgraph = argument["as_graph"]["graph"];
  GraphImporter inner(builder, subgraph, symbols, origins);
  Location location = builder.getLoc();
  OpBuilder::InsertionGuard guard(builder);
  Block *block = builder.createBlock(&region);
  for (const Defined &input : definedBy(subgraph["inputs"]))
    inner.define(input.name,
                 block->addArgument(input.numberType ? input.numberType : inner.typeOf(input.name),
                                    location));
  require(block->getNumArguments() == given.size(),
          "a function of cond or while_loop is given a Python constant; pass it as a tensor");
  inner.importNodes();
  builder.setLoc(location);
  SmallVector<Value> yielded;
  for (const Defined &output : definedBy(subgraph["outputs"]))
    yielded.push_back(inner.lookUp(output.name));
  require(
      yielded.size() == subgraph["outputs"].elements().size(),
      "a function of cond or while_loop returns a Python constant or None; return only tensors");
  aten::YieldOp::create(builder, yielded);
}

void GraphImporter::importControlFlow(const Json &node, ArrayRef<Json> arguments, bool isLoop) {
  // cond(predicate, graph, graph, operands) or while_loop(graph, graph, carried, extra)
  ArrayRef<Json> graphs = arguments.slice(isLoop ? 0 : 1, 2);
  SmallVector<Value> predicate, inputs;
  if (!isLoop) {
    readArgument(arguments.front(), predicate);
    require(predicate.size() == 1, "the predicate of cond is a constant; use a Python `if`");
  }
  for (const Json &list : arguments.drop_front(isLoop ? 2 : 3))
    readArgument(list, inputs);

  SmallVector<Defined> outputs = definedBy(node["outputs"]);
  SmallVector<Type> types = llvm::map_to_vector(outputs, [&](const Defined &output) -> Type {
    return output.numberType ? output.numberType : typeOf(output.name);
  });
  Operation *op =
      isLoop ? aten::WhileOp::create(builder, types, inputs).getOperation()
             : aten::CondOp::create(builder, types, predicate.front(), inputs).getOperation();
  for (auto [graph, region] : llvm::zip_equal(graphs, op->getRegions()))
    importFunction(graph, ValueRange(inputs).getTypes(), region);
  for (auto [output, result] : llvm::zip_equal(outputs, op->getResults()))
    define(output.name, result);
}

} // namespace tcc::importer
