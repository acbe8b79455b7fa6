#include "Loops.h"

#include "kernel/Kernel.h"
#include "prim/Regions.h"
#include "prim/Rewrite.h"
#include "tcc/Support/Error.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc::fusion {

/// It takes the captured values and then the carried ones, and returns the next condition and
/// those.
static func::FuncOp outlineBody(WhileOp loop, StringRef name) {
  auto b = OpBuilder::atBlockEnd(loop->getParentOfType<ModuleOp>().getBody());
  auto function = func::FuncOp::create(b, loop.getLoc(), name, b.getFunctionType({}, {}));
  function.setPrivate();
  Block *body = function.addEntryBlock();
  Ports ports;
  auto addArgument = [&](Value like) -> Value {
    ports.arguments.push_back(
        {.role = Role::Input, .name = concatenate("input", ports.arguments.size())});
    return body->addArgument(like.getType(), loop.getLoc());
  };
  auto captured = llvm::map_to_vector(loop.getCaptured(), addArgument);
  SmallVector<Value> arguments = {Value()}; // The body does not read the condition.
  for (Value carried : loop.getCarried().drop_front())
    arguments.push_back(addArgument(carried));
  arguments.append(captured);

  b.setInsertionPointToEnd(body);
  func::ReturnOp::create(b, loop.getLoc(), cloneBody(b, loop.getBody(), arguments));
  for (int64_t index : llvm::seq<int64_t>(loop.getNumResults()))
    ports.results.push_back(
        {.role = Role::Output, .name = concatenate("next", index), .position = index});
  setPorts(function, ports.arguments, ports.results);
  return function;
}

func::FuncOp writeLoop(CallBuilder &b, WhileOp loop, StringRef name) {
  func::FuncOp body = outlineBody(loop, name);
  SmallVector<Value> inputs;
  for (Value input : llvm::concat<Value>(loop.getCaptured(), loop.getCarried().drop_front()))
    inputs.push_back(b.lowered(input));
  ValueRange results = loop.getResults().drop_front();
  auto types = llvm::map_to_vector(results, [&](Value result) { return b.bufferType(result); });
  auto step = kernel::LoopOp::create(b, loop.getLoc(), types, FlatSymbolRefAttr::get(body),
                                     b.lowered(loop.getCarried().front()), inputs);
  for (auto [result, written] : llvm::zip_equal(results, step.getResults()))
    b.replace(result, written);
  return body;
}

} // namespace tcc::fusion
