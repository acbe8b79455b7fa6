// Gives a step the optimizer's state, its scalars, and a call that updates each parameter. As in
// torch.optim, the scalars are worked out in f64; here that happens on the device, so a call never
// waits for the host.
#include "Optimizer.h"

#include "ParameterUpdate.h"
#include "SmallState.h"
#include "SparseGradients.h"
#include "TracedRule.h"
#include "UpdateFunctions.h"
#include "prim/Collective.h"
#include "prim/Rewrite.h"
#include "tcc/Runtime/Abi.h"
#include "tcc/Runtime/Hyperparameters.h"
#include "tcc/Support/Error.h"
#include "tcc/Train/Names.h"
#include "tcc/Transforms/GuardState.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc::train {
namespace {

/// The moments of a smaller parameter, such as a norm's weight, are not worth the loss of
/// precision.
constexpr int64_t fewestForBlockCodes = 4096;

Tensor reduceAll(Reduction kind, Tensor x) {
  return reshape(reduce(kind, reshape(x, x.numElements()), {0}), {});
}

/// Whether a rank may compute another value than the others.
bool differsByRank(Value value, ArrayRef<Port> arguments) {
  llvm::SetVector<Value> sources;
  sources.insert(value);
  for (size_t next = 0; next < sources.size(); ++next) {
    if (Operation *op = sources[next].getDefiningOp()) {
      sources.insert_range(op->getOperands());
      continue;
    }
    Role role = arguments[cast<BlockArgument>(sources[next]).getArgNumber()].role;
    if (role == Role::Input || role == Role::Random)
      return true;
  }
  return false;
}

class OptimizerWriter {
public:
  OptimizerWriter(func::FuncOp entry, Operation *firstBackwardOp, const TrainOptions &options)
      : entry(entry), exit(entry.front().getTerminator()), options(options),
        rules(chooseRules(entry, options)), ports(portsOf(entry)),
        b(entry.getLoc(), firstBackwardOp), arguments(argumentsByPort(entry)), functions(entry, b) {
  }

  Decays write() {
    takeResultsOfWeighing();
    size_t numOfModel = ports.results.size();
    Tensor usable = isBatchUsable();
    addParameterState();
    if (spansRanks() || options.parallel.shardsParameters) // No rank updates unless all can.
      usable = reshape(allReduce(reshape(usable, Expr(1)), RankReduction::Min), {});
    scalars.applies = scalars.usable = usable;
    if (options.accumulate)
      countMicroBatch(usable);
    if (isStep())
      addStep(usable);
    guardState(numOfModel);
    passChangesToMasters();
    for (const Trained &parameter : trained)
      isStep() ? updateInStep(parameter) : accumulate(parameter);
    functions.finish();
    eraseResults([](const Port &port) { return port.role == Role::Gradient; });
    setPorts(entry, ports.arguments, ports.results);
    return decays;
  }

private:
  struct Trained {
    std::string name;
    Tensor gradient;
    bool isShard;
  };

  bool isStep() { return prim::kindOf(entry) == EntryKind::Step; }
  /// Whether it combines the ranks' gradients. With sharded parameters, backward has done that.
  bool spansRanks() {
    return options.parallel.isOn && !options.parallel.shardsParameters && isStep();
  }

  void eraseResults(function_ref<bool(const Port &)> isErased) {
    BitVector erased;
    for (const Port &port : ports.results)
      erased.push_back(isErased(port));
    exit->eraseOperands(erased);
    llvm::erase_if(ports.results, isErased);
  }

  void takeResultsOfWeighing() {
    auto isOfWeighing = [](const Port &port) { return port.role == Role::Hidden; };
    for (auto [value, port] : llvm::zip_equal(exit->getOperands(), ports.results)) {
      if (isOfWeighing(port))
        ofWeighing[port.name] = b.use(value);
      else if (isGradientRows(port))
        rowsOfGradient[port.name] = b.use(value);
      else if (port.role == Role::Gradient && port.of == Role::Optimizer)
        laterParts[partAndParameter(port).second].emplace_back(partAndParameter(port).first,
                                                               b.use(value));
    }
    eraseResults(isOfWeighing);
    for (size_t part = 0; weighed(keptName(part)); ++part)
      factors.push_back({weighed(keptName(part)), weighed(addedName(part))});
    require(options.accumulate == !factors.empty(),
            "give --accumulate to --tcc-differentiate-loss too");
  }

  /// Null if there is no such result.
  Tensor weighed(StringRef name) { return ofWeighing.lookup(resultFor(prim::kindOf(entry), name)); }

  void countMicroBatch(Tensor usable) {
    Tensor earlier = state(abi::accumulatedName, DType::I64);
    Tensor skipped = state(abi::skippedMicroBatchesName, DType::I64);
    update(abi::accumulatedName,
           isStep() ? select(usable, 0, earlier) : earlier + convert(usable, DType::I64));
    if (!isStep())
      update(abi::skippedMicroBatchesName, skipped + convert(~usable, DType::I64));
    for (size_t part : llvm::seq(factors.size())) {
      std::string name = totalName(part);
      if (arguments.contains({Role::Optimizer, name}))
        update(name, select(usable, isStep() ? Operand(noTotal) : weighed(name),
                            state(name, DType::F64)));
    }
  }

  /// What the model itself updates, which the first `count` results hold, stays unless the call
  /// counts.
  void guardState(size_t count) {
    for (auto [result, port] : llvm::zip(exit->getOpOperands().take_front(count), ports.results)) {
      if (!isGuarded(port))
        continue;
      OpBuilder::InsertionGuard guard(b);
      if (port.isLate)
        b.setInsertionPoint(exit);
      b.setLoc(result.get().getLoc());
      Tensor before = b.use(arguments.at({port.of, port.name}));
      result.set(select(scalars.applies, b.use(result.get()), before).value());
    }
    b.setLoc(entry.getLoc());
  }

  /// Where the model has changed an element of a parameter, its master weight starts from there.
  void passChangesToMasters() {
    OpBuilder::InsertionGuard guard(b);
    for (const auto &[name, index] : updatedByForward) {
      auto found = arguments.find({Role::Optimizer, stateName(master, name)});
      if (found == arguments.end())
        continue;
      Tensor changed = b.use(exit->getOperand(index));
      b.setInsertionPointAfterValue(changed.value());
      Tensor isKept = equal(changed, b.use(arguments.at({Role::Parameter, name})));
      update(stateName(master, name), select(isKept, b.use(found->second), widen(changed)));
    }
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
    if (given == options.hyperparameters.end())
      given = options.hyperparameters.find(std::string(runtime::withoutGroup(name)));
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
    auto checks = llvm::filter_to_vector(entry.getOps<CheckIndexOp>(), [&](CheckIndexOp op) {
      return op->isBeforeInBlock(&*b.getInsertionPoint());
    });
    auto *loss = llvm::find_if(ports.results,
                               [](Port &p) { return p.role == Role::Output && p.position == 0; });
    Tensor usable = reshape(isFinite(b.use(exit->getOperand(loss - ports.results.begin()))), {});
    if (Tensor excused = weighed(excusedName))
      usable = usable | excused;
    return checks.empty() ? usable : usable & allPass(b, checks);
  }

  void addParameterState() {
    std::set<std::string> undecayed =
        matchParameters(ports.arguments, options.noDecay, "--no-decay");
    for (auto [result, port] : llvm::zip_equal(exit->getOpOperands(), ports.results)) {
      if (port.role == Role::Update && port.of == Role::Parameter)
        updatedByForward[port.name] = result.getOperandNumber();
      if (port.role != Role::Gradient || port.of != Role::Parameter)
        continue;
      decays[port.name] = !undecayed.contains(port.name);
      prim::TensorType type = typeOf(arguments.at({Role::Parameter, port.name}));
      require(!isFloat8(type.getDtype()), "the parameter ", port.name, " is ",
              nameOf(type.getDtype()), ", which is too coarse to update; freeze it with --freeze");
      bool isShard = options.parallel.shardsOptimizer &&
                     type.getNumElements().constantTerm() > mostToLeaveUnsharded;
      if (auto change = updatedByForward.find(port.name); change != updatedByForward.end()) {
        require(!options.parallel.isOn ||
                    !differsByRank(exit->getOperand(change->second), ports.arguments),
                "the model changes its parameter ", port.name,
                " in place by what a rank sees, so the ranks would drift apart; change all of it "
                "alike, or freeze it with --freeze");
        isShard = false; // The change must reach all of a master weight.
      }
      size_t firstState = ports.arguments.size();
      addStateOf(port.name, type, isShard);
      if (Port parameter = portOf(cast<BlockArgument>(arguments.at({Role::Parameter, port.name})));
          parameter.isSharded()) {
        isShard = true;
        for (Port &added : llvm::drop_begin(ports.arguments, firstState))
          if (typeOf(arguments.at({added.role, added.name})).getSizes() == type.getSizes())
            added.wholeSizes = parameter.wholeSizes;
      }
      if (isStep())
        result.set(gradientOfStep(port.name, b.use(result.get()), isShard).value());
      trained.push_back({port.name, b.use(result.get()), isShard});
    }
  }

  const OptimizerRule &ruleOf(const std::string &parameter) const {
    auto found = rules.find(parameter);
    require(found != rules.end(), "the traced optimizer has no update for '", parameter, "'");
    return *found->second;
  }

  void addStateOf(const std::string &parameter, prim::TensorType type, bool isShard) {
    DType wide = computeType(type.getDtype());
    if (wide == DType::F64)
      normType = wide;
    bool hasMaster = options.masterWeights && wide != type.getDtype();
    DType dtype = hasMaster || options.stateType == StateType::F32 ? wide : type.getDtype();
    const OptimizerRule &rule = ruleOf(parameter);
    bool isDivided = isShard || !type.getNumElements().isConstant(); // The parameter is a shard.
    bool hasCodes = options.stateType == StateType::EightBits && wide == DType::F32 &&
                    (isDivided || type.getNumElements().constantTerm() >= fewestForBlockCodes);
    require(!isDivided || rule.isElementwise, "the optimizer does not update each element of '",
            parameter,
            "' by itself, so no rank can update a shard of it; use --data-parallel "
            "without sharding, or an elementwise optimizer");
    require(!isDivided || !hasCodes, "a block of 8-bit state cannot be divided among the ranks; "
                                     "give either --optimizer-state=8bit or a flag that shards");
    auto add = [&](StringRef kind, DType stored) {
      if (!isShard)
        return (void)state(stateName(kind, parameter), stored, type.getSizes());
      state(stateName(kind, parameter), stored,
            shardOf(type.getNumElements().constantTerm(), options.parallel.fewestRanks).count);
      for (const Expr &size : type.getSizes())
        ports.arguments.back().wholeSizes.push_back(size.constantTerm());
    };
    if (hasMaster)
      add(master, dtype);
    if (has("ema_decay"))
      add(average, wide);
    if (options.accumulate)
      state(accumulatorName(0, parameter), dtype, type.getSizes());
    for (auto [part, gradient] : laterParts.lookup(parameter))
      if (part != regularizerPart)
        state(accumulatorName(part, parameter), dtype, type.getSizes());
    for (const StateKind &kind : rule.state) {
      if (hasCodes && kind.isMoment) {
        add(kind.name, DType::U8);
        state(stateName(scalesOf(kind.name), parameter), wide, countBlocks(type.getNumElements()));
      } else if (kind.sizes) {
        state(stateName(kind.name, parameter), kind.dtype.value_or(dtype), *kind.sizes);
      } else {
        add(kind.name, kind.dtype.value_or(dtype));
      }
    }
  }

  Tensor accumulated(const std::string &parameter, size_t part = 0) {
    return b.use(arguments.at({Role::Optimizer, accumulatorName(part, parameter)}));
  }

  static Tensor times(Tensor factor, Tensor gradient) {
    return convert(factor, computeType(gradient.dtype())) * widen(gradient);
  }

  /// Whether a step weighs its new gradients before the pass over the parameters, and not in it.
  bool weighsEarly() {
    return isStep() && options.accumulate && (spansRanks() || !laterParts.empty());
  }

  /// What the step adds to the first part's accumulator, or with ranks their mean of the two. It
  /// starts as soon as the gradients are there.
  Tensor gradientOfStep(const std::string &parameter, Tensor gradient, bool isShard) {
    auto later = laterParts.lookup(parameter);
    Operation *last = b.getInsertionPoint()->getPrevNode();
    auto waitFor = [&](Tensor x) {
      if (Operation *op = x.value().getDefiningOp(); op && last->isBeforeInBlock(op))
        last = op;
    };
    waitFor(gradient);
    llvm::for_each(llvm::make_second_range(later), waitFor);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointAfter(last);
    b.setLoc(NameLoc::get(b.getStringAttr(parameter)));
    if (weighsEarly())
      gradient = times(factors[0].added, gradient);
    for (auto [part, own] : later)
      gradient = gradient + (part == regularizerPart
                                 ? widen(own)
                                 : times(factors[part].kept, accumulated(parameter, part)) +
                                       times(factors[part].added, own));
    if (spansRanks() && options.accumulate)
      gradient = convert(times(factors[0].kept, accumulated(parameter)) + gradient,
                         accumulated(parameter).dtype());
    if (spansRanks())
      gradient = isShard ? meanOfShard(gradient, options.parallel.fewestRanks)
                         : allReduce(gradient, RankReduction::Mean);
    b.setLoc(entry.getLoc());
    return gradient;
  }

  /// A parameter's gradient for the whole step, times the loss scale.
  Tensor withAccumulated(const std::string &parameter, Tensor gradient) {
    if (!options.accumulate || spansRanks())
      return gradient;
    return (weighsEarly() ? gradient : times(factors[0].added, gradient)) +
           times(factors[0].kept, convert(accumulated(parameter), gradient.dtype()));
  }

  /// Of the gradients of the whole step, times the loss scale.
  Tensor gradientNorm() {
    constexpr int64_t mostToJoin = 1 << 14; // Smaller ones share one reduction.
    SmallVector<Tensor> small, totals, ofShards;
    auto sumOf = [](Tensor x) { return reshape(reduceAll(Reduction::Sum, x), Expr(1)); };
    for (const auto &[name, gradient, isShard] : trained) {
      Tensor whole = withAccumulated(name, convert(gradient, normType));
      if (!isShard && provablyLessOrEqual(whole.numElements(), mostToJoin))
        small.push_back(reshape(whole, whole.numElements()));
      else
        (isShard ? ofShards : totals).push_back(sumOf(whole * whole));
    }
    if (!small.empty()) {
      Tensor joined = concatInStages(small, 0);
      totals.push_back(sumOf(joined * joined));
    }
    if (!ofShards.empty())
      totals.push_back(allReduce(sumOf(concatInStages(ofShards, 0)), RankReduction::Sum));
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

  void addStep(Tensor usable) {
    Tensor divisor = b.constant(1, DType::F64);
    auto scale = arguments.find({Role::Optimizer, lossScaleName.str()});
    bool scalesLoss = scale != arguments.end();
    if (scalesLoss)
      divisor = convert(b.use(scale->second), DType::F64);
    Tensor &applies = scalars.applies;
    if (scalesLoss || has("clip_norm")) {
      b.setInsertionPoint(exit);
      Tensor norm = gradientNorm() / divisor;
      applies = usable & isFinite(norm);
      if (scalesLoss)
        adjustLossScale(b.use(scale->second), usable, isFinite(norm));
      scalars.gradientScale =
          has("clip_norm") ? minimum(hyperparameter("clip_norm", 0) / (norm + 1e-6), 1) / divisor
                           : 1 / divisor;
    }

    Tensor steps = state("optimizer.step", DType::I64);
    update("optimizer.step", steps + convert(applies, DType::I64));
    update(abi::skippedStepsName,
           state(abi::skippedStepsName, DType::I64) + convert(~applies, DType::I64));
    scalars.hyperparameters.step = convert(steps + 1, DType::F64);
    if (func::FuncOp gathering = gatheringOf(entry->getParentOfType<ModuleOp>()))
      addGatheredScalars(gathering);
    llvm::SetVector<const OptimizerRule *> used;
    for (const Trained &parameter : trained)
      used.insert(&ruleOf(parameter.name));
    for (const OptimizerRule *rule : used)
      addScalarsOf(*rule);
    if (has("ema_decay")) {
      Tensor averaged = state(averagedStepsName.str(), DType::I64);
      update(averagedStepsName.str(), averaged + convert(applies, DType::I64));
      scalars.hyperparameters.byName[averagedStepsName] = averaged;
      scalars.hyperparameters.byName["ema_decay"] = hyperparameter("ema_decay", 0);
    }
    requireGivenHyperparameters();
  }

  void addGatheredScalars(func::FuncOp gathering) {
    if (takesGradients(gathering))
      b.setInsertionPoint(exit);
    llvm::StringMap<const Trained *> byName;
    for (const Trained &parameter : trained) {
      byName[parameter.name] = &parameter;
      auto argument = cast<BlockArgument>(arguments.at({Role::Parameter, parameter.name}));
      for (const std::string &alias : portOf(argument).aliases)
        byName[alias] = &parameter;
    }
    auto argumentFor = [&](const Port &port, prim::TensorType type) {
      if (port.role == Role::Hyperparameter)
        return hyperparameter(port.name, port.initial);
      const Trained *parameter = byName.lookup(port.name);
      if (!parameter) // It is frozen, or the loss does not depend on it.
        return b.constant(0, type.getDtype(), type.getSizes());
      require(!parameter->isShard,
              "the optimizer combines the gradients of all parameters, and a "
              "rank has only a shard of each; turn that off and use --clip-norm, or use "
              "--data-parallel without sharding");
      Tensor whole = withAccumulated(parameter->name, widen(parameter->gradient));
      return convert(scalars.gradientScale ? times(scalars.gradientScale, whole) : whole,
                     type.getDtype());
    };
    for (const auto &scalar : gatherScalars(b, gathering, argumentFor))
      scalars.hyperparameters.byName[scalar.getKey()] = scalar.getValue();
  }

  void addScalarsOf(const OptimizerRule &rule) {
    llvm::StringMap<Tensor> &byName = scalars.hyperparameters.byName;
    for (const auto &[name, initial] : rule.hyperparameters)
      byName[name] = hyperparameter(name, initial);
    // Rules that share a scalar have the same use for it.
    SmallVector<bool> isNew;
    for (const StateKind &kind : rule.shared)
      isNew.push_back(byName.try_emplace(kind.name, state(kind.name, *kind.dtype)).second);
    if (!rule.advance || (!isNew.empty() && !llvm::is_contained(isNew, true)))
      return;
    for (auto [kind, next, adds] :
         llvm::zip_equal(rule.shared, rule.advance(scalars.hyperparameters), isNew))
      if (adds)
        update(kind.name, select(scalars.applies, reshape(next, {}), byName.at(kind.name)));
  }

  void requireGivenHyperparameters() const {
    std::set<std::string> known;
    for (const auto &entry : rules)
      for (const Hyperparameter &each : entry.getValue()->hyperparameters)
        known.insert({each.name, std::string(runtime::withoutGroup(each.name))});
    for (const Port &port : ports.arguments)
      if (port.role == Role::Hyperparameter)
        known.insert({port.name, std::string(runtime::withoutGroup(port.name))});
    for (const std::string &name : llvm::make_first_range(options.hyperparameters))
      require(known.contains(name), "the optimizer has no hyper-parameter '", name, "', but ",
              llvm::join(known, ", "));
  }

  /// A state for prim.random that is this step's and the next parameter's alone. The replicas of a
  /// parameter must round alike, so the seed is that of rank 0.
  Tensor nextRandomState() {
    constexpr int64_t apartFromModel = 0x5bd1e9955bd1e995, drawsPerStep = int64_t{1} << 32;
    if (!randomOfStep) {
      Tensor seeds = argument(Role::Random, "random", b.tensorType(Expr(2), DType::I64), 0);
      if (options.parallel.isOn)
        seeds = broadcastFrom(seeds, 0);
      randomOfStep = select(equal(b.iota(Expr(2), 0), 0), seeds ^ apartFromModel,
                            state("optimizer.step", DType::I64) * drawsPerStep);
    }
    return materialize(advance(randomOfStep, drawsPerUpdate * numRandomStates++));
  }

  using StateKey = std::pair<Role, std::string>;
  using Inputs = UpdateFunctions::Inputs;

  /// Gives the `state` the results of a call. What the model has made of it goes in, if anything.
  void change(const std::string &kind, const std::string &parameter, const Inputs &inputs,
              ArrayRef<StateKey> state, UpdateFunctions::Body body) {
    if (typeOf(arguments.at(state.front())).getNumElements() == 0)
      return;
    for (; numIndexed < ports.results.size(); ++numIndexed)
      if (const Port &port = ports.results[numIndexed]; port.role == Role::Update)
        placeOfUpdate[{port.of, port.name}] = numIndexed;
    auto before = llvm::map_to_vector(state, [&](const StateKey &key) {
      return placeOfUpdate.contains(key) ? exit->getOperand(placeOfUpdate.at(key))
                                         : arguments.at(key);
    });
    LocationAttr line = ruleOf(parameter).failsAt;
    auto location =
        NameLoc::get(b.getStringAttr(parameter), line ? line : LocationAttr(b.getUnknownLoc()));
    ValueRange after = functions.call(kind, location, inputs, before, body);
    for (auto [key, value] : llvm::zip_equal(state, after)) {
      if (placeOfUpdate.contains(key))
        exit->setOperand(placeOfUpdate.at(key), value);
      else
        addResult({.role = Role::Update, .name = key.second, .of = key.first}, b.use(value));
    }
  }

  void accumulate(const Trained &parameter) {
    auto parts = laterParts.lookup(parameter.name);
    parts.insert(parts.begin(), {0, parameter.gradient});
    for (auto [part, gradient] : parts)
      if (part != regularizerPart) // A micro-batch has no use for that.
        change(concatenate("part", part), parameter.name, {gradient},
               StateKey(Role::Optimizer, accumulatorName(part, parameter.name)),
               [&](const Inputs &added, ArrayRef<Tensor> state) {
                 return SmallVector<Tensor>{
                     accumulateGradient(state[0], added.gradient, factors[part], scalars)};
               });
  }

  void updateSparsely(const Trained &parameter, const UpdateForm &form) {
    prim::Builder last(NameLoc::get(b.getStringAttr(parameter.name)), exit);
    auto decay = options.hyperparameters.find("weight_decay");
    Tensor next = updateRows(ruleOf(parameter.name), form, scalars,
                             last.use(arguments.at({Role::Parameter, parameter.name})),
                             last.use(rowsOfGradient.at(parameter.name).value()),
                             last.use(parameter.gradient.value()),
                             decay != options.hyperparameters.end() && decay->second != 0);
    addResult({.role = Role::Update, .name = parameter.name, .of = Role::Parameter}, next);
  }

  void updateInStep(const Trained &parameter) {
    const std::string &name = parameter.name;
    UpdateForm form{.decays = decays.at(name),
                    .hasMaster = arguments.contains({Role::Optimizer, stateName(master, name)}),
                    .hasAverage = has("ema_decay")};
    if (rowsOfGradient.contains(name))
      return updateSparsely(parameter, form);
    SmallVector<StateKey> state = {{Role::Parameter, name}};
    const OptimizerRule &rule = ruleOf(name);
    for (const StateKind &kind : rule.state) {
      state.emplace_back(Role::Optimizer, stateName(kind.name, name));
      if (StateKey scales(Role::Optimizer, stateName(scalesOf(kind.name), name));
          arguments.contains(scales)) {
        state.push_back(scales);
        form.hasBlockCodes = true;
      }
    }
    form.roundsStochastically = options.roundsStochastically &&
                                typeOf(arguments.at(state.front())).getDtype() == DType::BF16;
    if (form.hasMaster)
      state.emplace_back(Role::Optimizer, stateName(master, name));
    if (form.hasAverage)
      state.emplace_back(Role::Optimizer, stateName(average, name));
    // The gradient includes what the other parts have accumulated, and with ranks the first.
    if (options.accumulate && !spansRanks()) {
      form.factors = {factors[0].kept, weighsEarly() ? Tensor() : factors[0].added};
      state.emplace_back(Role::Optimizer, accumulatorName(0, name));
    }
    if (parameter.isShard && !options.parallel.shardsParameters)
      form.fewestRanks = options.parallel.fewestRanks;
    bool draws = rule.draws > 0 || form.hasBlockCodes || form.roundsStochastically;
    Tensor random = draws ? nextRandomState() : Tensor();
    // The types tell the other forms apart.
    change((form.decays ? "update" : "update_without_decay") + rule.suffix, name,
           {parameter.gradient, random}, state, [&](const Inputs &given, ArrayRef<Tensor> before) {
             return updateParameter(rule, form, scalars, given.gradient, before, given.random);
           });

    for (size_t part = form.factors ? 1 : 0; part < factors.size(); ++part)
      if (StateKey key(Role::Optimizer, accumulatorName(part, name)); arguments.contains(key))
        change("clear", name, {}, key, [&](const Inputs &, ArrayRef<Tensor> before) {
          return SmallVector<Tensor>{clearAccumulator(before[0], scalars)};
        });
  }

  func::FuncOp entry;
  Operation *exit;
  const TrainOptions &options;
  RulesByParameter rules;
  Ports ports;
  prim::Builder b;
  ValuesByPort arguments;
  /// The parameters that the model itself changes, each with the place of that result.
  std::map<std::string, unsigned> updatedByForward;
  SmallVector<Trained> trained;
  llvm::StringMap<Tensor> ofWeighing, rowsOfGradient;
  /// For each part of the loss, if there is accumulation.
  SmallVector<Factors> factors;
  /// By parameter, its gradients from the parts after the first.
  llvm::StringMap<SmallVector<std::pair<size_t, Tensor>, 1>> laterParts;
  Decays decays;
  DType normType = DType::F32;
  StepScalars scalars;
  Tensor randomOfStep;
  int64_t numRandomStates = 0;
  UpdateFunctions functions;
  /// Where the updates among the first `numIndexed` results are.
  std::map<StateKey, unsigned> placeOfUpdate;
  unsigned numIndexed = 0;
};

} // namespace

Decays addOptimizer(func::FuncOp entry, Operation *firstBackwardOp, const TrainOptions &options) {
  return OptimizerWriter(entry, firstBackwardOp, options).write();
}

} // namespace tcc::train
