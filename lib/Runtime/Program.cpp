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
    mark({matmul.a.buffer, matmul.b.buffer, matmul.d, matmul.bias, matmul.c, matmul.sums,
          matmul.aScale, matmul.bScale});
  for (abi::Copy copy : program.copies)
    mark({copy.to, copy.from});
  if (program.version < 3) // Its tables end here.
    return used;
  for (abi::Convolution convolution : program.convolutions)
    mark({convolution.input, convolution.weight, convolution.output});
  for (abi::CustomCall call : program.customCalls)
    for (abi::Table<abi::CustomValue> values : {call.arguments, call.results})
      for (abi::CustomValue value : values)
        mark({value.buffer});
  for (abi::Collective collective : program.collectives)
    for (abi::Transfer transfer : collective.transfers)
      mark({transfer.from, transfer.to});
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
  case abi::StepKind::Custom:
    info.name = program.customCalls[step.index].symbol;
    break;
  case abi::StepKind::Jump:
    info.name = program.jumps[step.index].target > index ? "while" : "repeat";
    break;
  case abi::StepKind::Copy:
    info.name = "copy";
    break;
  case abi::StepKind::Convolution:
    info.name = "convolution";
    break;
  case abi::StepKind::Collective:
    info.name = "collective";
    break;
  case abi::StepKind::Wait:
    info.name = "wait";
    break;
  }
  return info;
}

std::string formatType(DType dtype, const std::vector<int64_t> &shape) {
  return concatenate(nameOf(dtype), formatShape(shape));
}

/// The size that an input has where its symbol is `value`. It saturates.
static int64_t shownSize(const abi::Symbol &symbol, int64_t value) {
  __int128 size = static_cast<__int128>(value) * symbol.scale + symbol.offset;
  return static_cast<int64_t>(std::clamp<__int128>(size, INT64_MIN, INT64_MAX));
}

/// "x.size(1) is 70"
static std::string describeSize(const abi::Program &program, const abi::Symbol &symbol,
                                int64_t size) {
  abi::Port port = program.ports[symbol.port];
  return port.flags & TCC_PORT_NUMBER ? concatenate(port.name, " is ", size)
                                      : concatenate(port.name, ".size(", symbol.dim, ") is ", size);
}

static void requireMultiple(const abi::Program &program, const abi::Symbol &symbol, int64_t size) {
  int64_t step = symbol.scale * std::max<int64_t>(symbol.divisor, 1);
  if ((size % step - symbol.offset % step) % step != 0)
    fail(describeSize(program, symbol, size), ", but must be a multiple of ", step,
         symbol.offset == 0
             ? ""
             : concatenate(symbol.offset > 0 ? " plus " : " minus ", std::abs(symbol.offset)));
}

void Sizes::checkRange(const abi::Symbol &symbol, int64_t value) const {
  int64_t size = shownSize(symbol, value);
  bool isLow = value < symbol.min;
  // Export records a bound of 2 by itself.
  bool isUntraced = isLow && symbol.min == 2 && symbol.scale > 0 && value >= 0;
  if (isLow || value > symbol.max)
    fail(describeSize(program, symbol, size), ", but must be ",
         isLow == (symbol.scale > 0) ? "at least " : "at most ",
         shownSize(symbol, isLow ? symbol.min : symbol.max),
         !isUntraced ? ""
                     : concatenate("; the file does not show that the model does the same at a "
                                   "smaller size. tcc.export finds that out, and --min-size=",
                                   program.ports[symbol.port].name, ":", symbol.dim, "=", size,
                                   " vouches for it"));
  requireMultiple(program, symbol, size);
}

void Sizes::evaluate() {
  slots.resize(program.slotCount);
  size_t count = boundSymbols.size();
  if (isReplicated(program)) {
    for (int64_t elements : program.shares) {
      abi::Share share = abi::shareOf(elements, rank, ranks ? ranks : program.fewestReplicas);
      boundSymbols.insert(boundSymbols.end(), {share.start, share.count});
    }
  }
  if (program.evaluate)
    program.evaluate(boundSymbols.data(), slots.data());
  boundSymbols.resize(count);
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
  evaluate();
  for (abi::Guard guard : program.guards) {
    if ((*this)(guard.holds) != 0)
      continue;
    std::string given;
    for (int64_t i = 0; i < count; ++i)
      given += (i == 0 ? "" : ", ") +
               describeSize(program, program.symbols[i], shownSize(program.symbols[i], symbols[i]));
    fail("the sizes break the model's rule ", guard.rule, ": ", given);
  }
  // The object's arithmetic saturates, and a division may then have made the result smaller.
  auto fits = [&](abi::Size bytes) { return (*this)(bytes) >= 0 && (*this)(bytes) >> 54 == 0; };
  require(fits(program.workspaceBytes) && fits(program.savedBytes),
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
    requireMultiple(program, symbol, shape[symbol.dim]);
    symbols.push_back((shape[symbol.dim] - symbol.offset) / symbol.scale);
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
