#include "Program.h"

#include "Failure.h"
#include "tcc/Support/TensorLayout.h"

#include <array>
#include <map>

namespace tcc::runtime {

const abi::Program &tablesOf(const tcc_program *program) {
  require(program != nullptr, "the program is null");
  const auto &tables = *reinterpret_cast<const abi::Program *>(program);
  require(tables.magic == abi::magic, "the program pointer leads to no compiled model");
  if (tables.version < 1 || tables.version > abi::version)
    failWith(TCC_INCOMPATIBLE, "the object has format version ", tables.version,
             ", but this runtime reads up to version ", abi::version,
             "; link with the runtime of the tcc that compiled it");
  return tables;
}

bool isModuleState(const abi::Port &port) {
  return port.role == TCC_ROLE_PARAMETER || port.role == TCC_ROLE_BUFFER ||
         port.role == TCC_ROLE_CONSTANT;
}

bool isState(const abi::Port &port) {
  return isModuleState(port) || port.role == TCC_ROLE_RANDOM || port.role == TCC_ROLE_OPTIMIZER ||
         port.role == TCC_ROLE_HYPERPARAMETER;
}

bool isParameterGradient(const abi::Program &program, const abi::Port &port) {
  return port.role == TCC_ROLE_GRADIENT && isState(program.ports[port.primal]);
}

bool isInStateDict(const abi::Port &port) {
  return (port.role == TCC_ROLE_PARAMETER || port.role == TCC_ROLE_BUFFER) &&
         !(port.flags & TCC_PORT_NOT_PERSISTENT);
}

std::vector<bool> portsInUse(const abi::Program &program) {
  std::vector<bool> used(program.ports.count);
  auto mark = [&](std::initializer_list<abi::Buffer> buffers) {
    for (const abi::Buffer &buffer : buffers)
      if (buffer.space == abi::Space::Port)
        used.at(buffer.port) = true;
  };
  for (abi::Launch launch : program.launches)
    for (abi::Buffer buffer : launch.buffers)
      mark({buffer});
  for (abi::Matmul matmul : program.matmuls)
    mark({matmul.a.buffer, matmul.b.buffer, matmul.d, matmul.bias, matmul.c, matmul.sums});
  for (abi::Copy copy : program.copies)
    mark({copy.to, copy.from});
  return used;
}

std::vector<std::vector<int64_t>> siblingPorts(const abi::Program &program) {
  std::vector<int64_t> next(program.ports.count, abi::none);
  std::vector<bool> follows(program.ports.count);
  auto link = [&](const abi::Buffer &first, const abi::Buffer &second) {
    if (first.space == abi::Space::Port) {
      next[first.port] = second.port;
      follows[second.port] = true;
    }
  };
  for (int64_t index = 1; index < program.matmuls.count; ++index) {
    if (abi::Matmul matmul = program.matmuls[index]; matmul.joined) {
      link(program.matmuls[index - 1].b.buffer, matmul.b.buffer);
      link(program.matmuls[index - 1].bias, matmul.bias);
    }
  }
  std::vector<std::vector<int64_t>> runs;
  for (int64_t first = 0; first < program.ports.count; ++first) {
    if (follows[first] || next[first] == abi::none)
      continue;
    runs.emplace_back();
    for (int64_t port = first; port != abi::none; port = next[port])
      runs.back().push_back(port);
  }
  return runs;
}

std::vector<std::string> namesOf(const abi::Port &port) {
  std::vector<std::string> names = {port.name};
  for (const char *alias : port.aliases)
    names.emplace_back(alias);
  return names;
}

std::string describe(const abi::Port &port) {
  static constexpr std::array roles = {"input",
                                       "parameter",
                                       "buffer",
                                       "constant",
                                       "random state",
                                       "output",
                                       "the gradient of output",
                                       "the gradient of",
                                       "optimizer state",
                                       "hyper-parameter"};
  return concatenate(roles.at(port.role), " '", port.name, "'");
}

tcc_step_info describeStep(const abi::Program &program, const abi::Entry &entry, int64_t index) {
  abi::Step step = entry.steps[index];
  tcc_step_info info{.modules = static_cast<const char *const *>(step.modules.data),
                     .module_count = static_cast<int>(step.modules.count),
                     .lines = static_cast<const char *const *>(step.lines.data),
                     .line_count = static_cast<int>(step.lines.count)};
  if (info.line_count == 0 && step.source) { // The first format has just this line.
    const char *row = static_cast<const char *>(entry.steps.data) + index * entry.steps.stride;
    info.lines = reinterpret_cast<const char *const *>(row + offsetof(abi::Step, source));
    info.line_count = 1;
  }
  switch (step.kind) {
  case abi::StepKind::Launch:
    info.name = program.kernels[program.launches[step.index].kernel].name;
    break;
  case abi::StepKind::Matmul:
    info.name = "matmul";
    break;
  case abi::StepKind::Copy:
    info.name = "copy";
    break;
  }
  return info;
}

std::string formatType(DType dtype, const std::vector<int64_t> &shape) {
  return concatenate(nameOf(dtype), formatShape(shape));
}

void Sizes::checkRange(const abi::Symbol &symbol, int64_t value) const {
  auto reject = [&](std::string_view rule, int64_t limit) {
    fail("size ", symbol.name, " (from dimension ", symbol.dim, " of ",
         describe(program.ports[symbol.port]), ") is ", value, ", but must be ", rule, " ", limit);
  };
  if (value < symbol.min)
    reject("at least", symbol.min);
  if (value > symbol.max)
    reject("at most", symbol.max);
  if (symbol.divisor > 1 && value % symbol.divisor != 0)
    reject("a multiple of", symbol.divisor);
}

void Sizes::bind(const int64_t *symbols) {
  int64_t count = program.symbols.count;
  require(symbols != nullptr || count == 0, "the model has dynamic shapes, but sizes is null");
  if (bound && std::equal(boundSymbols.begin(), boundSymbols.end(), symbols))
    return;
  bound = false;
  for (int64_t i = 0; i < count; ++i)
    checkRange(program.symbols[i], symbols[i]);
  boundSymbols.assign(symbols, symbols + count);
  slots.resize(program.slotCount);
  if (program.evaluate)
    program.evaluate(symbols, slots.data());
  for (abi::Guard guard : program.guards)
    if ((*this)(guard.holds) == 0)
      fail("the sizes ", formatShape(boundSymbols), " break the model's rule ", guard.rule);
  require((*this)(program.workspaceBytes) >= 0 && (*this)(program.savedBytes) >= 0,
          "the sizes are too large: the memory they need does not fit in 64 bits");
  bound = true;
}

std::vector<int64_t> Sizes::shapeOf(const abi::Port &port) const {
  std::vector<int64_t> shape;
  for (abi::Size size : port.shape)
    shape.push_back((*this)(size));
  return shape;
}

size_t Sizes::bytesOf(const abi::Port &port) const {
  int64_t bytes = byteWidth(dtypeOf(port));
  for (abi::Size size : port.shape)
    if ((*this)(size) < 0 || __builtin_mul_overflow(bytes, (*this)(size), &bytes))
      fail("the size of ", describe(port), " does not fit in 64 bits");
  return bytes;
}

std::vector<int64_t> inferSymbols(const abi::Program &program,
                                  const std::vector<std::vector<int64_t>> &inputShapes) {
  std::map<int64_t, std::vector<int64_t>> shapeOfPort;
  for (int64_t index = 0; index < program.ports.count; ++index)
    if (program.ports[index].role == TCC_ROLE_INPUT)
      shapeOfPort.emplace(index, inputShapes.at(shapeOfPort.size()));

  std::vector<int64_t> symbols;
  for (abi::Symbol symbol : program.symbols) {
    abi::Port port = program.ports[symbol.port];
    const std::vector<int64_t> &shape = shapeOfPort.at(symbol.port);
    require(std::ssize(shape) == port.shape.count, describe(port), " has shape ",
            formatShape(shape), ", but the model takes ", port.shape.count, " dimensions");
    int64_t scaled = shape[symbol.dim] - symbol.offset;
    require(scaled % symbol.scale == 0, "dimension ", symbol.dim, " of ", describe(port), " is ",
            shape[symbol.dim], ", but must be ", symbol.scale, " * ", symbol.name, " + ",
            symbol.offset);
    symbols.push_back(scaled / symbol.scale);
  }

  Sizes sizes(program);
  sizes.bind(symbols.data());
  for (const auto &[index, shape] : shapeOfPort) {
    std::vector<int64_t> expected = sizes.shapeOf(program.ports[index]);
    require(shape == expected, describe(program.ports[index]), " has shape ", formatShape(shape),
            ", but the model takes ", formatShape(expected),
            symbols.empty() ? "; export it with inputs of the shape to run"
                            : ", given the other sizes");
  }
  return symbols;
}

} // namespace tcc::runtime
