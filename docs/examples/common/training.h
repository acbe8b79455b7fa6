/* The bookkeeping of a training run: resuming, progress and checkpoints.
 *
 *   start_training(&training, model, steps);
 *   while (has_steps_left(&training)) {
 *     ... upload batch number training.step, and call NAME_step ...
 *     finish_step(&training, loss);
 *   }
 *
 * A checkpoint counts the steps, taken and skipped. So where each batch and learning rate follows
 * from the step's number alone, a resumed run equals an unbroken one with no other file to keep. */
#ifndef TRAINING_H
#define TRAINING_H

#include <stdbool.h>
#include <tcc/runtime.h>

typedef struct Training {
  /* The caller's settings. A count of 0 means never. */
  const char *checkpoint;
  long save_every, log_every, stop_at;

  tcc_model *model;
  long step; /* How many are done, those of earlier runs included. */
  long steps;
  uint64_t skipped_steps;
  long skipped_in_a_row;
  long unreported_steps;
  double unreported_loss;
} Training;

/* The settings, as entries for parse_flags. */
/* clang-format off */
#define TRAINING_FLAGS(training)                                                                   \
  {"--checkpoint", "where to save, and to resume from", .text = &(training).checkpoint},           \
  {"--save-every", "steps between checkpoints; 0 for the end only",                                \
   .count = &(training).save_every},                                                               \
  {"--log-every", "steps between lines of progress", .count = &(training).log_every},              \
  {"--stop-at", "save and stop after this step; 0 for the last", .count = &(training).stop_at}
/* clang-format on */

/* Resumes from the checkpoint if it exists. Load the model's weights first. */
void start_training(Training *training, tcc_model *model, long steps);
bool is_first_rank(const Training *training);
bool has_steps_left(const Training *training);
/* Waits for the step whose loss is at `device_loss`, and reports and saves when it is time to. */
void finish_step(Training *training, const float *device_loss);

#endif
