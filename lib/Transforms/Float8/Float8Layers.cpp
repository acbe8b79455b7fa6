#include "Float8Layers.h"

#include "prim/Locations.h"
#include "prim/Rewrite.h"
#include "prim/Target.h"

#include "tcc/Transforms/Glob.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {
namespace {

/// float8 shortens 6 M N K operations, and moves about 6 more bytes for each of the M K + M N + N K
/// elements. That pays once 1/M + 1/N + 1/K is under one over this. It has not been timed on a GPU,
/// so it is rounded up. Rowwise scales take another pass for the columns.
double breakEvenOn(TargetAttr target, bool isRowwise) {
  constexpr double margin = 256;
  double saved =
      1 / target.getFlopsPerByte(DType::BF16) - 1 / target.getFlopsPerByte(DType::F8E4M3);
  return (std::ceil(1 / std::max(saved, 1e-9) / margin) + (isRowwise ? 1 : 0)) * margin;
}

std::optional<Port> parameterBehind(Value value) {
  while (isa_and_nonnull<View, ConvertOp, DetachOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  auto argument = dyn_cast<BlockArgument>(value);
  if (!argument || isFloat8(typeOf(argument).getDtype()) || !isFloat(typeOf(argument).getDtype()))
    return std::nullopt;
  Port port =
      argumentPort(cast<func::FuncOp>(argument.getOwner()->getParentOp()), argument.getArgNumber());
  return port.role == Role::Parameter ? std::optional(port) : std::nullopt;
}

/// What a glob may call the layer: its module first, if the file records that.
SmallVector<std::string> namesOf(MatmulOp matmul, const Port &weight) {
  SmallVector<std::string> names, parameters = {weight.name};
  llvm::append_range(parameters, weight.aliases);
  for (StringRef parameter : parameters) {
    StringRef module = parameter;
    module.consume_back(".weight");
    // A tied weight has the names of several modules, and only one of them runs this matmul.
    bool runsIt = llvm::is_contained(modulePaths(matmul.getLoc()), module);
    names.insert(runsIt ? names.begin() : names.end(), {module.str(), parameter.str()});
  }
  return names;
}

class Chooser {
public:
  Chooser(func::FuncOp function, const Float8Options &options) : options(options) {
    for (Value argument : function.getArguments())
      for (const Expr &size : typeOf(argument).getSizes())
        size.forEachSymbol([&](const AtomRef &symbol) { knownSizes.insert(symbol->name); });
    for (const std::string &glob : options.layers)
      globs.push_back({compileGlob("--fp8-layers", glob), false});
    for (Operation &op : llvm::reverse(function.front()))
      if (weightOf(&op) || anyResultIn(&op, beforeLayers))
        beforeLayers.insert_range(op.getOperands());
  }

  static std::optional<Port> weightOf(Operation *op) {
    auto matmul = dyn_cast<MatmulOp>(op);
    return matmul && matmul.isLinear() && matmul.getType().getRank() == 2
               ? parameterBehind(matmul.getRhs())
               : std::nullopt;
  }

  Float8Decision decide(MatmulOp matmul, const Port &weight) {
    SmallVector<std::string> names = namesOf(matmul, weight);
    auto because = [&](bool converts, std::string reason) {
      return Float8Decision{names.front(), converts, std::move(reason)};
    };
    bool isNamed = false;
    for (auto &[pattern, isUsed] : globs)
      if (llvm::any_of(names, [&](StringRef name) { return pattern.match(name); }))
        isUsed = isNamed = true;
    if (!globs.empty() && !isNamed)
      return because(false, "--fp8-layers does not name it");
    if (matmul.getType().getDtype() == DType::F64)
      return because(false, "it computes in f64");
    if (dependsOnData(matmul.getLhs().getType().getNumElements()))
      return because(false, "its size depends on data");
    if (isNamed)
      return because(true, "--fp8-layers names it");
    if (isHead(matmul))
      return because(false, "it is the output head");
    bool gains = isLarge(matmul);
    return because(gains,
                   concatenate(describeSizes(matmul), gains ? " is large enough" : " is too small",
                               " to pay for the casts"));
  }

  void requireEachGlobUsed(ArrayRef<LinearLayer> layers) const {
    for (auto [glob, state] : llvm::zip_equal(options.layers, globs))
      require(state.second, "--fp8-layers=", glob, " matches no linear layer",
              layers.empty() ? ""
                             : "; a glob covers a whole name, such as " + layers[0].decision.layer);
  }

private:
  bool dependsOnData(const Expr &size) const {
    bool depends = false;
    size.forEachSymbol(
        [&](const AtomRef &symbol) { depends |= !knownSizes.contains(symbol->name); });
    return depends;
  }

  static std::array<int64_t, 3> sizesOf(MatmulOp matmul) {
    ShapeRef left = matmul.getLhs().getType().getSizes();
    return {left[0].hint(), left[1].hint(), matmul.getType().getSizes()[1].hint()};
  }

  static std::string describeSizes(MatmulOp matmul) {
    auto [m, k, n] = sizesOf(matmul);
    return concatenate(m, " rows of ", k, " to ", n);
  }

  bool isLarge(MatmulOp matmul) const {
    double overhead = 0;
    for (int64_t size : sizesOf(matmul))
      overhead += 1.0 / static_cast<double>(std::max<int64_t>(size, 1));
    return overhead * breakEvenOn(targetOf(matmul), options.recipe == "rowwise") <= 1;
  }

  /// A last layer, unless it adds to a residual stream, as that of a model without a head does.
  bool isHead(MatmulOp matmul) const {
    if (beforeLayers.contains(matmul))
      return false;
    llvm::SetVector<Value> reached;
    reached.insert(matmul);
    for (size_t next = 0; next < reached.size(); ++next) {
      for (Operation *user : reached[next].getUsers()) {
        if (isa<AddOp>(user) && llvm::any_of(user->getOperands(), [&](Value term) {
              Value stream = baseOfFreeOps(term);
              return beforeLayers.contains(stream) && !parameterBehind(stream) &&
                     typeOf(stream).getNumElements() == matmul.getType().getNumElements();
            }))
          return false;
        if (isa<View, Elementwise>(user))
          reached.insert(user->getResult(0));
      }
    }
    return true;
  }

  const Float8Options &options;
  llvm::StringSet<> knownSizes;
  /// Each with whether it has matched a layer.
  SmallVector<std::pair<llvm::GlobPattern, bool>, 0> globs;
  /// The values that some linear layer depends on.
  DenseSet<Value> beforeLayers;
};

} // namespace

SmallVector<LinearLayer, 0> chooseFloat8Layers(func::FuncOp function,
                                               const Float8Options &options) {
  Chooser chooser(function, options);
  SmallVector<LinearLayer, 0> layers;
  for (MatmulOp matmul : function.getOps<MatmulOp>())
    if (std::optional<Port> weight = Chooser::weightOf(matmul))
      layers.push_back({matmul, chooser.decide(matmul, *weight)});
  chooser.requireEachGlobUsed(layers);
  return layers;
}

} // namespace tcc
