#include "generator.h"

#include "llm.h"

#include <stdlib.h>

/* A download waits for all that is queued, so decode calls go in bursts. The device works on one
 * burst while the host prints the last. */
enum { BURST = 8 };

/* The order in which `compile` names the files. */
enum { PREFILL_ENTRY = 0 };

struct Generator {
  const Settings *settings;
  llm_model *model;
  tcc_device *device;
  size_t calls_ahead;

  /* In device memory. `history` is the model's own record of the token at each position. */
  int64_t *prompt, *start, *count, *top_k, *next, *history;
  float *temperature, *top_p;

  /* Positions in the history, with read <= downloaded <= queued <= end. */
  size_t read, downloaded, queued, end;
  int64_t *host_history;
};

Generator *open_generator(const Settings *settings, Sampling sampling) {
  llm_model *model;
  check(llm_create(NULL, &model));
  tcc_model *base = llm_base(model);
  tcc_device *device = tcc_model_device(base);

  void *history;
  size_t history_bytes;
  tcc_entry_info prefill = {.struct_size = sizeof prefill};
  check(tcc_model_state(base, "tokens", &history, &history_bytes));
  check(tcc_program_entry(&llm_program, PREFILL_ENTRY, &prefill));
  if (history_bytes != (settings->context + 1) * sizeof(int64_t) ||
      prefill.argument_count != (settings->is_greedy ? 4 : 7))
    die("this program was compiled from another export than text.json; compile it again");

  const char *const weights[] = {"prefill.pt2", "decode.pt2", "weights"};
  check(tcc_model_load_weights(base, weights, 3));
  check(tcc_model_set_seed(base, sampling.seed));

  Generator *generator = reallocate(NULL, sizeof *generator);
  *generator = (Generator){
      .settings = settings,
      .model = model,
      .device = device,
      /* On the CPU a call has finished when it returns, so running ahead would delay the text. */
      .calls_ahead = tcc_device_backend(device) == TCC_BACKEND_CPU ? 0 : BURST,
      .prompt = on_device(device, NULL, history_bytes),
      .start = on_device(device, NULL, sizeof(int64_t)),
      .count = on_device(device, NULL, sizeof(int64_t)),
      .top_k = on_device(device, &sampling.top_k, sizeof(int64_t)),
      .next = on_device(device, NULL, sizeof(int64_t)),
      .history = history,
      .temperature = on_device(device, &sampling.temperature, sizeof(float)),
      .top_p = on_device(device, &sampling.top_p, sizeof(float)),
      .host_history = reallocate(NULL, history_bytes),
  };
  return generator;
}

void close_generator(Generator *generator) {
  llm_destroy(generator->model);
  free(generator->host_history);
  free(generator);
}

static void queue_prefill(Generator *g, int64_t start, const Tokens *prompt) {
  const int64_t count = (int64_t)prompt->count;
  check(tcc_device_upload(g->device, g->prompt, prompt->ids, prompt->count * sizeof count, NULL));
  check(tcc_device_upload(g->device, g->start, &start, sizeof start, NULL));
  check(tcc_device_upload(g->device, g->count, &count, sizeof count, NULL));
  check(llm_prefill_reserve(g->model, count));
  /* Not llm_prefill, whose parameters depend on whether the export samples. */
  void *const greedy[] = {g->prompt, g->start, g->count, g->next};
  void *const sampled[] = {g->prompt, g->start, g->count, g->temperature,
                           g->top_k,  g->top_p, g->next};
  check(tcc_model_call(llm_base(g->model), PREFILL_ENTRY, g->settings->is_greedy ? greedy : sampled,
                       &count, NULL, NULL));
}

static void queue_decodes(Generator *g, size_t calls) {
  for (; calls > 0 && g->queued < g->end; --calls, ++g->queued)
    check(llm_decode(g->model, g->next, NULL));
}

static void download_queued(Generator *g) {
  check(llm_check(g->model, NULL));
  check(tcc_device_download(g->device, g->host_history + g->downloaded, g->history + g->downloaded,
                            (g->queued - g->downloaded) * sizeof(int64_t), NULL));
  /* What was decoded past a stop token does no harm: the next prefill says where it starts. */
  while (g->downloaded < g->queued)
    if (is_stop_token(g->settings, g->host_history[g->downloaded++]))
      g->end = g->queued = g->downloaded;
}

void start_answer(Generator *generator, size_t start, const Tokens *prompt, size_t limit) {
  queue_prefill(generator, (int64_t)start, prompt);
  generator->read = generator->downloaded = start + prompt->count;
  generator->queued = generator->read + 1;
  generator->end = generator->read + limit;
  download_queued(generator);
}

bool next_token(Generator *generator, int64_t *out_id) {
  if (generator->read == generator->end)
    return false;
  if (generator->read == generator->queued)
    queue_decodes(generator, 1);
  if (generator->read == generator->downloaded)
    download_queued(generator);
  if (generator->queued == generator->downloaded)
    queue_decodes(generator, generator->calls_ahead);
  *out_id = generator->host_history[generator->read++];
  return true;
}
