// All of an optimizer but its pass over the parameters. As in torch.optim, the scalars are worked
// out in f64; here that happens on the device, so a call never waits for the host.
#include "Optimizer.h"

#include "Names.h"
#include "prim/Collective.h"
#include "tcc/Runtime/Abi.h"
#include "tcc/Support/Error.h"
#include "tcc/Transforms/Rewrite.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc::train {
namespace {

/// A smaller parameter is updated by every rank: its share would not be worth two collectives.
constexpr int64_t mostToLeaveUnsharded = 4096;

Tensor isFinite(Tensor x) { return abs(widen(x)) < std::numeric_limits<double>::infinity(); }

Tensor reduceAll(Reduction kind, Tensor x) {
  return reshape(reduce(kind, reshape(x, x.numElements()), {0}), {});
}

class OptimizerWriter {
public:
  OptimizerWriter(func::FuncOp entry, Operation *firstBackwardOp, const TrainOptions &options)
      : entry(entry), exit(entry.front().getTerminator()), options(options), ports(portsOf(entry)),
        b(entry.getLoc(), firstBackwardOp), arguments(argumentsByPort(entry)) {}

  void write() {
    Tensor usable = isBatchUsable();
    addParameterState();
    Tensor earlier = options.accumulate ? state(abi::accumulatedName, DType::I64) : Tensor();
    Tensor batches = earlier ? convert(earlier + 1, DType::F64) : b.constant(1, DType::F64);
    if (spansRanks())
      agreeOnBatch(usable, batches);
    coefficients[Applies] = coefficients[Clears] = usable;
    if (earlier)
      update(abi::accumulatedName,
             isStep() ? select(usable, 0, earlier) : earlier + convert(usable, DType::I64));
    if (isStep())
      addStep(usable, batches);
    returnCoefficients();
    setPorts(entry, ports.arguments, ports.results);
  }

private:
  struct Trained {
    std::string name;
    Tensor gradient;
    bool isShare;
  };

  bool isStep() { return entry.getName() == stepName; }
  bool spansRanks() { return options.parallel.isOn && isStep(); }

  /// No rank updates unless all can. The gradients are means over the ranks, and so is the count.
  void agreeOnBatch(Tensor &usable, Tensor &batches) {
    Tensor faults = reshape(convert(~usable, DType::F64), Expr(1));
    Tensor means = allReduce(concat({faults, reshape(batches, Expr(1))}, 0), RankReduction::Mean);
    usable = equal(reshape(slice(means, 0, 0, 1), {}), 0);
    batches = reshape(slice(means, 0, 1, 1), {});
  }

  Tensor argument(Role role, const std::string &name, prim::TensorType type, double initial) {
    Value &value = arguments[{role, name}];
    if (!value) {
      value = entry.front().addArgument(type, entry.getLoc());
      ports.arguments.push_back({.role = role, .name = name, .initial = initial});
    }
    return b.use(value);
  }
  Tensor state(const std::string &name, DType dtype, ShapeRef sizes = {}) {
    return argument(Role::Optimizer, name, b.tensorType(sizes, dtype), 0);
  }
  Tensor hyperparameter(const std::string &name, double usual) {
    auto given = options.hyperparameters.find(name);
    return argument(Role::Hyperparameter, name, b.tensorType({}, DType::F64),
                    given == options.hyperparameters.end() ? usual : given->second);
  }
  bool has(const char *hyperparameter) const {
    return options.hyperparameters.contains(hyperparameter);
  }

  void addResult(Port port, Tensor value) {
    exit->insertOperands(exit->getNumOperands(), value.value());
    ports.results.push_back(std::move(port));
  }
  void update(const std::string &name, Tensor value) {
    addResult({.role = Role::Update, .name = name, .of = Role::Optimizer}, value);
  }

  /// Whether the loss is finite and every index in range. Backward checks no others.
  Tensor isBatchUsable() {
    auto checks = llvm::to_vector(llvm::make_filter_range(
        llvm::make_pointer_range(llvm::make_range(entry.front().begin(), b.getInsertionPoint())),
        llvm::IsaPred<CheckIndexOp>));
    auto *loss = llvm::find_if(ports.results,
                               [](Port &p) { return p.role == Role::Output && p.position == 0; });
    Tensor usable = reshape(isFinite(b.use(exit->getOperand(loss - ports.results.begin()))), {});
    for (Operation *check : checks) {
      b.setLoc(check->getLoc());
      usable = usable & reduceAll(Reduction::Min,
                                  equal(b.use(check->getOperand(0)), b.use(check->getResult(0))));
    }
    b.setLoc(entry.getLoc());
    return usable;
  }

  void addParameterState() {
    std::set<std::string> undecayed =
        matchParameters(ports.arguments, options.noDecay, "--no-decay");
    for (auto [result, port] : llvm::zip_equal(exit->getOpOperands(), ports.results)) {
      if (port.role == Role::Update && port.of == Role::Parameter)
        updatedByForward.insert(port.name);
      if (port.role != Role::Gradient)
        continue;
      require(!updatedByForward.contains(port.name), "the model changes its parameter ", port.name,
              " in place, so the optimizer cannot also update it; freeze it with --freeze");
      port.decays = !undecayed.contains(port.name);
      prim::TensorType type = typeOf(arguments.at({Role::Parameter, port.name}));
      require(!isFloat8(type.getDtype()), "the parameter ", port.name, " is ",
              nameOf(type.getDtype()), ", which is too coarse to update; freeze it with --freeze");
      bool isShare = options.parallel.shardsOptimizer &&
                     type.getNumElements().constantTerm() > mostToLeaveUnsharded;
      addStateOf(port.name, type, isShare);
      if (spansRanks())
        result.set(meanOverRanks(port.name, b.use(result.get()), isShare).value());
      trained.push_back({port.name, b.use(result.get()), isShare});
    }
  }

  void addStateOf(const std::string &parameter, prim::TensorType type, bool isShare) {
    DType wide = computeType(type.getDtype());
    coefficientType = std::max(coefficientType, wide);
    bool hasMaster = options.masterWeights && wide != type.getDtype();
    DType dtype = hasMaster || options.wideState ? wide : type.getDtype();
    auto add = [&](StringRef kind) {
      if (!isShare)
        return (void)state(stateName(kind, parameter), dtype, type.getSizes());
      state(stateName(kind, parameter), dtype,
            shareOf(type.getNumElements().constantTerm(), options.parallel.fewestRanks).count);
      for (const Expr &size : type.getSizes())
        ports.arguments.back().wholeSizes.push_back(size.constantTerm());
    };
    if (hasMaster)
      add(master);
    if (options.accumulate)
      state(stateName(accumulator, parameter), dtype, type.getSizes());
    if (options.optimizer == Optimizer::AdamW) {
      add(firstMoment);
      add(secondMoment);
    } else if (has("momentum")) {
      add(velocity);
    }
  }

  Tensor accumulated(const std::string &parameter) {
    return b.use(arguments.at({Role::Optimizer, stateName(accumulator, parameter)}));
  }

  /// It includes what earlier micro-batches left, and starts as soon as the gradient is there.
  Tensor meanOverRanks(const std::string &parameter, Tensor gradient, bool isShare) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointAfterValue(gradient.value());
    b.setLoc(NameLoc::get(b.getStringAttr(parameter)));
    if (options.accumulate)
      gradient =
          convert(widen(accumulated(parameter)) + widen(gradient), accumulated(parameter).dtype());
    Tensor mean = isShare ? meanOfShare(gradient, options.parallel.fewestRanks)
                          : allReduce(gradient, RankReduction::Mean);
    b.setLoc(entry.getLoc());
    return mean;
  }

  /// Of the gradients as they are stored: summed over micro-batches, and times the loss scale.
  Tensor gradientNorm() {
    constexpr int64_t mostToJoin = 1 << 14; // Smaller ones share one reduction.
    SmallVector<Tensor> small, totals, ofShares;
    auto sumOf = [](Tensor x) { return reshape(reduceAll(Reduction::Sum, x), Expr(1)); };
    for (const auto &[name, gradient, isShare] : trained) {
      Tensor whole = convert(gradient, coefficientType);
      if (options.accumulate && !spansRanks())
        whole = whole + convert(accumulated(name), coefficientType);
      if (!isShare && provablyLessOrEqual(whole.numElements(), mostToJoin))
        small.push_back(reshape(whole, whole.numElements()));
      else
        (isShare ? ofShares : totals).push_back(sumOf(whole * whole));
    }
    if (!small.empty()) {
      Tensor joined = concatInStages(small, 0);
      totals.push_back(sumOf(joined * joined));
    }
    if (!ofShares.empty())
      totals.push_back(allReduce(sumOf(concatInStages(ofShares, 0)), RankReduction::Sum));
    return sqrt(reduceAll(Reduction::Sum, convert(concatInStages(totals, 0), DType::F64)));
  }

  /// The rule of torch.amp.GradScaler: halve after an overflow, double after 2,000 steps without.
  void adjustLossScale(Tensor scale, Tensor usable, Tensor finite) {
    Tensor before = state("optimizer.steps_at_scale", DType::I64);
    Tensor count = select(finite, before + 1, 0);
    Tensor grows = count >= 2000;
    Tensor larger = select(grows & isFinite(scale * 2), scale * 2, scale);
    update(lossScaleName.str(), select(usable, select(finite, larger, scale * 0.5), scale));
    update("optimizer.steps_at_scale", select(usable, select(grows, 0, count), before));
  }

  void addStep(Tensor usable, Tensor batches) {
    Tensor divisor = batches;
    auto scale = arguments.find({Role::Optimizer, lossScaleName.str()});
    bool scalesLoss = scale != arguments.end();
    if (scalesLoss)
      divisor = divisor * convert(b.use(scale->second), DType::F64);
    Tensor applies = usable;
    coefficients[GradientScale] = 1 / divisor;
    if (scalesLoss || has("clip_norm")) {
      b.setInsertionPoint(exit);
      Tensor norm = gradientNorm() / divisor;
      applies = coefficients[Applies] = usable & isFinite(norm);
      if (scalesLoss)
        adjustLossScale(b.use(scale->second), usable, isFinite(norm));
      if (has("clip_norm"))
        coefficients[GradientScale] =
            minimum(hyperparameter("clip_norm", 0) / (norm + 1e-6), 1) / divisor;
    }

    Tensor steps = state("optimizer.step", DType::I64);
    update("optimizer.step", steps + convert(applies, DType::I64));
    if (options.optimizer == Optimizer::AdamW)
      addAdamW(convert(steps + 1, DType::F64));
    else
      addSgd();
  }

  void addAdamW(Tensor step) {
    Tensor rate = hyperparameter("lr", 1e-3);
    Tensor beta1 = hyperparameter("beta1", 0.9);
    Tensor beta2 = hyperparameter("beta2", 0.999);
    coefficients[Epsilon] = hyperparameter("eps", 1e-8);
    coefficients[Decay] = 1 - rate * hyperparameter("weight_decay", 1e-2);
    coefficients[StepSize] = rate / (1 - pow(beta1, step));
    coefficients[FirstRate] = 1 - beta1;
    coefficients[SecondDecay] = beta2;
    coefficients[SecondRate] = 1 - beta2;
    coefficients[SecondCorrection] = 1 / sqrt(1 - pow(beta2, step));
  }

  void addSgd() {
    coefficients[StepSize] = hyperparameter("lr", 1e-3);
    coefficients[Decay] = hyperparameter("weight_decay", 0);
    if (!has("momentum"))
      return;
    coefficients[Momentum] = hyperparameter("momentum", 0);
    coefficients[GradientShare] = b.constant(options.nesterov, DType::F64);
    coefficients[VelocityShare] =
        options.nesterov ? coefficients[Momentum] : b.constant(1, DType::F64);
  }

  void returnCoefficients() {
    auto parts = llvm::map_to_vector(coefficients, [&](Tensor one) {
      return reshape(one ? convert(one, coefficientType) : b.constant(0, coefficientType), Expr(1));
    });
    addResult({.role = Role::Saved, .name = coefficientsName.str()}, concat(parts, 0));
  }

  func::FuncOp entry;
  Operation *exit;
  const TrainOptions &options;
  Ports ports;
  prim::Builder b;
  ValuesByPort arguments;
  std::set<std::string> updatedByForward;
  SmallVector<Trained> trained;
  std::array<Tensor, NumCoefficients> coefficients;
  DType coefficientType = DType::F32;
};

} // namespace

void addOptimizer(func::FuncOp entry, Operation *firstBackwardOp, const TrainOptions &options) {
  OptimizerWriter(entry, firstBackwardOp, options).write();
}

} // namespace tcc::train
