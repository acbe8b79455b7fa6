// A traced rule is applied by copying its function's ops to where the update is being built.
#include "TracedRule.h"

#include "prim/Rewrite.h"
#include "tcc/Support/Error.h"
#include "tcc/Train/TracedUpdate.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace tcc::prim;

namespace tcc::train {
namespace {

bool isScalar(Value value) { return typeOf(value).getNumElements() == 1; }

/// Whether `op` gives its operand's elements in their order, or repeats its only one.
bool keepsOrder(Operation *op) {
  return isa<ReshapeOp, MaterializeOp>(op) || (isa<BroadcastOp>(op) && isScalar(op->getOperand(0)));
}

/// What `op`, which is elementwise, gives for a shard of these sizes.
Tensor copyForShard(prim::Builder &b, Operation *op, IRMapping &mapping, ShapeRef sizes) {
  prim::TensorType type = typeOf(op->getResult(0)).with(sizes);
  if (keepsOrder(op)) {
    Tensor input = b.use(mapping.lookup(op->getOperand(0)));
    return isScalar(op->getOperand(0)) ? broadcast(reshape(input, {}), sizes) : input;
  }
  Value copy = b.clone(*op, mapping)->getResult(0);
  copy.setType(type);
  return b.use(copy);
}

class TracedUpdate {
public:
  explicit TracedUpdate(func::FuncOp function) : body(&function.front()) {
    requirePrimitives(function);
    Ports ports = portsOf(function);
    require(ports.arguments.size() >= 2 && ports.arguments[0].role == Role::Parameter &&
                typeOf(body->getArgument(0)) == typeOf(body->getArgument(1)),
            "a traced update must take a parameter and its gradient first");
    auto isAmong = [&](const auto &attribute, const Port &port) {
      return llvm::is_contained(attribute.of(function),
                                StringAttr::get(function.getContext(), port.name));
    };
    own.push_back(takeResult(body->getArgument(0)));
    for (BlockArgument argument : body->getArguments().drop_front(2)) {
      const Port &port = ports.arguments[argument.getArgNumber()];
      prim::TensorType type = typeOf(argument);
      bool hasSameSizes = type.getSizes() == parameterType().getSizes();
      StateKind kind{port.name, Shape(type.getSizes()), type.getDtype(),
                     hasSameSizes && isAmong(momentsAttribute, port)};
      if (port.role == Role::Random) {
        random = argument;
        rule.draws = static_cast<int64_t>(llvm::range_size(body->getOps<RandomOp>()));
      } else if (port.role == Role::Hyperparameter) {
        rule.hyperparameters.push_back({port.name, port.initial});
        scalars.emplace_back(argument, port.name);
      } else if (port.role == Role::Hidden) {
        scalars.emplace_back(argument, port.name);
      } else if (isAmong(sharedAttribute, port)) {
        rule.shared.push_back(kind);
        scalars.emplace_back(argument, port.name);
        shared.push_back(takeResult(argument));
      } else {
        if (hasSameSizes)
          kind.sizes.reset();
        if (isAmong(likeParameterAttribute, port))
          kind.dtype.reset();
        rule.state.push_back(kind);
        own.push_back(takeResult(argument));
      }
    }
    findWhatIsShared();
  }

  OptimizerRule finish() const {
    OptimizerRule whole = rule;
    whole.isElementwise = isElementwise();
    for (auto assertion : body->getOps<CheckIndexOp>())
      whole.failsAt = assertion.getLoc();
    whole.update = [*this](const Weights &before, Tensor gradient, const Hyperparameters &given,
                           bool) { return update(before, gradient, given); };
    whole.advance = [*this](const Hyperparameters &given) {
      IRMapping mapping = withScalars(given);
      return copy(given.step.builder(), mapping, shared, /*isShared=*/true, std::nullopt);
    };
    return whole;
  }

private:
  struct Change {
    Value before, after;
  };

  prim::TensorType parameterType() const { return typeOf(body->getArgument(0)); }

  Change takeResult(Value argument) {
    ValueRange results = body->getTerminator()->getOperands();
    size_t place = own.size() + shared.size();
    require(place < results.size() && results[place].getType() == argument.getType(),
            "a traced update must return its parameter and each piece of its state");
    return {argument, results[place]};
  }

  void findWhatIsShared() {
    ofParameter.insert(body->getArgument(1));
    ofParameter.insert(random);
    for (const Change &change : own)
      ofParameter.insert(change.before);
    for (Operation &op : body->without_terminator())
      if (llvm::any_of(op.getOperands(), [&](Value x) { return ofParameter.contains(x); }))
        ofParameter.insert_range(op.getResults());
    for (const Change &change : shared)
      require(isScalar(change.before) && !ofParameter.contains(change.after),
              "the shared state of a traced update must be scalars that no parameter affects");
  }

  bool isElementwise() const {
    if (llvm::any_of(rule.state, [](const StateKind &kind) { return kind.sizes.has_value(); }))
      return false;
    return llvm::all_of(body->without_terminator(), [&](Operation &op) {
      if (llvm::all_of(op.getOperands(), isScalar) && llvm::all_of(op.getResults(), isScalar))
        return true;
      return (isa<Elementwise, ConstantOp>(op) || keepsOrder(&op)) &&
             typeOf(op.getResult(0)).getNumElements() == parameterType().getNumElements();
    });
  }

  IRMapping withScalars(const Hyperparameters &given) const {
    IRMapping mapping;
    for (const auto &[argument, name] : scalars) {
      Tensor scalar = given.byName.lookup(name);
      require(scalar && scalar.dtype() == typeOf(argument).getDtype(), "a traced update takes '",
              name, "', which the step does not have in that type");
      mapping.map(argument, reshape(scalar, typeOf(argument).getSizes()).value());
    }
    return mapping;
  }

  Weights update(const Weights &before, Tensor gradient, const Hyperparameters &given) const {
    IRMapping mapping = withScalars(given);
    auto pass = [&](Value argument, Tensor x) {
      mapping.map(argument, convert(x, typeOf(argument).getDtype()).value());
    };
    pass(own.front().before, before.parameter);
    pass(body->getArgument(1), gradient);
    if (random)
      pass(random, given.random);
    for (auto [change, x] : llvm::zip_equal(llvm::drop_begin(own), before.state))
      pass(change.before, x);
    std::optional<Shape> shard;
    if (before.parameter.sizes() != parameterType().getSizes())
      shard = Shape(before.parameter.sizes());
    SmallVector<Tensor> after = copy(gradient.builder(), mapping, own, /*isShared=*/false, shard);
    return {widen(after.front()), llvm::map_to_vector<2>(llvm::drop_begin(after), widen)};
  }

  /// Copies what the changes need, and the assertions that are shared or that are not.
  SmallVector<Tensor> copy(prim::Builder &b, IRMapping &mapping, ArrayRef<Change> changes,
                           bool isShared, const std::optional<Shape> &shard) const {
    DenseSet<Value> needed;
    for (const Change &change : changes)
      needed.insert(change.after);
    for (Operation &op : llvm::reverse(body->without_terminator())) {
      if (isa<CheckIndexOp>(op) && isShared != anyResultIn(&op, ofParameter))
        needed.insert_range(op.getResults());
      if (anyResultIn(&op, needed))
        needed.insert_range(op.getOperands());
    }
    for (Operation &op : body->without_terminator()) {
      if (!anyResultIn(&op, needed))
        continue;
      if (shard && !isScalar(op.getResult(0)))
        mapping.map(op.getResult(0), copyForShard(b, &op, mapping, *shard).value());
      else
        b.clone(op, mapping);
    }
    return llvm::map_to_vector(
        changes, [&](const Change &change) { return b.use(mapping.lookup(change.after)); });
  }

  Block *body;
  /// Null if the function draws nothing.
  Value random;
  OptimizerRule rule;
  /// `own` has the parameter and then its state.
  SmallVector<Change> own, shared;
  /// The hyper-parameters, the shared state and what is gathered, by name.
  SmallVector<std::pair<Value, std::string>> scalars;
  /// What differs from one parameter to the next.
  DenseSet<Value> ofParameter;
};

} // namespace

OptimizerRule tracedRule(func::FuncOp function) { return TracedUpdate(function).finish(); }

func::FuncOp gatheringOf(ModuleOp program) {
  for (func::FuncOp function : tracedUpdatesOf(program))
    if (gathersAttribute.isOn(function))
      return function;
  return {};
}

bool takesGradients(func::FuncOp gathering) {
  return llvm::any_of(portsOf(gathering).arguments,
                      [](const Port &port) { return port.role == Role::Gradient; });
}

llvm::StringMap<Tensor>
gatherScalars(prim::Builder &b, func::FuncOp gathering,
              function_ref<Tensor(const Port &, prim::TensorType)> argumentFor) {
  requirePrimitives(gathering);
  Ports ports = portsOf(gathering);
  IRMapping mapping;
  for (auto [argument, port] : llvm::zip_equal(gathering.getArguments(), ports.arguments)) {
    Tensor given = argumentFor(port, typeOf(argument));
    require(given.type() == typeOf(argument), "the optimizer takes '", port.name,
            "' as another type");
    mapping.map(argument, given.value());
  }
  for (Operation &op : gathering.front().without_terminator())
    b.clone(op, mapping);
  llvm::StringMap<Tensor> scalars;
  for (auto [result, port] :
       llvm::zip_equal(gathering.front().getTerminator()->getOperands(), ports.results))
    scalars[port.name] = reshape(b.use(mapping.lookup(result)), {});
  return scalars;
}

} // namespace tcc::train
