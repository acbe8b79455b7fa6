// Updates come after fusion because they write in place: only once the launches have their order
// is it known when a parameter's old value is dead.
#include "UpdateRule.h"
#include "plan/Plan.h"
#include "prim/Collective.h"
#include "prim/Rewrite.h"
#include "tcc/Fusion/KernelTable.h"
#include "tcc/Train/Names.h"
#include "tcc/Train/Passes.h"

#include <numeric>

using namespace mlir;
using namespace tcc::prim;

namespace tcc {
#define GEN_PASS_DEF_UPDATEPARAMETERSPASS
#include "tcc/Train/Passes.h.inc"
} // namespace tcc

namespace tcc::train {
namespace {

/// A parameter up to this size waits for others, to share a launch.
constexpr int64_t mostElementsToPack = 1 << 17;
/// Keeps a kernel's parameters under the driver's 4 KB.
constexpr size_t mostInOnePack = 32;
/// Gradients that wait take memory, so a large pack holds at most one part in this many of them.
constexpr int64_t fewestLargePacks = 8;

/// An update lets this many later buckets start first, so that backward does not wait for its own.
constexpr size_t bucketsOfLag = 2;

/// The tensors of one parameter's update.
struct Update {
  /// Null if it only clears an accumulator.
  Value gradient;
  /// The arguments that it changes, each with its part in the rule.
  SmallVector<std::pair<Value Element::*, BlockArgument>> targets;
  /// What the model has made of some of those during this step, which it reads in their place.
  SmallVector<std::pair<Value Element::*, Value>, 0> changed;
  bool decays = true;
  /// The part of the loss whose accumulator it has.
  size_t lossPart = 0;
  /// If the gradient and the optimizer's state are a share, where that lies in the parameter.
  std::optional<Expr> start;

  /// The gradient, or what has its size.
  prim::TensorType extent() const { return typeOf(gradient ? gradient : targets.front().second); }
  int64_t size() const { return extent().getNumElements().typical(); }
  SmallVector<Value, 2> inputs(Value coefficients) const {
    SmallVector<Value, 2> all = {coefficients};
    if (gradient)
      all.push_back(gradient);
    llvm::append_range(all, llvm::make_second_range(changed));
    return all;
  }
  DType dtype() const { return typeOf(targets.front().second).getDtype(); }

  int64_t lanes() const {
    // More lanes than the widest buffer takes at once would split each of its sectors in two.
    int64_t widest = byteWidth(extent().getDtype());
    for (auto [part, argument] : targets)
      widest = std::max<int64_t>(widest, byteWidth(typeOf(argument).getDtype()));
    return extent().getNumElements().knownDivisor() % (16 / widest) == 0 ? 16 / widest : 1;
  }

  /// Updates with equal keys can run the same code.
  std::vector<int64_t> key() const {
    std::vector<int64_t> key = {decays, static_cast<int64_t>(lossPart), lanes(),
                                std::ssize(changed),
                                gradient ? static_cast<int64_t>(extent().getDtype()) : -1};
    for (auto [part, argument] : targets)
      key.push_back(static_cast<int64_t>(typeOf(argument).getDtype()));
    return key;
  }
};

class Updater {
public:
  Updater(func::FuncOp entry, fusion::KernelTable &kernels)
      : entry(entry), exit(entry.front().getTerminator()), kernels(kernels), ports(portsOf(entry)),
        replication(Replication::of(entry->getParentOfType<ModuleOp>())) {}

  void run() {
    std::map<std::vector<int64_t>, SmallVector<Update>> packs;
    int64_t total = 0;
    for (Update &update : takeUpdates()) {
      total += update.size();
      if (update.size() > mostElementsToPack || update.start)
        launch(update);
      else if (update.size() > 0)
        packs[update.key()].push_back(std::move(update));
    }
    for (auto &[key, pack] : packs) {
      llvm::stable_sort(pack,
                        [&](const Update &a, const Update &b) { return timeOf(a) < timeOf(b); });
      launchInPacks(pack, std::max(mostElementsToPack, total / fewestLargePacks));
    }
    exit->setOperands(values);
    setPorts(entry, ports.arguments, results);
  }

private:
  /// Takes the gradients and the coefficients out of the results.
  SmallVector<Update> takeUpdates() {
    for (Operation &op : entry.front().without_terminator()) {
      timeOfStep[&op] = steps.size();
      steps.push_back(&op);
    }
    delayResultsOfCollectives();
    ValuesByPort arguments = argumentsByPort(entry);

    SmallVector<std::pair<Value, Port>, 0> gradients;
    for (auto [value, port] : llvm::zip_equal(exit->getOperands(), ports.results)) {
      if (port.role == Role::Saved && port.name == coefficientsName) {
        coefficients = value;
      } else if (port.role == Role::Gradient) {
        gradients.emplace_back(value, port);
      } else {
        values.push_back(value);
        results.push_back(port);
      }
    }
    require(coefficients && coefficients.getDefiningOp(),
            "run --tcc-build-step and --tcc-fuse first");
    SmallVector<Update> updates;
    for (const auto &[gradient, port] : gradients)
      addUpdates(updates, gradient, port, arguments);
    return updates;
  }

  void delayResultsOfCollectives() {
    auto buckets = llvm::to_vector(entry.getOps<plan::CollectiveOp>());
    for (auto [index, bucket] : llvm::enumerate(buckets))
      timeOfStep[bucket] = index + bucketsOfLag < buckets.size()
                               ? timeOfStep.lookup(buckets[index + bucketsOfLag])
                               : steps.size() - 1;
  }

  /// Takes the new value of an argument out of the results, if it is there.
  Value takeChange(Role role, const std::string &name) {
    auto *port = llvm::find_if(results, [&](const Port &result) {
      return result.role == Role::Update && result.of == role && result.name == name;
    });
    if (port == results.end())
      return {};
    auto *place = values.begin() + (port - results.begin());
    Value value = *place;
    values.erase(place);
    results.erase(port);
    return value;
  }

  void addUpdates(SmallVector<Update> &updates, Value gradient, const Port &port,
                  const ValuesByPort &arguments) {
    auto [lossPart, parameter] = partAndParameter(port);
    Update update{.gradient = gradient, .decays = port.decays, .lossPart = lossPart};
    auto add = [&](Update &to, Value Element::*part, Role role, const std::string &name) {
      auto found = arguments.find({role, name});
      if (found == arguments.end())
        return;
      to.targets.emplace_back(part, cast<BlockArgument>(found->second));
      if (Value value = takeChange(role, name))
        to.changed.emplace_back(part, value);
    };
    bool isStep = kindOf(entry) == EntryKind::Step;
    if (isStep) {
      add(update, &Element::parameter, Role::Parameter, port.name);
      add(update, &Element::master, Role::Optimizer, stateName(master, port.name));
      add(update, &Element::firstMoment, Role::Optimizer, stateName(firstMoment, port.name));
      add(update, &Element::secondMoment, Role::Optimizer, stateName(secondMoment, port.name));
      add(update, &Element::velocity, Role::Optimizer, stateName(velocity, port.name));
    }
    // A step's gradient includes what the other parts have accumulated, and with ranks the first.
    size_t firstIncluded = replication ? 0 : 1;
    if (!isStep || firstIncluded > 0)
      add(update, &Element::accumulator, Role::Optimizer, accumulatorName(lossPart, parameter));
    require(!update.targets.empty(), "the gradient of ", port.name, " has nothing to update");
    if (replication && !update.extent().getNumElements().isConstant())
      update.start = shareOf(typeOf(update.targets.front().second).getNumElements().constantTerm(),
                             replication->fewestRanks)
                         .start;
    updates.push_back(std::move(update));
    for (size_t part = firstIncluded; isStep && Kept + 2 * part < numCoefficients(); ++part) {
      Update clearing;
      add(clearing, &Element::accumulator, Role::Optimizer, accumulatorName(part, parameter));
      if (!clearing.targets.empty())
        updates.push_back(std::move(clearing));
    }
  }

  size_t numCoefficients() const { return typeOf(coefficients).getNumElements().constantTerm(); }

  /// The last step that must come before the update.
  size_t timeOf(const Update &update) const {
    size_t time = 0;
    for (Value input : update.inputs(coefficients))
      time = std::max(time, timeOfStep.lookup(input.getDefiningOp()));
    for (auto [part, argument] : update.targets)
      for (Operation *reader : argument.getUsers())
        time = std::max(time, timeOfStep.lookup(reader));
    return time;
  }

  /// No update may have more than `mostElements`.
  void launchInPacks(ArrayRef<Update> updates, int64_t mostElements) {
    while (!updates.empty()) {
      int64_t elements = 0;
      ArrayRef<Update> pack =
          updates.take_front(mostInOnePack).take_while([&](const Update &update) {
            return (elements += update.size()) <= mostElements;
          });
      launch(pack);
      updates = updates.drop_front(pack.size());
    }
  }

  void launch(ArrayRef<Update> pack) {
    SmallVector<Value> inputs;
    SmallVector<Type> types;
    SmallVector<Location> lines;
    size_t time = 0;
    for (const Update &update : pack) {
      inputs.append(update.inputs(coefficients));
      for (auto [part, argument] : update.targets) {
        inputs.push_back(argument);
        types.push_back(argument.getType());
        const Port &port = ports.arguments[argument.getArgNumber()];
        results.push_back({.role = Role::Update, .name = port.name, .of = port.role});
      }
      lines.push_back(NameLoc::get(StringAttr::get(
          entry.getContext(), results[results.size() - update.targets.size()].name)));
      time = std::max(time, timeOf(update));
    }
    OpBuilder b(entry.getContext());
    b.setInsertionPointAfter(steps[time]);
    auto call = kernel::LaunchOp::create(b, b.getFusedLoc(lines), types,
                                         writeKernel(pack, inputs, types), inputs, ArrayAttr());
    llvm::append_range(values, call.getOutputs());
    if (pack.front().start) {
      Value &parameter = values[values.size() - types.size()];
      parameter =
          plan::CollectiveOp::create(b, call.getLoc(), parameter.getType(), parameter, ValueRange(),
                                     CollectiveKind::GatherShares, RankReduction::Sum)
              .getResult(0);
    }
  }

  FlatSymbolRefAttr writeKernel(ArrayRef<Update> pack, ValueRange inputs, TypeRange outputs) {
    ImplicitLocOpBuilder b(UnknownLoc::get(entry.getContext()), entry.getContext());
    const Update &first = pack.front();
    size_t numTargets = first.targets.size(), numEach = inputs.size() / pack.size();
    Expr bytes = 0;
    SmallVector<int64_t> sizes, overwritten;
    for (auto [instance, update] : llvm::enumerate(pack)) {
      sizes.push_back(update.size());
      Expr elements = update.extent().getNumElements();
      bytes = bytes + (update.gradient ? update.extent().getNumBytes() : 0);
      for (auto [index, target] : llvm::enumerate(update.targets)) {
        overwritten.push_back(static_cast<int64_t>((instance + 1) * numEach - numTargets + index));
        bytes = bytes + 2 * elements * byteWidth(typeOf(target.second).getDtype());
      }
    }
    OwningOpRef<kernel::FuncOp> kernel = kernel::FuncOp::create(
        b, "unnamed", static_cast<int64_t>(inputs.size()), bytes,
        b.getDenseI64ArrayAttr(overwritten),
        pack.size() > 1 ? b.getDenseI64ArrayAttr(sizes) : DenseI64ArrayAttr());
    Block *buffers = b.createBlock(&kernel->getRegion());
    for (Type type :
         llvm::concat<Type>(llvm::to_vector(inputs.getTypes()), llvm::to_vector(outputs)))
      buffers->addArgument(
          kernel::BufferType::get(
              b.getContext(), scalarType(b.getContext(), cast<prim::TensorType>(type).getDtype())),
          b.getLoc());
    Expr largest = first.start ? first.extent().getNumElements() : *llvm::max_element(sizes);
    auto space =
        kernel::SpaceOp::create(b, kernel::Kind::Loop, ShapeRef(largest), first.lanes(), 1);
    b.createBlock(&space.getRegion());
    int64_t numRead = writeBody(b, first, buffers->getArguments().take_front(numEach),
                                buffers->getArguments().slice(inputs.size(), numTargets));
    kernel->setBytes(bytes + numRead * byteWidth(typeOf(coefficients).getDtype()));
    return kernels.add(std::move(kernel));
  }

  /// Returns how many coefficients it reads.
  static int64_t writeBody(ImplicitLocOpBuilder &b, const Update &update,
                           ArrayRef<BlockArgument> inputs, ArrayRef<BlockArgument> outputs) {
    Type wide = scalarType(b.getContext(), computeType(update.dtype()));
    auto elementOf = [](Value buffer) {
      return cast<kernel::BufferType>(buffer.getType()).getElementType();
    };
    auto load = [&](Value buffer, const Expr &map) {
      return convertFloat(b,
                          kernel::LoadOp::create(b, elementOf(buffer), buffer,
                                                 ExprAttr::get(b.getContext(), map), ExprsAttr(),
                                                 ValueRange()),
                          wide);
    };
    Expr position = Expr::symbol("i");
    auto positionIn = [&](Value Element::*part) {
      return part == &Element::parameter ? position + update.start.value_or(0) : position;
    };
    Element before{.gradient = update.gradient ? load(inputs[1], position) : Value()};
    for (auto [target, buffer] : llvm::zip_equal(update.targets, inputs.take_back(outputs.size())))
      if (!llvm::is_contained(llvm::make_first_range(update.changed), target.first))
        before.*target.first = load(buffer, positionIn(target.first));
    for (auto [change, buffer] : llvm::zip_equal(
             update.changed, inputs.drop_back(outputs.size()).take_back(update.changed.size())))
      before.*change.first = load(buffer, position);
    std::map<int64_t, Value> read;
    auto coefficient = [&](int64_t which) {
      which += which >= Kept ? 2 * static_cast<int64_t>(update.lossPart) : 0;
      return read[which] ? read[which] : read[which] = load(inputs[0], which);
    };
    Element after = applyUpdate(b, before, coefficient, elementOf(outputs[0]), update.decays);
    for (auto [target, buffer] : llvm::zip_equal(update.targets, outputs))
      kernel::StoreOp::create(b, convertFloat(b, after.*target.first, elementOf(buffer)), buffer,
                              positionIn(target.first), ValueRange());
    return std::ssize(read);
  }

  func::FuncOp entry;
  Operation *exit;
  fusion::KernelTable &kernels;
  Ports ports;
  std::optional<Replication> replication;
  SmallVector<Operation *> steps;
  /// The step after which its results are there to be used.
  DenseMap<Operation *, size_t> timeOfStep;
  Value coefficients;
  /// The new results.
  SmallVector<Value> values;
  SmallVector<Port> results;
};

} // namespace

struct UpdateParameters : impl::UpdateParametersPassBase<UpdateParameters> {
  void run(ModuleOp program) override {
    fusion::KernelTable kernels(program);
    for (func::FuncOp step : entriesOfKind(program, EntryKind::Step))
      for (func::FuncOp entry : groupOf(step))
        Updater(entry, kernels).run();
  }
};

} // namespace tcc::train
