/// The C API: checks pointers, and turns exceptions into statuses.
#include "Distributed/Launcher.h"
#include "Failure.h"
#include "Model.h"
#include "Weights/Checkpoint.h"
#include "Weights/WeightFit.h"
#include "Weights/Weights.h"
#include "tcc/Runtime/Ranks.h"

#include <mutex>

using namespace tcc;
using namespace tcc::runtime;

// NOLINTBEGIN(readability-identifier-naming): the names are those of the C header.

static_assert(TCC_BOOL == static_cast<int>(DType::Bool) &&
              TCC_F16 == static_cast<int>(DType::F16) &&
              TCC_F8E5M2 == static_cast<int>(DType::F8E5M2));

struct tcc_model : Model {
  using Model::Model;
  /// Held by the thread that is in a function of the model. A custom op may call back.
  mutable std::recursive_mutex user;
};

namespace {

thread_local std::string lastError;

tcc_status report(tcc_status status, const char *message) noexcept {
  try {
    lastError = message;
  } catch (const std::bad_alloc &) {
    lastError.clear();
  }
  return status;
}

template <typename Body> tcc_status guarded(Body body) noexcept {
  try {
    body();
    return TCC_OK;
  } catch (const Failure &failure) {
    return report(failure.status, failure.what());
  } catch (const Error &error) {
    return report(TCC_INVALID_ARGUMENT, error.what());
  } catch (const std::bad_alloc &) {
    return report(TCC_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception &error) {
    return report(TCC_INTERNAL_ERROR, error.what());
  }
}

template <typename T> T *notNull(T *pointer, const char *name) {
  require(pointer != nullptr, name, " is null");
  return pointer;
}
#define TCC_NOT_NULL(pointer) notNull(pointer, #pointer)

template <typename Body> tcc_status exclusively(const tcc_model *model, Body body) noexcept {
  return guarded([&] {
    std::unique_lock lock(TCC_NOT_NULL(model)->user, std::try_to_lock);
    if (!lock)
      failWith(TCC_IN_USE, "another thread is using this model; let one thread at a time call it, "
                           "or give each a model of its own with share_state");
    body();
  });
}

/// Fills as much of the caller's struct as both sides know.
template <typename Info> void deliver(Info *out_info, Info info) {
  info.struct_size = TCC_NOT_NULL(out_info)->struct_size;
  require(info.struct_size > sizeof(size_t), "struct_size is not set");
  std::memcpy(out_info, &info, std::min(info.struct_size, sizeof info));
}

/// As much of the caller's struct as both sides know, and else the defaults.
template <typename Options>
Options overlay(Options defaults, const Options *given, const char *initializer) {
  if (given) {
    require(given->struct_size > sizeof(size_t), "start the options from ", initializer);
    std::memcpy(&defaults, given, std::min(given->struct_size, sizeof defaults));
  }
  return defaults;
}

tcc_options readOptions(const tcc_options *given) {
  auto options = overlay<tcc_options>(TCC_OPTIONS_INIT, given, "TCC_OPTIONS_INIT");
  constexpr uint64_t known =
      TCC_EXTERNAL_STATE | TCC_EXTERNAL_GRADIENTS | TCC_EXTERNAL_WORKSPACE | TCC_NO_GRAPHS;
  require((options.flags & ~known) == 0, "the options have flags that this runtime does not know");
  return options;
}

template <typename T> T elementOf(const abi::Table<T> &table, int index, const char *kind) {
  require(index >= 0 && index < table.count, "there is no ", kind, " ", index);
  return table[index];
}

/// The length of one of the program's tables, or 0 if the program is unusable.
template <typename T> int countOf(const tcc_program *program, abi::Table<T> abi::Program::*table) {
  int count = 0;
  guarded([&] { count = static_cast<int>((tablesOf(program).*table).count); });
  return count;
}

Sizes sizesOf(const tcc_program *program, const int64_t *symbols) {
  Sizes sizes(tablesOf(program));
  sizes.bind(symbols);
  return sizes;
}

Device &deviceOf(tcc_device *device) { return *TCC_NOT_NULL(device)->shared; }

State &stateOf(const tcc_model *model) {
  return const_cast<tcc_model *>(TCC_NOT_NULL(model))->state();
}

void locate(const State::Tensor &tensor, void **out_memory, size_t *out_bytes) {
  *TCC_NOT_NULL(out_memory) = toPointer(tensor.address());
  if (out_bytes)
    *out_bytes = tensor.bytes;
}

template <typename Text>
std::vector<Text> textsOf(const char *const *texts, int count, const char *what) {
  std::vector<Text> all;
  all.reserve(std::max(count, 0));
  for (int i = 0; i < count; ++i)
    all.emplace_back(notNull(notNull(texts, what)[i], what));
  return all;
}

void requireWeightFlags(uint64_t flags) {
  require((flags & ~uint64_t{TCC_WEIGHTS_PARTIAL | TCC_WEIGHTS_SEPARATE}) == 0,
          "there are flags for weights that this runtime does not know");
}

} // namespace

int tcc_abi_version() { return TCC_ABI_VERSION; }

const char *tcc_last_error() { return lastError.c_str(); }

tcc_status tcc_device_open(tcc_backend backend, int ordinal, tcc_device **out_device) {
  return guarded([&] {
    *TCC_NOT_NULL(out_device) = nullptr;
    *out_device = new tcc_device{Device::open(backend, ordinal)};
  });
}

void tcc_device_close(tcc_device *device) { delete device; }

tcc_backend tcc_device_backend(const tcc_device *device) {
  return device ? device->shared->backend() : TCC_BACKEND_DEFAULT;
}

int tcc_device_arch(const tcc_device *device) { return device ? device->shared->arch() : 0; }

const char *tcc_device_description(const tcc_device *device) {
  return device ? device->shared->description().c_str() : "no device";
}

tcc_status tcc_device_allocate(tcc_device *device, size_t bytes, void **out_memory) {
  return guarded([&] {
    *TCC_NOT_NULL(out_memory) = nullptr;
    *out_memory = toPointer(deviceOf(device).allocate(bytes, "the caller"));
  });
}

tcc_status tcc_device_free(tcc_device *device, void *memory) {
  return guarded([&] { deviceOf(device).free(toAddress(memory)); });
}

tcc_status tcc_device_upload(tcc_device *device, void *to, const void *from, size_t bytes,
                             tcc_stream stream) {
  return guarded([&] { deviceOf(device).upload(toAddress(to), from, bytes, stream); });
}

tcc_status tcc_device_download(tcc_device *device, void *to, const void *from, size_t bytes,
                               tcc_stream stream) {
  return guarded([&] { deviceOf(device).download(to, toAddress(from), bytes, stream); });
}

tcc_status tcc_device_synchronize(tcc_device *device, tcc_stream stream) {
  return guarded([&] { deviceOf(device).synchronize(stream); });
}

tcc_status tcc_launcher_rank(int *out_rank, int *out_size) {
  return guarded([&] {
    Launcher launcher = Launcher::fromEnvironment();
    if (out_rank)
      *out_rank = launcher.rank;
    if (out_size)
      *out_size = launcher.size;
  });
}

tcc_status tcc_group_join(const tcc_group_options *options, tcc_group **out_group) {
  return guarded([&] {
    *TCC_NOT_NULL(out_group) = nullptr;
    auto chosen =
        overlay<tcc_group_options>(TCC_GROUP_OPTIONS_INIT, options, "TCC_GROUP_OPTIONS_INIT");
    *out_group = new tcc_group{std::make_shared<Group>(chosen)};
  });
}

void tcc_group_leave(tcc_group *group) { delete group; }

int tcc_group_rank(const tcc_group *group) { return group ? group->shared->rank() : 0; }

int tcc_group_size(const tcc_group *group) { return group ? group->shared->size() : 1; }

tcc_status tcc_group_sum(tcc_group *group, double *values, size_t count) {
  return guarded([&] {
    if (group && count > 0)
      group->shared->combine({TCC_NOT_NULL(values), count}, abi::RankReduction::Sum);
  });
}

int tcc_program_uses_ranks(const tcc_program *program) {
  bool uses = false;
  guarded([&] { uses = usesRanks(tablesOf(program)); });
  return uses;
}

int tcc_program_can_fault(const tcc_program *program) {
  bool can = true;
  guarded([&] { can = tablesOf(program).version < 3 || !tablesOf(program).neverFaults; });
  return can;
}

uint64_t tcc_program_seed(const tcc_program *program) {
  uint64_t seed = 0;
  guarded([&] { seed = tablesOf(program).seed; });
  return seed;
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
    abi::Entry found = elementOf(tablesOf(program).entries, entry, "entry");
    deliver(out_info, {.name = found.name,
                       .argument_count = static_cast<int>(found.arguments.count),
                       .step_count = static_cast<int>(found.steps.count)});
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

tcc_status tcc_program_step(const tcc_program *program, int entry, int step,
                            tcc_step_info *out_info) {
  return guarded([&] {
    abi::Entry found = elementOf(tablesOf(program).entries, entry, "entry");
    elementOf(found.steps, step, "step");
    deliver(out_info, describeStep(tablesOf(program), found, step));
  });
}

tcc_status tcc_program_infer_sizes(const tcc_program *program, const int *input_ranks,
                                   const int64_t *const *input_shapes, int64_t *out_sizes) {
  return guarded([&] {
    std::vector<std::vector<int64_t>> shapes;
    for (abi::Port port : tablesOf(program).ports) {
      if (port.role != TCC_ROLE_INPUT)
        continue;
      int rank = TCC_NOT_NULL(input_ranks)[shapes.size()];
      const int64_t *shape = TCC_NOT_NULL(input_shapes)[shapes.size()];
      require(rank == 0 || (rank > 0 && shape), describe(port), " is given no shape");
      shapes.emplace_back(shape, shape + rank);
    }
    std::vector<int64_t> symbols = inferSymbols(tablesOf(program), shapes);
    if (!symbols.empty())
      std::ranges::copy(symbols, TCC_NOT_NULL(out_sizes));
  });
}

tcc_status tcc_program_port_shape(const tcc_program *program, int port, const int64_t *sizes,
                                  int64_t *out_shape, size_t *out_bytes) {
  return guarded([&] {
    abi::Port found = elementOf(tablesOf(program).ports, port, "port");
    bool isFixed = true;
    for (abi::Size size : found.shape)
      isFixed &= size >= 0;
    Sizes values = isFixed && !sizes ? Sizes(tablesOf(program)) : sizesOf(program, sizes);
    if (out_shape)
      std::ranges::copy(values.shapeOf(found), out_shape);
    if (out_bytes)
      *out_bytes = values.bytesOf(found);
  });
}

tcc_status tcc_program_memory(const tcc_program *program, const int64_t *sizes,
                              tcc_memory_info *out_info) {
  return guarded([&] {
    const abi::Program &tables = tablesOf(program);
    Sizes values = sizesOf(program, sizes);
    deliver(out_info, {.workspace_bytes = static_cast<size_t>(values(tables.workspaceBytes)),
                       .saved_bytes = static_cast<size_t>(values(tables.savedBytes))});
  });
}

tcc_status tcc_model_create(const tcc_program *program, const tcc_options *options,
                            tcc_model **out_model) {
  return guarded([&] {
    *TCC_NOT_NULL(out_model) = nullptr;
    const abi::Program &tables = tablesOf(program);
    tcc_options chosen = readOptions(options);
    tcc_model *donor = chosen.share_state;
    if (!chosen.group && donor)
      chosen.group = donor->group();
    if (!chosen.device && donor)
      chosen.device = &donor->device();
    std::shared_ptr<Group> group = chosen.group ? chosen.group->shared : nullptr;
    if (trains(tables) && !usesRanks(tables))
      requireOneRank(group ? group->size() : Launcher::fromEnvironment().size);
    if (!group && usesRanks(tables))
      group = std::make_shared<Group>(tcc_group_options{.device = chosen.device});
    std::shared_ptr<Device> device = chosen.device ? chosen.device->shared
                                     : group       ? group->device()
                                                   : Device::open(TCC_BACKEND_DEFAULT, 0);
    require(!donor || donor->device().shared->isSameAs(*device),
            "models on different devices cannot share state");
    *out_model =
        new tcc_model(tables, device, usesRanks(tables) ? group : nullptr, chosen.flags, donor);
  });
}

void tcc_model_destroy(tcc_model *model) {
  if (model)
    std::scoped_lock afterAnyOtherThread(model->user);
  delete model;
}

tcc_device *tcc_model_device(const tcc_model *model) {
  return model ? &const_cast<tcc_model *>(model)->device() : nullptr;
}

tcc_group *tcc_model_group(const tcc_model *model) {
  return model ? const_cast<tcc_model *>(model)->group() : nullptr;
}

tcc_status tcc_model_broadcast_state(tcc_model *model) {
  return exclusively(model, [&] { TCC_NOT_NULL(model)->broadcastState(); });
}

tcc_status tcc_model_load_weights(tcc_model *model, const char *const *paths, int count) {
  return tcc_model_load_weights_with_flags(model, paths, count, 0);
}

tcc_status tcc_model_load_weights_with_flags(tcc_model *model, const char *const *paths, int count,
                                             uint64_t flags) {
  return exclusively(model, [&] {
    requireWeightFlags(flags);
    auto sources = textsOf<std::filesystem::path>(paths, count, "a path");
    const abi::Program &tables = TCC_NOT_NULL(model)->tables();
    loadWeights(stateOf(model), tables, sources, flags);
  });
}

tcc_status tcc_program_match_weights(const tcc_program *program, const char *const *names,
                                     int count, uint64_t flags, int *out_ports) {
  return guarded([&] {
    requireWeightFlags(flags);
    const abi::Program &tables = tablesOf(program);
    auto given = textsOf<std::string>(names, count, "a name");
    std::vector<int64_t> ports = failingWith(TCC_BAD_WEIGHTS, [&] {
      return matchWeights(tables, given, (flags & TCC_WEIGHTS_PARTIAL) != 0);
    });
    if (!ports.empty())
      std::ranges::copy(ports, TCC_NOT_NULL(out_ports));
  });
}

tcc_status tcc_model_set_seed(tcc_model *model, uint64_t seed) {
  return exclusively(model, [&] { stateOf(model).seed(seed); });
}

tcc_status tcc_model_state(const tcc_model *model, const char *name, void **out_memory,
                           size_t *out_bytes) {
  return exclusively(
      model, [&] { locate(stateOf(model).value(TCC_NOT_NULL(name)), out_memory, out_bytes); });
}

tcc_status tcc_model_gradient(const tcc_model *model, const char *name, void **out_memory,
                              size_t *out_bytes) {
  return exclusively(
      model, [&] { locate(stateOf(model).gradient(TCC_NOT_NULL(name)), out_memory, out_bytes); });
}

tcc_status tcc_model_read_state(const tcc_model *model, const char *name, void *to, size_t bytes) {
  return exclusively(model, [&] {
    State &state = stateOf(model);
    state.read(state.value(TCC_NOT_NULL(name)),
               {static_cast<char *>(bytes ? TCC_NOT_NULL(to) : to), bytes});
  });
}

tcc_status tcc_model_write_state(tcc_model *model, const char *name, const void *from,
                                 size_t bytes) {
  return exclusively(model, [&] {
    State &state = stateOf(model);
    state.write(state.value(TCC_NOT_NULL(name)),
                {static_cast<const char *>(bytes ? TCC_NOT_NULL(from) : from), bytes});
  });
}

tcc_status tcc_model_set_hyperparameter(tcc_model *model, const char *name, double value,
                                        tcc_stream stream) {
  return exclusively(model,
                     [&] { stateOf(model).setHyperparameter(TCC_NOT_NULL(name), value, stream); });
}

tcc_status tcc_model_get_hyperparameter(const tcc_model *model, const char *name, double *out_value,
                                        tcc_stream stream) {
  return exclusively(model, [&] {
    *TCC_NOT_NULL(out_value) = stateOf(model).getHyperparameter(TCC_NOT_NULL(name), stream);
  });
}

tcc_status tcc_model_skipped_steps(const tcc_model *model, uint64_t *out_steps,
                                   uint64_t *out_micro_batches) {
  return exclusively(model, [&] {
    require(trains(model->tables()), "the model takes no steps; only --mode=train gives it any");
    std::optional<int64_t> steps = stateOf(model).counter(abi::skippedStepsName);
    if (!steps)
      failWith(TCC_INCOMPATIBLE, "this object does not count skipped steps; compile it again");
    if (out_steps)
      *out_steps = *steps;
    if (out_micro_batches)
      *out_micro_batches = stateOf(model).counter(abi::skippedMicroBatchesName).value_or(0);
  });
}

tcc_status tcc_model_save_checkpoint(const tcc_model *model, const char *path) {
  return exclusively(model, [&] { saveCheckpoint(stateOf(model), TCC_NOT_NULL(path)); });
}

tcc_status tcc_model_load_checkpoint(tcc_model *model, const char *path) {
  return exclusively(model, [&] { loadCheckpoint(stateOf(model), TCC_NOT_NULL(path)); });
}

tcc_status tcc_model_bind_state(tcc_model *model, const char *name, void *memory, size_t bytes,
                                int has_value) {
  return exclusively(model, [&] {
    stateOf(model).value(TCC_NOT_NULL(name)).bind(toAddress(memory), bytes, has_value != 0);
  });
}

tcc_status tcc_model_bind_gradient(tcc_model *model, const char *name, void *memory, size_t bytes) {
  return exclusively(model, [&] {
    stateOf(model).gradient(TCC_NOT_NULL(name)).bind(toAddress(memory), bytes, false);
  });
}

tcc_status tcc_model_bind_workspace(tcc_model *model, void *memory, size_t bytes) {
  return exclusively(model, [&] { TCC_NOT_NULL(model)->bindWorkspace(toAddress(memory), bytes); });
}

tcc_status tcc_model_reserve(tcc_model *model, const int64_t *sizes) {
  return exclusively(model, [&] { TCC_NOT_NULL(model)->reserveWorkspace(sizes); });
}

tcc_status tcc_model_call(tcc_model *model, int entry, void *const *arguments, const int64_t *sizes,
                          void *saved, tcc_stream stream) {
  return exclusively(
      model, [&] { TCC_NOT_NULL(model)->call(entry, arguments, sizes, toAddress(saved), stream); });
}

tcc_status tcc_model_check(tcc_model *model, tcc_stream stream) {
  return exclusively(model, [&] { TCC_NOT_NULL(model)->check(stream); });
}

tcc_status tcc_model_call_counts(const tcc_model *model, tcc_call_counts *out_counts) {
  return exclusively(model,
                     [&] { deliver(out_counts, TCC_NOT_NULL(model)->dispatcher().counts()); });
}

tcc_status tcc_model_set_profiling(tcc_model *model, int on) {
  return exclusively(model, [&] { TCC_NOT_NULL(model)->dispatcher().setProfiling(on != 0); });
}

tcc_status tcc_model_step_time(const tcc_model *model, int entry, int step, double *out_seconds,
                               uint64_t *out_calls) {
  return exclusively(model, [&] {
    elementOf(elementOf(TCC_NOT_NULL(model)->tables().entries, entry, "entry").steps, step, "step");
    const StepTimer::Totals &totals = model->dispatcher().times().totalsOf(entry);
    *TCC_NOT_NULL(out_seconds) = totals.seconds[step];
    if (out_calls)
      *out_calls = totals.calls;
  });
}

// NOLINTEND(readability-identifier-naming)
