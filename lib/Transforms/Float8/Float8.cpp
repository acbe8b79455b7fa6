
#include "prim/Float8.h"
#include "Float8Layers.h"
#include "prim/Attributes.h"
#include "prim/Rewrite.h"
#include "prim/Target.h"
#include "tcc/Transforms/Passes.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

#define GEN_PASS_DEF_CONVERTTOFLOAT8PASS
#define GEN_PASS_DEF_EMULATEFLOAT8PASS
#include "tcc/Transforms/Passes.h.inc"

namespace {

/// The weight without autocast's rounding, which would only come before a coarser one.
Tensor uncast(Tensor weight) {
  Operation *op = weight.value().getDefiningOp();
  if (!isa_and_nonnull<ConvertOp, TransposeOp>(op))
    return weight;
  Tensor input = weight.builder().use(op->getOperand(0));
  if (isa<TransposeOp>(op))
    return swapAxes(uncast(input), 0, 1);
  return input.dtype() == DType::F32 ? uncast(input) : weight;
}

/// Each layer has a reshape and a cast of its own, even where several read one tensor.
Value sourceOf(Value input) {
  while (isa_and_nonnull<ReshapeOp, ConvertOp>(input.getDefiningOp()))
    input = input.getDefiningOp()->getOperand(0);
  return input;
}

class Converter {
public:
  Converter(func::FuncOp function, const Float8Options &options, bool wantsGradients)
      : function(function), ports(portsOf(function)), recipe(recipeOf(options)),
        coldStart(options.coldStart), wantsGradients(wantsGradients) {}

  void convertLayer(const LinearLayer &layer) {
    MatmulOp op = layer.matmul;
    prim::Builder b(op.getLoc(), op);
    Tensor x = b.use(op.getLhs());
    Tensor weight = uncast(b.use(op.getRhs()));
    SmallVector<Value> histories;
    if (recipe == Float8Recipe::Delayed) {
      std::string name = historyPrefix.str() + layer.decision.layer;
      if (int64_t earlier = uses[name]++)
        name += concatenate("#", earlier);
      // Layers with one input share its history, and so its cast.
      Value &shared = inputHistories[{sourceOf(x.value()), x.type()}];
      shared = shared ? shared : addUpdatedHistory(name + ".input", x);
      histories = {shared, addUpdatedHistory(name + ".weight", weight)};
      if (wantsGradients)
        histories.push_back(addHistory(name + ".gradient"));
    }
    Tensor result = b.make<Float8LinearOp>(op.getType(), recipe, x.value(), weight.value(),
                                           histories, coldStart);
    if (op.getBias())
      result = convert(widen(result) + widen(b.use(op.getBias())), result.dtype());
    op.getResult().replaceAllUsesWith(result.value());
  }

  void finish() {
    setPorts(function, ports.arguments, ports.results);
    eraseDeadOps(function.front());
  }

private:
  static Float8Recipe recipeOf(const Float8Options &options) {
    std::optional<Float8Recipe> recipe = symbolizeFloat8Recipe(options.recipe);
    if (!recipe)
      fail("there is no float8 recipe '", options.recipe, "'");
    return *recipe;
  }

  Value addHistory(const std::string &name) {
    ports.arguments.push_back({.role = Role::Optimizer, .name = name});
    return function.front().addArgument(
        prim::TensorType::get(function.getContext(), Expr(historyLength), DType::F32),
        function.getLoc());
  }

  Value addUpdatedHistory(const std::string &name, Tensor matrix) {
    Value history = addHistory(name);
    Operation *exit = function.front().getTerminator();
    exit->insertOperands(exit->getNumOperands(),
                         recordMagnitude(matrix.builder().use(history), matrix).value());
    ports.results.push_back({.role = Role::Update, .name = name, .of = Role::Optimizer});
    return history;
  }

  func::FuncOp function;
  Ports ports;
  Float8Recipe recipe;
  bool coldStart, wantsGradients;
  llvm::StringMap<int64_t> uses;
  DenseMap<std::pair<Value, Type>, Value> inputHistories;
};

Tensor emulate(prim::Builder &b, ScaledMatmulOp op) {
  Tensor left = convert(b.use(op.getLhs()), DType::BF16);
  Tensor right = swapAxes(convert(b.use(op.getRhs()), DType::BF16), 0, 1);
  Tensor sum = matmul(left, right, {}, DType::F32);
  if (!op.getScales().empty())
    sum = sum * (b.use(op.getScales()[0]) * b.use(op.getScales()[1]));
  return convert(sum, op.getType().getDtype());
}

} // namespace

struct ConvertToFloat8 : impl::ConvertToFloat8PassBase<ConvertToFloat8> {
  using Base::Base;

  void run(ModuleOp program) override {
    Float8Options options{recipe, {layers.begin(), layers.end()}, coldStart};
    Entries entries = entriesOfKind(program, EntryKind::Forward);
    require(!entries.empty() && !hasReached(program, Stage::Decomposed),
            "--fp8 comes too late; give it when the program is first compiled");
    require(entries.size() == 1 || symbolizeFloat8Recipe(options.recipe) != Float8Recipe::Delayed,
            "--fp8=delayed keeps one history of each layer's magnitudes, which several entries "
            "would mix; use tensorwise or rowwise, or compile the entries apart");
    mlir::Builder b(program);
    SmallVector<Float8LayerAttr> decisions;
    bool convertsAny = false;
    forEachEntry(entries, [&](func::FuncOp function) {
      requirePrimitives(function);
      eraseDeadOps(function.front());
      Converter converter(function, options, withGradients);
      std::string prefix = entries.size() == 1 ? "" : function.getName().str() + ".";
      for (const LinearLayer &layer : chooseFloat8Layers(function, options)) {
        const auto &[name, isConverted, reason] = layer.decision;
        decisions.push_back(Float8LayerAttr::get(b.getContext(), b.getStringAttr(prefix + name),
                                                 isConverted, b.getStringAttr(reason)));
        if (isConverted)
          converter.convertLayer(layer);
        // Only the first entry is ever trained, so no other shapes a checkpoint.
        if (isConverted && function == entries.front())
          addSetting(program, "--fp8-layers", name);
        convertsAny |= isConverted;
      }
      converter.finish();
    });
    float8LayersAttribute.set(program, decisions);
    if (convertsAny)
      addSetting(program, "--fp8", options.recipe);
    else
      emitWarning(program.getLoc(), "--fp8 converts no layer; `fp8_layers` in the report says why, "
                                    "and --fp8-layers=GLOB chooses them");
  }
};

struct EmulateFloat8 : impl::EmulateFloat8PassBase<EmulateFloat8> {
  using Base::Base;

  void run(ModuleOp program) override {
    TargetAttr target = targetOf(program);
    bool emulatesAll = always || !target.getFloat8Matmul(), emulatesAny = false;
    rewriteEachOp(program, [&](prim::Builder &b, Operation *op) {
      auto scaled = dyn_cast<ScaledMatmulOp>(op);
      auto isE5M2 = [](Value factor) { return typeOf(factor).getDtype() == DType::F8E5M2; };
      if (!scaled || (!emulatesAll && !(isE5M2(scaled.getLhs()) && isE5M2(scaled.getRhs()))))
        return Tensor();
      emulatesAny = true;
      return emulate(b, scaled);
    });
    if (!emulatesAny || target.getFloat8Matmul())
      return;
    ArrayAttr archs = target.getArchs();
    std::string text = (archs.empty() ? "the target" : cast<StringAttr>(archs[0]).str()) +
                       " has no float8 matmuls, so they are emulated in bf16: the "
                       "numbers are those of float8, but it is slower than without it";
    emitWarning(program.getLoc(), text);
    addNote(program, text);
  }
};

} // namespace tcc
