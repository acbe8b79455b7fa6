/* Fine-tunes GPT-2 on a file of tokens, with AdamW, a schedule and clipping. See README.md. */
#include "example.h"
#include "flags.h"
#include "gpt2.h"
#include "training.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Rises in a line to 1 over the first `warmup` steps, then falls along a cosine towards 0. */
static double schedule(long step, long warmup, long steps) {
  const double pi = acos(-1);
  if (step < warmup)
    return (double)(step + 1) / (double)warmup;
  return (1 + cos(pi * (double)(step - warmup) / (double)(steps - warmup))) / 2;
}

/* Batches are read as they are needed, so the file may be larger than memory. */
static FILE *open_tokens(const char *path, size_t batch_tokens, long *out_batches) {
  FILE *file = fopen(path, "rb");
  /* A folder opens, and fails only when it is read. */
  if (!file || (fgetc(file) == EOF && ferror(file)) || fseek(file, 0, SEEK_END) != 0)
    die("%s: %s", path, strerror(errno));
  const size_t bytes = (size_t)ftell(file), count = bytes / sizeof(int64_t);
  if (bytes % sizeof(int64_t) != 0)
    die("%s: not a file of 64-bit tokens; export_gpt2.py writes one", path);
  if (count < batch_tokens)
    die("%s has %zu tokens, and a batch takes %zu", path, count, batch_tokens);
  *out_batches = (long)(count / batch_tokens);
  return file;
}

int main(int argc, char **argv) {
  const char *tokens_path = "tokens.bin", *weights = "gpt2.pt2";
  long steps = 100, warmup = 10;
  double lr = 1e-4, clip_norm = 1;
  Training training = {.checkpoint = "gpt2.safetensors", .save_every = 50, .log_every = 1};
  const Flag flags[] = {
      {"--tokens", "what export_gpt2.py made of the text", .text = &tokens_path},
      {"--weights", "the initial weights", .text = &weights},
      {"--steps", "the length of the schedule, earlier runs included", .count = &steps},
      {"--warmup", "steps until the learning rate peaks", .count = &warmup},
      {"--lr", "the peak learning rate", .number = &lr},
      {"--clip-norm", "the most that the norm of all gradients may be", .number = &clip_norm},
      TRAINING_FLAGS(training),
      {0},
  };
  parse_flags(argc, argv, flags);

  const size_t batch_tokens =
      input_size(&gpt2_program, "input_ids", 0) * input_size(&gpt2_program, "input_ids", 1);
  const size_t batch_bytes = batch_tokens * sizeof(int64_t);
  long batches;
  FILE *file = open_tokens(tokens_path, batch_tokens, &batches);

  tcc_device *device = open_device();
  tcc_options options = TCC_OPTIONS_INIT;
  options.device = device;
  gpt2_model *model;
  check(gpt2_create(&options, &model));
  check(gpt2_load_weights(model, weights));
  start_training(&training, gpt2_base(model), steps);
  check(tcc_model_set_hyperparameter(gpt2_base(model), "clip_norm", clip_norm, NULL));

  int64_t *host_tokens = reallocate(NULL, batch_bytes);
  int64_t *tokens = on_device(device, NULL, batch_bytes);
  float *loss = on_device(device, NULL, sizeof *loss);

  while (has_steps_left(&training)) {
    if (fseek(file, training.step % batches * (long)batch_bytes, SEEK_SET) != 0 ||
        fread(host_tokens, batch_bytes, 1, file) != 1)
      die("%s: cannot read batch %ld", tokens_path, training.step % batches);
    check(tcc_device_upload(device, tokens, host_tokens, batch_bytes, NULL));
    const double rate = lr * schedule(training.step, warmup, steps);
    check(tcc_model_set_hyperparameter(gpt2_base(model), "lr", rate, NULL));
    /* The tokens are their own labels: the model shifts them by one. */
    check(gpt2_step(model, tokens, tokens, loss, NULL));
    finish_step(&training, loss);
  }

  tcc_call_counts counts = {.struct_size = sizeof counts};
  check(tcc_model_call_counts(gpt2_base(model), &counts));
  if (is_first_rank(&training))
    printf("%" PRIu64 " of %" PRIu64 " steps were one launch of a CUDA graph\n",
           counts.replayed_calls, counts.replayed_calls + counts.direct_calls);

  free(host_tokens);
  gpt2_destroy(model);
  tcc_device_close(device);
  fclose(file);
  return 0;
}
