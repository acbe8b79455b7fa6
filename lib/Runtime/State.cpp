#include "State.h"

#include "Failure.h"
#include "HostMemory.h"
#include "Sizes.h"
#include "tcc/Runtime/Hyperparameters.h"
#include "tcc/Support/Convert.h"

#include <array>
#include <bit>

namespace tcc::runtime {
namespace {

tcc_role namespaceOf(const abi::Port &port) {
  return isModuleState(port) ? TCC_ROLE_PARAMETER : static_cast<tcc_role>(port.role);
}

void addToSeed(std::string &randomState, uint64_t amount) {
  uint64_t seed = 0;
  std::memcpy(&seed, randomState.data(), sizeof seed);
  seed += amount;
  std::memcpy(randomState.data(), &seed, sizeof seed);
}

} // namespace

Address State::Tensor::address() const {
  if (!memory && bytes > 0)
    failWith(TCC_NOT_READY, describe(port), " has no memory; bind some with ",
             isState(port) ? "tcc_model_bind_state" : "tcc_model_bind_gradient");
  return memory ? memory->address : 0;
}

void State::Tensor::requireSize(size_t givenBytes) const {
  require(givenBytes == bytes, describe(port), " takes ", bytes, " bytes, not ", givenBytes);
}

void State::Tensor::requireValue() const {
  if (bytes > 0 && !(memory && memory->hasValue))
    failWith(TCC_NOT_READY, describe(port), " has no value; ",
             isModuleState(port) ? "load the weights first"
                                 : "write it or load a checkpoint first");
}

void State::Tensor::bind(Address address, size_t givenBytes, bool hasValue) {
  require(givenBytes == bytes || givenBytes != wholeBytes, describe(port),
          " is sharded, so this rank holds only ", bytes, " of its ", wholeBytes,
          " bytes; a caller that owns whole tensors, as tcc.load does, needs --shard-optimizer in "
          "place of --shard-parameters");
  requireSize(givenBytes);
  require(!isOnHost(), describe(port), " is offloaded to the host, so it cannot be bound");
  require(address != 0 || bytes == 0, "the memory for ", describe(port), " is null");
  require(address % abi::tensorAlignment == 0, "the memory for ", describe(port),
          " is not aligned to ", abi::tensorAlignment, " bytes");
  // Replacing memory with itself must not free it.
  uint64_t revision = memory ? memory->revision.load() : 0;
  if (!memory || memory->address != address) {
    memory = std::make_shared<Memory>();
    memory->address = address;
  }
  memory->hasValue = hasValue;
  memory->revision = revision + 1;
  memory->isExposed = true;
}

State::State(std::shared_ptr<Device> device, std::shared_ptr<Group> group,
             const abi::Program &program, const PortUse &use, uint64_t flags, const State *donor)
    : device(std::move(device)), ranks(std::move(group)), program(program) {
  Sizes constants(program);
  std::vector<Tensor> tensors;
  size_t hostBytes = hostBlockBytes(program);
  for (int64_t index = 0; index < program.ports.count; ++index) {
    abi::Port port = program.ports[index];
    if (!isState(port) && !isParameterGradient(program, port))
      continue;
    size_t bytes = constants.bytesOf(port);
    bool needsValue = bytes > 0 && (use.isTouched(index) || isInStateDict(port));
    Tensor tensor{index, port, constants.shapeOf(port), bytes, needsValue, nullptr, bytes};
    if (tensor.isSharded()) {
      int64_t width = byteWidth(dtypeOf(port));
      abi::Shard shard =
          abi::shardOf(static_cast<int64_t>(bytes) / width, ranks->rank(), ranks->size());
      tensor.offset = shard.start * width;
      tensor.bytes = shard.count * width;
    }
    if (sideOf(port) == Side::Host && !(donor && donor->lend(tensor)))
      hostBytes += tensor.bytes;
    tensors.push_back(std::move(tensor));
  }
  requireHostMemory(hostBytes);

  for (Tensor &tensor : tensors) {
    if (isState(tensor.port)) {
      addState(std::move(tensor), donor);
      continue;
    }
    for (const std::string &name : namesOf(program.ports[tensor.port.primal]))
      gradientByName.emplace(name, gradientTensors.size());
    if (!(flags & TCC_EXTERNAL_GRADIENTS))
      tensor.memory = allocate(tensor);
    gradientTensors.push_back(std::move(tensor));
  }
  if (!(flags & TCC_EXTERNAL_STATE))
    allocateModuleState();
  // The first call may come on a stream that does not wait for the default one.
  this->device->synchronize(nullptr);
}

void State::addState(Tensor tensor, const State *donor) {
  if (donor)
    tensor.memory = donor->lend(tensor);
  if (!tensor.memory && !isModuleState(tensor.port)) {
    tensor.memory = allocate(tensor);
    initialize(tensor);
  }
  for (const std::string &name : namesOf(tensor.port))
    stateByName[namespaceOf(tensor.port)].emplace(name, stateTensors.size());
  stateTensors.push_back(std::move(tensor));
}

void State::allocateModuleState() {
  std::map<int64_t, Tensor *> waiting;
  for (Tensor &tensor : stateTensors)
    if (!tensor.memory)
      waiting[tensor.portIndex] = &tensor;
  for (const std::vector<int64_t> &ports : batchedProjectionPorts(program)) {
    if (!std::ranges::all_of(ports, [&](int64_t port) { return waiting.contains(port); }))
      continue;
    const Tensor &first = *waiting[ports.front()];
    auto block =
        std::make_shared<Allocation>(device, ports.size() * first.bytes, describe(first.port));
    for (size_t place = 0; place < ports.size(); ++place) {
      Tensor &tensor = *waiting.extract(ports[place]).mapped();
      tensor.memory = std::make_shared<Memory>(block, block->address() + place * first.bytes);
    }
  }
  for (auto [port, tensor] : waiting)
    tensor->memory = allocate(*tensor);
}

void State::initialize(const Tensor &tensor) const {
  const abi::Port &port = tensor.port;
  if (port.role == TCC_ROLE_RANDOM)
    return seed(tensor, program.seed);
  if (port.initial == 0) { // Moments are as large as the model, so they are filled in place.
    Device::Scope scope(*device);
    if (tensor.isOnHost())
      std::memset(toPointer(tensor.address()), 0, tensor.bytes);
    else
      device->fill(tensor.address(), 0, tensor.bytes, nullptr);
    tensor.memory->markWritten();
    return;
  }
  TensorView repeated{{DType::F64, tensor.shape, std::vector<int64_t>(tensor.shape.size(), 0)},
                      {reinterpret_cast<const char *>(&port.initial), sizeof port.initial}};
  std::string scratch;
  restore(tensor, denseAs(dtypeOf(port), repeated, scratch));
}

void State::reset(const Tensor &tensor) const {
  device->synchronizeAllStreams();
  initialize(tensor);
  device->synchronize(nullptr);
}

std::shared_ptr<State::Memory> State::allocate(const Tensor &tensor) const {
  auto owned = std::make_shared<Allocation>(device, tensor.bytes, describe(tensor.port),
                                            sideOf(tensor.port));
  return std::make_shared<Memory>(owned, owned->address());
}

std::shared_ptr<State::Memory> State::lend(const Tensor &wanted) const {
  // Export numbers constants, so one name may mean different values in two graphs.
  auto index = stateByName.find(namespaceOf(wanted.port));
  if (wanted.port.role == TCC_ROLE_CONSTANT || index == stateByName.end())
    return nullptr;
  for (const std::string &name : namesOf(wanted.port)) {
    auto found = index->second.find(name);
    if (found == index->second.end())
      continue;
    const Tensor &held = stateTensors[found->second];
    require(held.type() == wanted.type(), "cannot share ", describe(wanted.port), ": it is ",
            wanted.type(), " here and ", held.type(), " in the other model");
    require(held.bytes == wanted.bytes && held.offset == wanted.offset, "cannot share ",
            describe(wanted.port), ": the two models shard it differently");
    require(sideOf(held.port) == sideOf(wanted.port), "cannot share ", describe(wanted.port),
            ": only one of the two models offloads it");
    held.address(); // Sharing memory that is yet to be bound would share nothing.
    return held.memory;
  }
  return nullptr;
}

State::Tensor &State::value(std::string_view name) {
  for (const auto &[role, index] : stateByName)
    if (auto found = index.find(name); found != index.end())
      return stateTensors[found->second];
  fail("the model has no state called '", name, "'");
}

State::Tensor &State::gradient(std::string_view name) {
  auto found = gradientByName.find(name);
  if (found == gradientByName.end())
    fail("the model has no gradient of '", name, "'",
         stateByName[TCC_ROLE_PARAMETER].contains(name) ? "; it needs --mode=grad and requires_grad"
                                                        : ", and no parameter of that name");
  return gradientTensors[found->second];
}

std::vector<const State::Tensor *> State::hyperparameters(std::string_view name) const {
  auto index = stateByName.find(TCC_ROLE_HYPERPARAMETER);
  require(index != stateByName.end(), "the model has no hyper-parameter '", name,
          "'; only --mode=train gives it any");
  if (auto found = index->second.find(name); found != index->second.end())
    return {&stateTensors[found->second]};
  std::vector<const Tensor *> ofGroups;
  std::string valid;
  for (const auto &[each, place] : index->second) {
    valid += (valid.empty() ? "" : ", ") + each;
    if (withoutGroup(each) == name)
      ofGroups.push_back(&stateTensors[place]);
  }
  require(!ofGroups.empty(), "the model has no hyper-parameter '", name, "'; it was compiled with ",
          valid);
  return ofGroups;
}

void State::setHyperparameter(std::string_view name, double value, tcc_stream stream) const {
  std::vector<const Tensor *> tensors = hyperparameters(name);
  checkHyperparameter(name, value);
  Device::Scope scope(*device);
  for (const Tensor *tensor : tensors) {
    device->store(tensor->address(), std::bit_cast<uint64_t>(value), stream);
    tensor->memory->markWritten();
  }
}

double State::getHyperparameter(std::string_view name, tcc_stream stream) const {
  std::optional<double> common;
  for (const Tensor *tensor : hyperparameters(name)) {
    tensor->requireValue();
    double value = 0;
    device->download(&value, tensor->address(), sizeof value, stream);
    require(!common || common == value, "the groups differ in '", name, "'; ask for one, such as '",
            tensor->port.name, "'");
    common = value;
  }
  return common.value();
}

void State::read(const Tensor &tensor, std::span<char> bytes) const {
  tensor.requireSize(bytes.size());
  tensor.requireValue();
  device->synchronizeAllStreams();
  if (ranks)
    ranks->requireAlive();
  if (tensor.isOnHost())
    std::memcpy(bytes.data(), toPointer(tensor.address()), bytes.size());
  else
    device->download(bytes.data(), tensor.address(), bytes.size(), nullptr);
}

std::optional<int64_t> State::counter(std::string_view name) const {
  auto found = std::ranges::find_if(stateTensors, [&](const Tensor &tensor) {
    return tensor.port.role == TCC_ROLE_OPTIMIZER && tensor.port.name == name;
  });
  if (found == stateTensors.end())
    return std::nullopt;
  int64_t value = 0;
  read(*found, {reinterpret_cast<char *>(&value), sizeof value});
  return value;
}

void State::write(const Tensor &tensor, std::string_view bytes) const {
  tensor.requireSize(bytes.size());
  if (bytes.empty())
    return;
  device->synchronizeAllStreams();
  if (tensor.isOnHost())
    std::memcpy(toPointer(tensor.address()), bytes.data(), bytes.size());
  else
    device->upload(tensor.address(), bytes.data(), bytes.size(), nullptr);
  tensor.memory->markWritten();
}

uint64_t State::seedOffset() const {
  constexpr uint64_t goldenRatio = 0x9e3779b97f4a7c15; // No two small seeds then share a stream.
  return hasReplicas() ? goldenRatio * ranks->rank() : 0;
}

std::string State::store(const Tensor &tensor) const {
  std::string bytes(tensor.bytes, '\0');
  read(tensor, bytes);
  if (tensor.port.role == TCC_ROLE_RANDOM)
    addToSeed(bytes, -seedOffset());
  return bytes;
}

void State::restore(const Tensor &tensor, std::string_view stored) const {
  if (tensor.port.role != TCC_ROLE_RANDOM)
    return write(tensor, stored.substr(tensor.offset, tensor.bytes));
  std::string own(stored);
  addToSeed(own, seedOffset());
  write(tensor, own);
}

void State::seed(const Tensor &tensor, uint64_t seed) const {
  std::array<uint64_t, 2> seedAndOffset = {seed + seedOffset(), 0};
  write(tensor, {reinterpret_cast<const char *>(seedAndOffset.data()), sizeof seedAndOffset});
}

void State::seed(uint64_t seed) const {
  for (const Tensor &tensor : stateTensors)
    if (tensor.port.role == TCC_ROLE_RANDOM)
      this->seed(tensor, seed);
}

} // namespace tcc::runtime
