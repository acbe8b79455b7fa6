// Strict export names an autograd.Function in a node's metadata. Default export does not, but it
// keeps each frame called `forward` with its line of source, and a Function's `forward` differs
// from a module's: it is reached through `apply`, has no `self`, and is in no module stack.
#include "GradientClues.h"
#include "SourceLocation.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace tcc::importer {
namespace {

/// Whether `source` has `word`, other than as the end of a longer name.
bool mentions(StringRef source, StringRef word) {
  for (size_t at = source.find(word); at != StringRef::npos; at = source.find(word, at + 1))
    if (at == 0 || !(llvm::isAlnum(source[at - 1]) || source[at - 1] == '_'))
      return true;
  return false;
}

/// The rest of PyTorch's are modules, and Functions whose backward export does not need.
bool mayBeFunction(const Frame &frame) {
  constexpr StringLiteral withFunctions[] = {"/torch/ao/", "/torch/distributed/nn/",
                                             "/torch/distributions/", "/modules/_functions.py"};
  return frame.function == "forward" &&
         (!isInsideTorch(frame.file) ||
          llvm::any_of(withFunctions, [&](StringRef part) { return frame.file.contains(part); }));
}

/// Published Functions that only save memory: their backward is the derivative of their forward.
bool isKnownToBeHarmless(const Frame &frame) {
  return frame.file.ends_with("timm/layers/activations_me.py") ||
         (frame.file.ends_with("modeling_bloom.py") &&
          frame.source.contains("bloom_gelu_forward("));
}

/// The frames called `forward`, other than those of calls by that name.
size_t countForwards(ArrayRef<Frame> frames) {
  size_t count = 0;
  for (auto [depth, frame] : llvm::enumerate(frames))
    count += frame.function == "forward" && !frame.file.contains("_dynamo") &&
             (depth == 0 || !mentions(frames[depth - 1].source, "forward("));
  return count;
}

size_t countModules(const Json &node) {
  StringRef modules = metadataOfNode(node, "nn_module_stack");
  return modules.empty() ? 0 : modules.count(';') + 1;
}

/// `apply` returns `x.view_as(x)` in place of an input x. Decomposition drops the second operand.
bool isReturnedInput(aten::CallOp call, const Json &node, ArrayRef<Frame> frames) {
  if (pythonFunctionOf(node) != "view_as" || call->getNumResults() != 1 ||
      call->getNumOperands() == 0 || (!frames.empty() && frames.back().source.contains("view_as")))
    return false;
  if (call.getTarget() == "aten::view_as")
    return llvm::all_equal(call.getInputs());
  return call->getOperand(0).getType() == call->getResult(0).getType();
}

aten::GradModeOp nextRegionWithoutGradients(Operation *op) {
  auto region = op->getParentOfType<aten::GradModeOp>();
  auto next = dyn_cast_or_null<aten::GradModeOp>(region ? region->getNextNode() : nullptr);
  return next && !next.getEnabled() ? next : nullptr;
}

class Search {
public:
  Search(Block &body, const Origins &origins) : origins(origins) {
    bool lacksFrame = false, showsSelf = false;
    body.walk([&](aten::CallOp call) {
      auto origin = origins.find(call);
      if (origin == origins.end())
        return;
      calls.push_back(call);
      SmallVector<Frame> frames = framesOfNode(origin->second);
      size_t modules = countModules(origin->second);
      for (const Frame &frame : frames)
        if (frame.source.contains("(self,"))
          callsHelper.try_emplace({frame.file, frame.line}, true).first->second &=
              countForwards(frames) > modules;
      lacksFrame |= frames.empty() && modules == 1 &&
                    llvm::any_of(call->getResultTypes(), llvm::IsaPred<aten::TensorType>);
      showsSelf |= modules > 0 && countForwards(frames) >= modules &&
                   mentions(frames.front().source, "self.");
    });
    rootHasFrame = !lacksFrame || showsSelf; // A hook on the model runs outside its forward too.
  }

  std::vector<Doubt> run() {
    for (aten::CallOp call : calls)
      visit(call, origins.at(call));
    std::vector<Doubt> doubts;
    for (auto &[key, site] : sites)
      if (!site.usesSelf)
        doubts.push_back({Kind(key.second), key.first, std::move(site.calls)});
    return doubts;
  }

private:
  using Kind = Doubt::Kind;

  /// The calls under one line.
  struct Site {
    SmallVector<aten::CallOp> calls;
    /// A module that is no part of the model has a spare frame too, but most such use `self`.
    bool usesSelf = false;
  };

  /// Where a Function leaves a region of its own, it restores the mode that `apply` has set. So
  /// export takes the code after it for a region without gradients too.
  Site &add(Kind kind, aten::CallOp call, ArrayRef<Frame> callers) {
    Site &site = sites[{usersLine(*call.getContext(), callers), llvm::to_underlying(kind)}];
    site.calls.push_back(call);
    if (aten::GradModeOp next = nextRegionWithoutGradients(call);
        next && joined.insert(next).second)
      next.walk([&](aten::CallOp later) { site.calls.push_back(later); });
    return site;
  }

  bool hasSpareForward(ArrayRef<Frame> frames, const Json &node) const {
    size_t modules = countModules(node);
    size_t helpers = llvm::count_if(
        frames, [&](const Frame &frame) { return callsHelper.lookup({frame.file, frame.line}); });
    return modules > 0 && countForwards(frames) > modules + helpers - !rootHasFrame &&
           mayBeFunction(frames.back());
  }

  void visit(aten::CallOp call, const Json &node) {
    SmallVector<Frame> trace = framesOfNode(node);
    ArrayRef<Frame> frames = trace;
    bool isOff = hasGradientsOff(call);
    Kind ofFunction = isOff ? Kind::FunctionWithoutGradients : Kind::Function;
    for (auto [depth, frame] : llvm::enumerate(frames)) {
      if (!isInsideTorch(frame.file))
        continue;
      // Up to PyTorch 2.7 the block keeps its gradients.
      if (isOff && frame.file.ends_with("checkpoint.py") && frame.function == "forward") {
        add(Kind::ReentrantCheckpoint, call, frames.take_front(depth));
        return;
      }
      if (frame.file.ends_with("autograd_function.py")) {
        add(ofFunction, call, frames.take_front(depth));
        return;
      }
    }
    StringRef functions = metadataOfNode(node, "source_fn_stack");
    bool isNamed =
        functions.contains("autograd.Function") || functions.contains("autograd_function_apply");
    // Unless it is the Function's own region, the model has turned gradients off around the call.
    if (isOff ? !isNamed && !nextRegionWithoutGradients(call)
              : !frames.empty() && isKnownToBeHarmless(frames.back()))
      return;

    for (size_t depth = 1; depth < frames.size(); ++depth) {
      if (mayBeFunction(frames[depth]) && frames[depth - 1].source.contains(".apply(") &&
          !mentions(frames[depth].source, "self.")) {
        add(ofFunction, call, frames.take_front(depth));
        return;
      }
    }
    bool isSpare = hasSpareForward(frames, node);
    ArrayRef<Frame> callers = isSpare && frames.size() > 1 ? frames.drop_back() : frames;
    if (isNamed)
      add(ofFunction, call, callers);
    else if (isSpare)
      add(isOff ? ofFunction : Kind::ProbableFunction, call, callers).usesSelf |=
          mentions(frames.back().source, "self.");
    else if (!isOff && isReturnedInput(call, node, frames))
      add(Kind::IdentityFunction, call, frames);
  }

  const Origins &origins;
  std::vector<aten::CallOp> calls;
  /// False if the model's forward is a function of another name.
  bool rootHasFrame = true;
  /// For a line that passes the module on, whether all of its work is in one more `forward`.
  DenseMap<std::pair<StringRef, unsigned>, bool> callsHelper;
  llvm::MapVector<std::pair<Location, unsigned>, Site> sites;
  DenseSet<Operation *> joined;
};

} // namespace

std::vector<Doubt> doubtsOfFunctions(Block &body, const Origins &origins) {
  return Search(body, origins).run();
}

} // namespace tcc::importer
