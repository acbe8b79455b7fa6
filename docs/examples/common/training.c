#include "training.h"

#include "example.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static bool exists(const char *path) {
  FILE *file = fopen(path, "rb");
  if (!file) {
    if (errno != ENOENT)
      die("%s: %s", path, strerror(errno));
    return false;
  }
  fclose(file);
  return true;
}

void start_training(Training *training, tcc_model *model, long steps) {
  training->model = model;
  training->steps = steps;
  if (!exists(training->checkpoint))
    return;
  int64_t step;
  check(tcc_model_load_checkpoint(model, training->checkpoint));
  check(tcc_model_read_state(model, "optimizer.step", &step, sizeof step));
  check(tcc_model_skipped_steps(model, &training->skipped_steps, NULL));
  training->step = (long)step + (long)training->skipped_steps;
  if (is_first_rank(training))
    printf("resuming from %s after step %ld\n", training->checkpoint, training->step);
}

bool is_first_rank(const Training *training) {
  return tcc_group_rank(tcc_model_group(training->model)) == 0;
}

bool has_steps_left(const Training *training) {
  return training->step < training->steps &&
         (training->stop_at == 0 || training->step < training->stop_at);
}

static bool is_due(const Training *training, long every) {
  return (every > 0 && training->step % every == 0) || !has_steps_left(training);
}

/* The mean over the ranks. Without ranks the group is NULL, which counts as one. */
static double mean_loss(const Training *training, const float *device_loss) {
  tcc_group *group = tcc_model_group(training->model);
  float own;
  check(
      tcc_device_download(tcc_model_device(training->model), &own, device_loss, sizeof own, NULL));
  double sum = own;
  check(tcc_group_sum(group, &sum, 1));
  return sum / tcc_group_size(group);
}

/* Says so if the step changed nothing. A few may, as while a loss scale settles. */
static bool was_skipped(Training *training, double loss) {
  enum { MOST_IN_A_ROW = 50 };
  const uint64_t before = training->skipped_steps;
  check(tcc_model_skipped_steps(training->model, &training->skipped_steps, NULL));
  if (training->skipped_steps == before) {
    training->skipped_in_a_row = 0;
    return false;
  }
  if (is_first_rank(training))
    printf("step %ld was skipped, %llu in all: its loss (%f) or its gradients are not finite\n",
           training->step, (unsigned long long)training->skipped_steps, loss);
  if (++training->skipped_in_a_row == MOST_IN_A_ROW)
    die("%d steps in a row were skipped; try a lower learning rate", MOST_IN_A_ROW);
  return true;
}

void finish_step(Training *training, const float *device_loss) {
  check(tcc_model_check(training->model, NULL));
  const double loss = mean_loss(training, device_loss);
  ++training->step;
  if (!was_skipped(training, loss)) {
    training->unreported_loss += loss;
    ++training->unreported_steps;
  }
  if (is_due(training, training->log_every) && training->unreported_steps > 0) {
    if (is_first_rank(training))
      printf("step %ld/%ld: loss %.6f\n", training->step, training->steps,
             training->unreported_loss / (double)training->unreported_steps);
    fflush(stdout);
    training->unreported_loss = 0;
    training->unreported_steps = 0;
  }
  if (!is_due(training, training->save_every))
    return;
  if (!isfinite(loss)) /* The weights may have diverged, so the last checkpoint stays. */
    die("the loss of step %ld is %f; try a lower learning rate", training->step, loss);
  /* A sharded optimizer needs every rank here. Without one, rank 0 alone would do. */
  check(tcc_model_save_checkpoint(training->model, training->checkpoint));
}
