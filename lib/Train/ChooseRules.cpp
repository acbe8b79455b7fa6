// Which rule updates which parameter: the traced one that names it, or else that of the flags.
#include "OptimizerRule.h"
#include "TracedRule.h"
#include "prim/Rewrite.h"
#include "tcc/Runtime/Hyperparameters.h"
#include "tcc/Train/Names.h"
#include "tcc/Train/TracedUpdate.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc::train {
namespace {

RulesByParameter chooseBuiltIn(ArrayRef<Port> arguments, const TrainOptions &options) {
  std::vector<std::shared_ptr<const OptimizerRule>> ofGroup;
  for (size_t group : llvm::seq(options.rateGlobs.size() + 1)) {
    OptimizerRule rule =
        builtInRule(options, options.rateGlobs.empty() ? "lr" : runtime::inGroup(group, "lr"));
    rule.suffix = group == 0 ? "" : concatenate("_of_group", group);
    ofGroup.push_back(std::make_shared<OptimizerRule>(std::move(rule)));
  }
  llvm::StringMap<size_t> groups = groupsByRate(arguments, options);
  RulesByParameter rules;
  for (const Port &port : arguments)
    if (port.role == Role::Parameter)
      rules[port.name] = ofGroup[groups.lookup(port.name)];
  return rules;
}

RulesByParameter chooseTraced(func::FuncOp entry, ArrayRef<func::FuncOp> functions,
                              const TrainOptions &options) {
  require(options.noDecay.empty() && options.rateGlobs.empty(),
          "the file has an optimizer, whose groups --no-decay and --lr=GLOB=X cannot change; make "
          "those groups in PyTorch, or replace the optimizer with --optimizer");
  llvm::StringMap<size_t> numberByName;
  std::vector<std::shared_ptr<const OptimizerRule>> traced;
  for (auto [number, function] : llvm::enumerate(functions)) {
    OptimizerRule rule = tracedRule(function);
    rule.suffix = concatenate("_traced", number);
    traced.push_back(std::make_shared<OptimizerRule>(std::move(rule)));
    Port served = argumentPort(function, 0);
    numberByName[served.name] = number;
    for (const std::string &name : served.aliases)
      numberByName[name] = number;
  }

  RulesByParameter rules;
  for (BlockArgument argument : entry.getArguments()) {
    Port port = portOf(argument);
    port.aliases.push_back(port.name);
    auto names = llvm::filter_to_vector(
        port.aliases, [&](const std::string &name) { return numberByName.contains(name); });
    if (port.role != Role::Parameter || names.empty())
      continue;
    size_t number = numberByName.at(names.front());
    require(numberByName.at(names.back()) == number, "the file's optimizer treats '", names.front(),
            "' and '", names.back(), "' differently, so they cannot be tied");
    prim::TensorType own = typeOf(argument);
    if (port.isSharded())
      own = own.with(Shape(port.wholeSizes.begin(), port.wholeSizes.end()));
    prim::TensorType taken = typeOf(func::FuncOp(functions[number]).getArgument(0));
    require(taken ==
                own.with(options.updatesInF32() ? computeType(own.getDtype()) : own.getDtype()),
            "the optimizer was imported for another type than that of '", port.name,
            "'; give --master-weights, --optimizer-state and --stochastic-rounding both with the "
            ".pt2 file and here");
    rules[port.name] = traced[number];
  }
  return rules;
}

} // namespace

llvm::StringMap<size_t> groupsByRate(ArrayRef<Port> arguments, const TrainOptions &options) {
  llvm::StringMap<size_t> groups;
  for (auto [index, glob] : llvm::enumerate(options.rateGlobs))
    for (const std::string &name : matchParameters(arguments, glob, "--lr"))
      groups[name] = index + 1;
  return groups;
}

RulesByParameter chooseRules(func::FuncOp entry, const TrainOptions &options) {
  SmallVector<func::FuncOp> traced = tracedUpdatesOf(entry->getParentOfType<ModuleOp>());
  llvm::erase_if(traced, [](func::FuncOp function) { return gathersAttribute.isOn(function); });
  return traced.empty() ? chooseBuiltIn(portsOf(entry).arguments, options)
                        : chooseTraced(entry, traced, options);
}

} // namespace tcc::train
