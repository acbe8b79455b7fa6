#include "Optimizer.h"
#include "OptimizerRule.h"
#include "PassOptions.h"
#include "TracedRule.h"
#include "prim/Attributes.h"
#include "prim/Rewrite.h"
#include "tcc/Train/Names.h"
#include "tcc/Train/Passes.h"
#include "tcc/Train/TracedUpdate.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc {

#define GEN_PASS_DEF_BUILDSTEPPASS
#include "tcc/Train/Passes.h.inc"

namespace {

Value behindBarrier(Value value) {
  auto barrier = value.getDefiningOp<BarrierOp>();
  return barrier ? barrier.getInput() : value;
}

/// An update reads a gradient that the library summed in f32 as it is, and spares a rounded copy.
Value beforeRounding(Value gradient) {
  auto rounding = behindBarrier(gradient).getDefiningOp<ConvertOp>();
  bool isSum =
      rounding && behindBarrier(rounding.getInput()).getDefiningOp<MatmulOp>() &&
      rounding.getInput().getType().getDtype() == computeType(rounding.getType().getDtype());
  return isSum ? rounding.getInput() : gradient;
}

/// Makes `forward` run `backward` too, and returns the first op of that half.
Operation *join(func::FuncOp forward, func::FuncOp backward) {
  Operation *exit = forward.front().getTerminator();
  Ports ports = portsOf(forward);
  train::ValuesByPort byPort = train::argumentsByPort(forward);

  OpBuilder b(exit);
  SmallVector<Value> values;
  SmallVector<Port> results;
  SmallVector<SavedAttr> saved;
  for (auto [value, port] : llvm::zip_equal(exit->getOperands(), ports.results)) {
    if (port.role != Role::Saved) {
      values.push_back(value);
      results.push_back(port);
      continue;
    }
    byPort[{port.role, port.name}] = value;
    if (Operation *op = value.getDefiningOp(); op && !isa<ConstantOp>(op))
      saved.push_back(SavedAttr::get(b.getContext(), typeOf(value), b.getStringAttr(port.reason),
                                     value.getLoc()));
  }
  savedAttribute.set(forward, saved);

  Operation *lastForwardOp = exit->getPrevNode();
  IRMapping mapping;
  auto hide = [&](Value original, Value value) {
    mapping.map(original, value.getDefiningOp<ConstantOp>()
                              ? value
                              : BarrierOp::create(b, value.getLoc(), value).getResult());
  };
  Ports later = portsOf(backward);
  for (auto [argument, port] : llvm::zip_equal(backward.getArguments(), later.arguments))
    hide(argument, byPort.at({port.role, port.name}));
  for (Operation &op : backward.front().without_terminator()) {
    if (auto handoff = dyn_cast<HandoffOp>(op))
      mapping.map(handoff.getResult(), mapping.lookup(handoff.getInput()));
    else if (Operation *copy = b.clone(op, mapping); isa<IotaOp, SizeOp, TableOp>(op))
      hide(op.getResult(0), copy->getResult(0));
  }
  for (Value gradient : backward.front().getTerminator()->getOperands())
    values.push_back(beforeRounding(mapping.lookup(gradient)));
  llvm::append_range(results, later.results);
  exit->setOperands(values);
  setPorts(forward, ports.arguments, results);
  return lastForwardOp ? lastForwardOp->getNextNode() : &forward.front().front();
}

} // namespace

struct BuildStep : impl::BuildStepPassBase<BuildStep> {
  using Base::Base;
  friend TrainOptions train::trainOptionsOf<>(const BuildStep &);

  void run(ModuleOp program) override {
    options = train::trainOptionsOf(*this);
    Entries backwards = entriesOfKind(program, EntryKind::Backward);
    require(backwards.size() == 1 &&
                llvm::none_of(portsOf(backwards.front()).arguments,
                              [](Port &p) { return p.role == Role::OutputGradient; }),
            "run --tcc-differentiate-loss and --tcc-partition first");
    func::FuncOp backward = backwards.front(), forward = primaryOf(backward);
    explainTiming(program, portsOf(forward).arguments);
    for (EntryKind kind : {EntryKind::Step, EntryKind::Accumulate}) {
      if (kind == EntryKind::Accumulate && !options.accumulate)
        continue;
      auto entry = cast<func::FuncOp>(OpBuilder(backward).clone(*forward));
      deriveEntry(entry, kind, forward);
      train::Decays decays = train::addOptimizer(entry, join(entry, backward), options);
      eraseDeadOps(entry.front());
      if (kind == EntryKind::Step) {
        recordSettings(program, portsOf(entry), decays);
        explainRounding(entry, decays);
      }
    }
    for (func::FuncOp traced : train::tracedUpdatesOf(program))
      traced.erase();
    forward.erase();
    backward.erase();
  }

private:
  /// By their effect, so that two spellings of a glob agree.
  void recordSettings(ModuleOp program, const Ports &step, const train::Decays &decays) const {
    auto addIf = [&](bool isOn, StringRef flag) {
      isOn ? addSetting(program, flag, "on") : void();
    };
    if (train::tracedUpdatesOf(program).empty()) // The importer has described a traced one.
      addSetting(program, "--optimizer", options.optimizer == Optimizer::Sgd ? "sgd" : "adamw");
    addIf(options.nesterov, "--nesterov");
    addIf(options.optimizer == Optimizer::Sgd && options.hyperparameters.contains("momentum"),
          "--momentum");
    addIf(options.hyperparameters.contains("ema_decay"), "--ema");
    addIf(options.roundsStochastically, "--stochastic-rounding");
    addIf(options.hyperparameters.contains("clip_norm"), "--clip-norm");
    auto hasState = [&](StringRef prefix) {
      return llvm::any_of(step.arguments, [&](const Port &port) {
        return port.role == Role::Optimizer && StringRef(port.name).starts_with(prefix);
      });
    };
    addIf(hasState(train::stateName(train::master, "")), "--master-weights");
    addIf(hasState(train::lossScaleName), "--loss-scale");
    using enum BatchWeight::Kind;
    if (auto [kind, number] = options.batchWeight; kind != Inferred && kind != Each)
      addSetting(program, "--weigh-by",
                 kind == Numbered ? std::to_string(number)
                 : kind == Sum    ? "sum"
                                  : "equal");

    SmallVector<StringRef> frozen, undecayed;
    for (const Port &port : step.arguments)
      if (port.role == Role::Parameter && !decays.lookup(port.name))
        (decays.contains(port.name) ? undecayed : frozen).push_back(port.name);
    llvm::StringMap<size_t> groups = train::groupsByRate(step.arguments, options);
    SmallVector<std::string> grouped;
    for (const Port &port : step.arguments)
      if (port.role == Role::Parameter && groups.contains(port.name))
        grouped.push_back(concatenate(port.name, "=group", groups.at(port.name)));
    for (auto [flag, names] : {std::pair("--freeze", frozen),
                               {"--no-decay", undecayed},
                               {"--lr", llvm::to_vector_of<StringRef>(grouped)}})
      if (!names.empty())
        addSetting(program, flag, llvm::join(names, " "));
  }

  void explainRounding(func::FuncOp step, const train::Decays &decays) const {
    bool trainsBF16 = false;
    llvm::SetVector<StringRef> coded;
    for (BlockArgument argument : step.getArguments()) {
      PortAttr port = argumentPortAttr(step, argument.getArgNumber());
      StringRef name = port.getName();
      trainsBF16 |= port.getRole() == Role::Parameter && decays.contains(name) &&
                    typeOf(argument).getDtype() == DType::BF16;
      if (StringRef kind = name.split('.').second.split('.').first;
          port.getRole() == Role::Optimizer && kind.consume_back(train::scalesOf("")))
        coded.insert(kind);
    }
    require(!options.roundsStochastically || trainsBF16,
            "--stochastic-rounding is for bf16 parameters, and the step trains none");
    if (options.stateType != StateType::EightBits)
      return;
    if (coded.empty())
      emitWarning(step.getLoc(), "--optimizer-state=8bit changes nothing, because no parameter of "
                                 "4,096 elements or more has a moment");
    else
      addNote(step->getParentOfType<ModuleOp>(),
              "large parameters keep " + llvm::join(coded, " and ") + " in 8 bits");
  }

  void explainTiming(ModuleOp program, ArrayRef<Port> arguments) const {
    if (options.hyperparameters.contains("clip_norm"))
      addNote(program, "all gradients exist at once, because clipping needs their norm first");
    else if (llvm::any_of(arguments, [](const Port &p) { return p.name == train::lossScaleName; }))
      addNote(program,
              "all gradients exist at once, because loss scaling looks for an overflow first");
    else if (func::FuncOp gathering = train::gatheringOf(program);
             gathering && train::takesGradients(gathering))
      addNote(program, "all gradients exist at once, because the optimizer combines them");
    else if (options.accumulate)
      addNote(program,
              "all gradients exist at once, because accumulation keeps them between calls");
    else
      addNote(program, "each parameter is updated as soon as its gradient is ready");
  }

  TrainOptions options;
};

std::unique_ptr<Pass> createBuildStepPass(const TrainOptions &options) {
  return createBuildStepPass(train::flatten<BuildStepPassOptions>(options));
}

} // namespace tcc
