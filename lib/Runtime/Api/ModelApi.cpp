/// The C API: making a model, calling it and timing it.
#include "Distributed/Launcher.h"
#include "ModelHandle.h"
#include "tcc/Runtime/Ranks.h"

using namespace tcc;
using namespace tcc::runtime;

// NOLINTBEGIN(readability-identifier-naming): the names are those of the C header.

namespace {

tcc_options readOptions(const tcc_options *given) {
  auto options = overlay<tcc_options>(TCC_OPTIONS_INIT, given, "TCC_OPTIONS_INIT");
  constexpr uint64_t known = TCC_EXTERNAL_STATE | TCC_EXTERNAL_GRADIENTS | TCC_EXTERNAL_WORKSPACE |
                             TCC_NO_GRAPHS | TCC_UNCHANGED_WEIGHTS;
  require((options.flags & ~known) == 0, "the options have flags that this runtime does not know");
  return options;
}

const tcc_program *partFor(const tcc_program *program, const Device &device) {
  const tcc_program *part = tcc_program_for_backend(program, device.backend());
  if (!part && device.backend() == TCC_BACKEND_CPU)
    failWith(TCC_INCOMPATIBLE, "the model has no code for the CPU; compile it with --arch=cpu, or "
                               "set TCC_DEVICE=sim to run its GPU code in the simulator");
  if (!part)
    failWith(TCC_INCOMPATIBLE, "the model has code only for the CPU, and not for ",
             device.description(), "; set TCC_DEVICE=cpu, or add a GPU to --arch");
  return part;
}

} // namespace

tcc_status tcc_model_create(const tcc_program *program, const tcc_options *options,
                            tcc_model **out_model) {
  return guarded([&] {
    *TCC_NOT_NULL(out_model) = nullptr;
    abi::Program tables = tablesOf(program);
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
    std::shared_ptr<Device> device =
        chosen.device ? chosen.device->shared
        : group       ? group->device()
                      : Device::open(TCC_BACKEND_DEFAULT, 0, Device::Code::of(tables));
    require(!donor || donor->device().shared->isSameAs(*device),
            "models on different devices cannot share state");
    *out_model = new tcc_model(tablesOf(partFor(program, *device)), device,
                               usesRanks(tables) ? group : nullptr, chosen, donor);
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

tcc_status tcc_model_bind_workspace(tcc_model *model, void *memory, size_t bytes) {
  return exclusively(model, [&] { model->bindWorkspace(toAddress(memory), bytes); });
}

tcc_status tcc_model_reserve(tcc_model *model, const int64_t *sizes) {
  return exclusively(model, [&] { model->reserveWorkspace(sizes); });
}

tcc_status tcc_model_reserve_entry(tcc_model *model, int entry, const int64_t *sizes) {
  return exclusively(model, [&] { model->reserveWorkspace(sizes, entry); });
}

tcc_status tcc_model_call(tcc_model *model, int entry, void *const *arguments, const int64_t *sizes,
                          void *saved, tcc_stream stream) {
  return exclusively(model,
                     [&] { model->call(entry, arguments, sizes, toAddress(saved), stream); });
}

tcc_status tcc_model_check(tcc_model *model, tcc_stream stream) {
  return exclusively(model, [&] { model->check(stream); });
}

tcc_status tcc_model_call_counts(const tcc_model *model, tcc_call_counts *out_counts) {
  return exclusively(model, [&] { deliver(out_counts, model->dispatcher().counts()); });
}

tcc_status tcc_model_set_profiling(tcc_model *model, int on) {
  return exclusively(model, [&] { model->dispatcher().setProfiling(on != 0); });
}

tcc_status tcc_model_step_time(const tcc_model *model, int entry, int step, double *out_seconds,
                               uint64_t *out_calls) {
  return exclusively(model, [&] {
    elementOf(elementOf(model->tables().entries, entry, "entry").steps, step, "step");
    const StepTimer::Totals &totals = model->dispatcher().times().totalsOf(entry);
    *TCC_NOT_NULL(out_seconds) = totals.seconds[step];
    if (out_calls)
      *out_calls = totals.calls;
  });
}

tcc_status tcc_model_time_call(tcc_model *model, int entry, void *const *arguments,
                               const int64_t *sizes, void *saved, tcc_stream stream,
                               double *out_seconds) {
  return exclusively(model, [&] {
    double &seconds = *TCC_NOT_NULL(out_seconds);
    const Device &device = *model->device().shared;
    Device::Scope scope(device);
    auto start = device.createEvent(Event::Use::Timing),
         end = device.createEvent(Event::Use::Timing);
    start->record(stream);
    model->call(entry, arguments, sizes, toAddress(saved), stream);
    end->record(stream);
    device.synchronize(stream);
    seconds = end->secondsSince(*start);
  });
}

const char *tcc_model_libraries(const tcc_model *model) {
  return model ? model->tuning().libraries().c_str() : nullptr;
}

const char *tcc_model_tuning_mismatch(const tcc_model *model) {
  return model && !model->tuning().mismatch().empty() ? model->tuning().mismatch().c_str()
                                                      : nullptr;
}

// NOLINTEND(readability-identifier-naming)
