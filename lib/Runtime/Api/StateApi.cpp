/// The C API: a model's weights, other state and checkpoints.
#include "Distributed/Replicas.h"
#include "ModelHandle.h"
#include "Weights/Checkpoint.h"
#include "Weights/SaveAdapter.h"
#include "Weights/Weights.h"

using namespace tcc;
using namespace tcc::runtime;

// NOLINTBEGIN(readability-identifier-naming): the names are those of the C header.

namespace {

State &stateOf(const tcc_model *model) { return const_cast<tcc_model *>(model)->state(); }

bool asksForAllShards(const State &state, const State::Tensor &tensor, size_t bytes) {
  return tensor.isSharded() && state.hasReplicas() && bytes == tensor.wholeBytes;
}

void locate(const State::Tensor &tensor, void **out_memory, size_t *out_bytes) {
  *TCC_NOT_NULL(out_memory) = toPointer(tensor.address());
  if (tensor.memory)
    tensor.memory->isExposed = true;
  if (out_bytes)
    *out_bytes = tensor.bytes;
}

} // namespace

tcc_status tcc_model_broadcast_state(tcc_model *model) {
  return exclusively(model, [&] { model->broadcastState(); });
}

tcc_status tcc_model_load_weights(tcc_model *model, const char *const *paths, int count) {
  return tcc_model_load_weights_with_flags(model, paths, count, 0);
}

tcc_status tcc_model_load_weights_with_flags(tcc_model *model, const char *const *paths, int count,
                                             uint64_t flags) {
  return exclusively(model, [&] {
    requireWeightFlags(flags);
    auto sources = textsOf<std::filesystem::path>(paths, count, "a path");
    const abi::Program &tables = model->tables();
    loadWeights(stateOf(model), tables, sources, flags);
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
    const State::Tensor &tensor = state.value(TCC_NOT_NULL(name));
    char *start = static_cast<char *>(bytes ? TCC_NOT_NULL(to) : to);
    if (!asksForAllShards(state, tensor, bytes))
      return state.read(tensor, {start, bytes});
    tensor.requireValue();
    gatherShards(state, tensor).copy(start, bytes);
  });
}

tcc_status tcc_model_write_state(tcc_model *model, const char *name, const void *from,
                                 size_t bytes) {
  return exclusively(model, [&] {
    State &state = stateOf(model);
    const State::Tensor &tensor = state.value(TCC_NOT_NULL(name));
    std::string_view given(static_cast<const char *>(bytes ? TCC_NOT_NULL(from) : from), bytes);
    asksForAllShards(state, tensor, bytes) ? state.restore(tensor, given)
                                           : state.write(tensor, given);
    state.unsentShards.erase(&tensor);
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

tcc_status tcc_model_save_adapter(const tcc_model *model, const char *folder) {
  return exclusively(model, [&] { saveAdapter(stateOf(model), TCC_NOT_NULL(folder)); });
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

// NOLINTEND(readability-identifier-naming)
