#include "kernel/InPlace.h"

using namespace mlir;

namespace tcc::kernel {
namespace {

bool isInLoop(Operation *op) { return cast<SpaceOp>(op->getParentOp()).getKind() == Kind::Loop; }

/// The ops that touch each buffer of a kernel, in all its instances.
class Accesses {
public:
  explicit Accesses(FuncOp kernel) : kernel(kernel), accesses(kernel.getBody()->getNumArguments()) {
    for (BlockArgument buffer : kernel.getBody()->getArguments())
      for (Operation *user : buffer.getUsers())
        add(user, buffer.getArgNumber());
  }

  bool canOverwrite(unsigned input, unsigned output) {
    unsigned written = kernel.getNumInputs() + output;
    Block &buffers = *kernel.getBody();
    if (buffers.getArgument(input).getType() != buffers.getArgument(written).getType())
      return false;
    if (accesses[input].empty())
      return true;
    if (accesses[written].size() != 1)
      return false;
    Access write = accesses[written].front();
    auto store = dyn_cast<StoreOp>(write.op);
    if (!store || !isInLoop(store))
      return false;
    return llvm::all_of(accesses[input], [&](const Access &read) {
      auto load = dyn_cast<LoadOp>(read.op);
      return load && load->getBlock() == store->getBlock() && read.instance == write.instance &&
             load->isBeforeInBlock(store) && load.getMap() == store.getMap();
    });
  }

private:
  struct Access {
    Operation *op;
    size_t instance;
  };

  void add(Operation *op, int64_t buffer) {
    auto space = dyn_cast<SpaceOp>(op->getParentOp());
    if (!space || !space.getInstances()) {
      accesses[buffer].push_back({op, 0});
      return;
    }
    auto lists = space.getInstancesAttr().getAsRange<DenseI64ArrayAttr>();
    ArrayRef<int64_t> named = *lists.begin();
    const int64_t *place = llvm::find(named, buffer);
    for (auto [instance, list] : llvm::enumerate(lists))
      accesses[place == named.end() ? buffer : list[place - named.begin()]].push_back(
          {op, instance});
  }

  FuncOp kernel;
  /// By the number of the argument.
  std::vector<SmallVector<Access, 1>> accesses;
};

ArrayRef<int64_t> orNone(std::optional<ArrayRef<int64_t>> list) {
  return list.value_or(ArrayRef<int64_t>());
}

} // namespace

std::optional<unsigned> FuncOp::getOverwrittenInput(unsigned output) {
  ArrayRef<int64_t> inputs = orNone(getOverwrites());
  return output < inputs.size() && inputs[output] >= 0 ? std::optional<unsigned>(inputs[output])
                                                       : std::nullopt;
}

bool FuncOp::isPartial(unsigned output) { return llvm::is_contained(orNone(getPartial()), output); }

void FuncOp::tie(unsigned input, unsigned output, bool isPartial) {
  SmallVector<int64_t> inputs(orNone(getOverwrites())), partial(orNone(getPartial()));
  inputs.resize(getBody()->getNumArguments() - getNumInputs(), -1);
  inputs[output] = input;
  setOverwrites(inputs);
  if (!isPartial)
    return;
  partial.push_back(output);
  setPartial(partial);
}

bool tryTie(FuncOp kernel, unsigned input, unsigned output, bool isPartial) {
  if (llvm::is_contained(orNone(kernel.getOverwrites()), input))
    return false;
  for (Operation *user : kernel.getBody()->getArgument(kernel.getNumInputs() + output).getUsers())
    if (isa<StoreOp>(user) && isInLoop(user))
      user->moveBefore(user->getBlock(), user->getBlock()->end());
  if (!Accesses(kernel).canOverwrite(input, output))
    return false;
  kernel.tie(input, output, isPartial);
  return true;
}

LogicalResult verifyTies(FuncOp kernel) {
  for (int64_t output : orNone(kernel.getPartial()))
    if (output < 0 || !kernel.getOverwrittenInput(output))
      return kernel.emitOpError("must overwrite an input with each partial output");
  if (!kernel.getOverwrites())
    return success();
  ArrayRef<int64_t> inputs = *kernel.getOverwrites();
  llvm::SmallDenseSet<int64_t> taken;
  auto isFree = [&](int64_t input) {
    return input == -1 ||
           (input >= 0 && input < kernel.getNumInputs() && taken.insert(input).second);
  };
  if (kernel.getNumInputs() + inputs.size() != kernel.getBody()->getNumArguments() ||
      !llvm::all_of(inputs, isFree))
    return kernel.emitOpError("must name a different input, or -1, for each output to overwrite");
  Accesses accesses(kernel);
  for (auto [output, input] : llvm::enumerate(inputs))
    if (input >= 0 && !accesses.canOverwrite(input, output))
      return kernel.emitOpError("cannot overwrite input ")
             << input << ", which it may load after a thread has stored there";
  return success();
}

} // namespace tcc::kernel
