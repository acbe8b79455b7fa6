/// The C API: what an object says about itself, without a device.
#include "Api.h"
#include "Step.h"
#include "Weights/WeightFit.h"

using namespace tcc;
using namespace tcc::runtime;

// NOLINTBEGIN(readability-identifier-naming): the names are those of the C header.

namespace {

static_assert(TCC_BOOL == static_cast<int>(DType::Bool) &&
              TCC_F16 == static_cast<int>(DType::F16) &&
              TCC_F8E5M2 == static_cast<int>(DType::F8E5M2));

/// The length of one of the program's tables, or 0 if the program is unusable.
template <typename T> int countOf(const tcc_program *program, abi::Table<T> abi::Program::*table) {
  int count = 0;
  guarded([&] { count = static_cast<int>((tablesOf(program).*table).count); });
  return count;
}

void inferSizes(const abi::Program &tables, abi::Owner scope, const int *input_ranks,
                const int64_t *const *input_shapes, int64_t *out_sizes) {
  std::vector<std::vector<int64_t>> shapes;
  for (abi::Port port : tables.ports) {
    if (port.role != TCC_ROLE_INPUT || !covers(scope, port.entry))
      continue;
    int rank = TCC_NOT_NULL(input_ranks)[shapes.size()];
    const int64_t *shape = TCC_NOT_NULL(input_shapes)[shapes.size()];
    require(rank == 0 || (rank > 0 && shape), describe(port), " is given no shape");
    shapes.emplace_back(shape, shape + rank);
  }
  std::vector<int64_t> symbols = inferSymbols(tables, scope, shapes);
  if (!symbols.empty())
    std::ranges::copy(symbols, TCC_NOT_NULL(out_sizes));
}

/// What is enough on each device that the program has code for.
template <typename Measure>
tcc_memory_info mostMemory(const tcc_program *program, Measure measure) {
  abi::Program tables = tablesOf(program);
  tcc_memory_info most = measure(tables);
  if (tables.forCpu) {
    tcc_memory_info other = measure(tablesOf(tcc_program_for_backend(program, TCC_BACKEND_CPU)));
    most.workspace_bytes = std::max(most.workspace_bytes, other.workspace_bytes);
    most.saved_bytes = std::max(most.saved_bytes, other.saved_bytes);
  }
  return most;
}

} // namespace

const tcc_program *tcc_program_for_backend(const tcc_program *program, tcc_backend backend) {
  const tcc_program *part = nullptr;
  guarded([&] {
    abi::Program tables = tablesOf(program);
    bool wantsCpu = backend == TCC_BACKEND_CPU;
    if (tables.forCpu)
      part = reinterpret_cast<const tcc_program *>(wantsCpu ? tables.forCpu : tables.forGpu);
    else if ((tables.isForCpu != 0) == wantsCpu)
      part = program;
  });
  return part;
}

int tcc_program_uses_ranks(const tcc_program *program) {
  bool uses = false;
  guarded([&] { uses = usesRanks(tablesOf(program)); });
  return uses;
}

int tcc_program_can_fault(const tcc_program *program) {
  bool can = true;
  guarded([&] {
    abi::Program tables = tablesOf(program);
    can = !tables.neverFaults || (tables.forCpu && !tables.forCpu->neverFaults);
  });
  return can;
}

uint64_t tcc_program_seed(const tcc_program *program) {
  uint64_t seed = 0;
  guarded([&] { seed = tablesOf(program).seed; });
  return seed;
}

const char *tcc_program_setting(const tcc_program *program, const char *flag) {
  const char *value = nullptr;
  guarded([&] {
    abi::Program tables = tablesOf(program);
    for (abi::Setting setting : tables.settings)
      if (std::string_view(TCC_NOT_NULL(flag)) == setting.flag)
        value = setting.value;
  });
  return value;
}

int tcc_program_port_count(const tcc_program *program) {
  return countOf(program, &abi::Program::ports);
}

int tcc_program_entry_count(const tcc_program *program) {
  return countOf(program, &abi::Program::entries);
}

int tcc_program_size_count(const tcc_program *program) {
  return countOf(program, &abi::Program::symbols);
}

tcc_status tcc_program_port(const tcc_program *program, int port, tcc_port_info *out_info) {
  return guarded([&] {
    abi::Port found = elementOf(tablesOf(program).ports, port, "port");
    deliver(out_info,
            {.name = found.name,
             .aliases = static_cast<const char *const *>(found.aliases.data),
             .alias_count = static_cast<int>(found.aliases.count),
             .role = static_cast<tcc_role>(found.role),
             .dtype = static_cast<tcc_dtype>(found.dtype),
             .rank = static_cast<int>(found.shape.count),
             .flags = static_cast<int>(found.flags),
             .primal = static_cast<int>(found.primal),
             .position = found.role == TCC_ROLE_OUTPUT ? static_cast<int>(found.position) : -1});
  });
}

tcc_status tcc_program_entry(const tcc_program *program, int entry, tcc_entry_info *out_info) {
  return guarded([&] {
    abi::Entry found = entryOf(tablesOf(program), entry);
    deliver(out_info, {.name = found.name,
                       .argument_count = static_cast<int>(found.arguments.count),
                       .step_count = static_cast<int>(found.steps.count),
                       .kind = static_cast<tcc_entry_kind>(found.kind),
                       .primary = static_cast<int>(found.primary)});
  });
}

tcc_status tcc_program_argument(const tcc_program *program, int entry, int argument,
                                int *out_port) {
  return guarded([&] {
    abi::Entry found = elementOf(tablesOf(program).entries, entry, "entry");
    *TCC_NOT_NULL(out_port) =
        static_cast<int>(elementOf(found.arguments, argument, "argument").port);
  });
}

tcc_status tcc_program_entry_ports(const tcc_program *program, int entry, int *out_has) {
  return guarded([&] {
    abi::Program tables = tablesOf(program);
    abi::Owner scope = scopeOf(entryOf(tables, entry));
    PortUse use(tables);
    for (int64_t port = 0; port < tables.ports.count; ++port)
      TCC_NOT_NULL(out_has)[port] = use.has(scope, port);
  });
}

tcc_status tcc_program_entry_updates(const tcc_program *program, int entry, int *out_updates) {
  return guarded([&] {
    abi::Program tables = tablesOf(program);
    std::ranges::copy(updatedPorts(tables, scopeOf(entryOf(tables, entry))),
                      TCC_NOT_NULL(out_updates));
  });
}

tcc_status tcc_program_step(const tcc_program *program, int entry, int step,
                            tcc_step_info *out_info) {
  return guarded([&] {
    abi::Program tables = tablesOf(program);
    abi::Step record = elementOf(elementOf(tables.entries, entry, "entry").steps, step, "step");
    deliver(out_info, describeStep(record, *makeStep(tables, entry, step)));
  });
}

tcc_status tcc_program_infer_sizes(const tcc_program *program, const int *input_ranks,
                                   const int64_t *const *input_shapes, int64_t *out_sizes) {
  return guarded([&] {
    inferSizes(tablesOf(program), abi::everyEntry, input_ranks, input_shapes, out_sizes);
  });
}

tcc_status tcc_program_entry_infer_sizes(const tcc_program *program, int entry,
                                         const int *input_ranks, const int64_t *const *input_shapes,
                                         int64_t *out_sizes) {
  return guarded([&] {
    abi::Program tables = tablesOf(program);
    inferSizes(tables, scopeOf(entryOf(tables, entry)), input_ranks, input_shapes, out_sizes);
  });
}

tcc_status tcc_program_port_shape(const tcc_program *program, int port, const int64_t *sizes,
                                  int64_t *out_shape, size_t *out_bytes) {
  return guarded([&] {
    abi::Program tables = tablesOf(program);
    abi::Port found = elementOf(tables.ports, port, "port");
    bool isFixed = true;
    for (abi::Size size : found.shape)
      isFixed &= size >= 0;
    bool isHeld = isState(found) || isParameterGradient(tables, found);
    Sizes values(tables);
    if (!isFixed || (sizes && !isHeld))
      values.bind(sizes, found.entry);
    if (out_shape)
      std::ranges::copy(values.shapeOf(found), out_shape);
    if (out_bytes)
      *out_bytes = values.bytesOf(found);
  });
}

tcc_status tcc_program_memory(const tcc_program *program, const int64_t *sizes,
                              tcc_memory_info *out_info) {
  return guarded([&] {
    deliver(out_info, mostMemory(program, [&](const abi::Program &tables) {
              Sizes values(tables);
              values.bind(sizes);
              return values.largestMemory();
            }));
  });
}

tcc_status tcc_program_entry_memory(const tcc_program *program, int entry, const int64_t *sizes,
                                    tcc_memory_info *out_info) {
  return guarded([&] {
    deliver(out_info, mostMemory(program, [&](const abi::Program &tables) {
              abi::Entry found = entryOf(tables, entry);
              Sizes values(tables);
              values.bind(sizes, scopeOf(found));
              return tcc_memory_info{
                  .workspace_bytes = static_cast<size_t>(values(found.memory.workspaceBytes)),
                  .saved_bytes = static_cast<size_t>(values(found.memory.savedBytes)),
                  .host_bytes = static_cast<size_t>(found.hostBytes)};
            }));
  });
}

tcc_status tcc_program_match_weights(const tcc_program *program, const char *const *names,
                                     int count, uint64_t flags, int *out_ports) {
  return guarded([&] {
    requireWeightFlags(flags);
    abi::Program tables = tablesOf(program);
    auto given = textsOf<std::string>(names, count, "a name");
    std::vector<int64_t> ports = failingWith(TCC_BAD_WEIGHTS, [&] {
      return matchWeights(tables, given, (flags & TCC_WEIGHTS_PARTIAL) != 0);
    });
    if (!ports.empty())
      std::ranges::copy(ports, TCC_NOT_NULL(out_ports));
  });
}

// NOLINTEND(readability-identifier-naming)
