#include "GradientClues.h"

#include "SourceLocation.h"
#include "prim/Locations.h"

using namespace mlir;
using tcc::prim::Role;

namespace tcc::importer {
namespace {

using Kind = Doubt::Kind;

StringRef pythonFunctionBehind(Operation *op, const Origins &origins) {
  auto origin = origins.find(op);
  return origin == origins.end() ? "" : pythonFunctionOf(origin->second);
}

/// The first line of a call in `op`.
std::optional<Location> lineWithin(Operation *op) {
  std::optional<Location> found;
  op->walk([&](aten::CallOp call) {
    if (SmallVector<FileLineColLoc> lines = sourceLines(call.getLoc()); !lines.empty() && !found)
      found = lines.front();
  });
  return found;
}

bool writesInPlace(StringRef function) {
  constexpr StringLiteral operators[] = {"__setitem__", "__iadd__",     "__isub__",
                                         "__imul__",    "__itruediv__", "__idiv__",
                                         "__ipow__",    "__imod__",     "__ifloordiv__"};
  return function.ends_with("__") ? llvm::is_contained(operators, function)
                                  : function.ends_with("_") && function != "detach_";
}

/// The autocast region that starts or ends `op`, through a grad mode.
aten::AutocastOp autocastAt(Operation *op, bool atStart) {
  if (auto mode = dyn_cast_or_null<aten::GradModeOp>(op)) {
    Block &body = mode.getBodyRegion().front();
    op = atStart ? &body.front() : body.back().getPrevNode();
  }
  return dyn_cast_or_null<aten::AutocastOp>(op);
}

/// Export cuts an autocast region wherever the grad mode changes within it, and drops the change.
bool isMiddleOfCutRegion(aten::AutocastOp region) {
  auto isAlike = [&](aten::AutocastOp other) {
    return other && other->getAttrDictionary() == region->getAttrDictionary();
  };
  return isAlike(autocastAt(region->getPrevNode(), false)) &&
         isAlike(autocastAt(region->getNextNode(), true));
}

} // namespace

Location nearestLine(Operation *op) {
  for (bool goesOn : {true, false})
    for (Operation *near = op; near; near = goesOn ? near->getNextNode() : near->getPrevNode())
      if (std::optional<Location> line = lineWithin(near))
        return *line;
  return UnknownLoc::get(op->getContext());
}

bool hasGradientsOff(Operation *op) {
  auto region = op->getParentOfType<aten::GradModeOp>();
  return region && !region.getEnabled();
}

void restoreDetaches(Block &body, const Origins &origins) {
  body.walk([&](aten::CallOp call) {
    auto origin = origins.find(call);
    if (call.getTarget() != "aten::alias" || origin == origins.end())
      return;
    // A file without `from_node` names only the Python function.
    constexpr StringLiteral thatDetach[] = {"detach", "tensor", "new_tensor", "gumbel_softmax"};
    StringRef sources = metadataOfNode(origin->second, "from_node");
    if (sources.contains("aten.detach.default") ||
        llvm::is_contained(thatDetach, pythonFunctionOf(origin->second)))
      call.setTarget("aten::detach");
  });
}

void restoreRenormalizing(Block &body) {
  body.walk([&](aten::CallOp call) {
    auto detach = call.getTarget() == "aten::embedding_renorm"
                      ? call->getOperand(0).getDefiningOp<aten::CallOp>()
                      : nullptr;
    if (!detach || detach.getTarget() != "aten::detach" || !detach->hasOneUse())
      return;
    auto table = cast<aten::CallOp>(OpBuilder(detach).clone(*detach));
    table.setTarget("aten::clone");
    detach->setOperands(table->getResults());
    call.setTarget("aten::embedding_renorm_");
    call->replaceAllUsesWith(table);
  });
}

std::vector<Doubt> doubtsOfGradModes(Block &body, const Origins &origins, IsView isView) {
  std::vector<Doubt> doubts;
  DenseMap<Value, aten::CallOp> detachUnder;
  Operation *lastOfRegion = nullptr;
  body.walk([&](aten::CallOp call) {
    StringRef function = pythonFunctionBehind(call, origins), target = call.getTarget();
    if (function == "wrap_with_set_grad_enabled" && !hasGradientsOff(call)) {
      if (!lastOfRegion || lastOfRegion != call->getPrevNode())
        doubts.push_back({Kind::DecomposedRegion, nearestLine(call), {}});
      doubts.back().calls.push_back(call);
      lastOfRegion = call;
      return;
    }
    aten::CallOp detach =
        call->getNumOperands() ? detachUnder.lookup(call->getOperand(0)) : nullptr;
    if (target == "aten::detach" || (detach && isView(call))) {
      for (Value result : call->getResults())
        detachUnder[result] = detach ? detach : call;
    } else if (detach && writesInPlace(function) && !target.split('.').first.ends_with("_")) {
      // The result now stands for the tensor that was detached too, which had a gradient.
      doubts.push_back({Kind::WriteThroughDetached, nearestLine(call), {call}});
      for (auto &calls = doubts.back().calls; calls.back() != detach;)
        calls.push_back(calls.back()->getOperand(0).getDefiningOp<aten::CallOp>());
    }
  });
  body.walk([&](aten::AutocastOp region) {
    if (!isMiddleOfCutRegion(region))
      return;
    doubts.push_back({Kind::RegionInAutocast, nearestLine(region), {}});
    region.walk([&](aten::CallOp call) {
      if (call.getTarget() != "aten::detach")
        doubts.back().calls.push_back(call);
    });
  });
  return doubts;
}

std::vector<Doubt> doubtsOfDerivatives(Block &body, const Origins &origins) {
  std::vector<Doubt> doubts;
  body.walk([&](aten::CallOp call) {
    if (pythonFunctionBehind(call, origins) == "grad")
      doubts.push_back({Kind::Derivative, nearestLine(call), {call}});
  });
  return doubts;
}

SmallVector<Value> copiesOfParameters(Block &body, ArrayRef<prim::Port> ports,
                                      Pt2Archive &archive) {
  auto stored = [&](const prim::Port &port) {
    const Pt2Tensor *tensor = archive.find(port.name);
    return tensor && tensor->hasData && tensor->problem.empty() ? tensor : nullptr;
  };
  SmallVector<Value> copies;
  for (auto [argument, port] : llvm::zip_equal(body.getArguments(), ports)) {
    if (port.role != Role::Constant || !StringRef(port.name).contains("lifted_tensor_") ||
        !stored(port))
      continue;
    // The model's own torch.tensor(...) is copied before it is used.
    auto isFreshCopy = [](Operation *user) {
      auto call = dyn_cast<aten::CallOp>(user);
      return call &&
             (call.getTarget() == "aten::lift_fresh_copy" || call.getTarget() == "aten::clone");
    };
    const Pt2Tensor &constant = *stored(port);
    auto isOriginal = [&](const prim::Port &other) {
      const Pt2Tensor *original =
          other.role == Role::Parameter && other.requiresGrad ? stored(other) : nullptr;
      return original && original->layout == constant.layout &&
             archive.read(*original).storage == archive.read(constant).storage;
    };
    if (!llvm::all_of(argument.getUsers(), isFreshCopy) && llvm::any_of(ports, isOriginal))
      copies.push_back(argument);
  }
  return copies;
}

} // namespace tcc::importer
