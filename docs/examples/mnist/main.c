/* Trains a 784-128-10 classifier with AdamW, and tests it after each epoch. See README.md. */
#include "example.h"
#include "flags.h"
#include "idx.h"
#include "predictor.h"
#include "trainer.h"
#include "training.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The order depends on the epoch alone, so a resumed run finds it again. */
static void shuffle(size_t *order, size_t count, long epoch) {
  uint64_t random = (uint64_t)epoch;
  for (size_t i = 0; i < count; ++i)
    order[i] = i;
  for (size_t i = count - 1; i > 0; --i) {
    random = random * 6364136223846793005u + 1442695040888963407u; /* Knuth's MMIX generator. */
    const size_t j = (random >> 32) % (i + 1), moved = order[i];
    order[i] = order[j];
    order[j] = moved;
  }
}

static void print_accuracy(predictor_model *predictor, const Dataset *test) {
  tcc_device *device = tcc_model_device(predictor_base(predictor));
  const size_t batch = input_size(&predictor_program, "images", 0);
  uint8_t *host_images = memset(reallocate(NULL, batch * PIXELS), 0, batch * PIXELS);
  int64_t *host_classes = reallocate(NULL, batch * sizeof *host_classes);
  uint8_t *images = on_device(device, NULL, batch * PIXELS);
  int64_t *classes = on_device(device, NULL, batch * sizeof *classes);

  size_t right = 0;
  for (size_t first = 0; first < test->count; first += batch) {
    /* The last batch may be short. Its other rows are computed and ignored. */
    const size_t count = test->count - first < batch ? test->count - first : batch;
    memcpy(host_images, test->images + first * PIXELS, count * PIXELS);
    check(tcc_device_upload(device, images, host_images, batch * PIXELS, NULL));
    check(predictor_forward(predictor, images, classes, NULL));
    check(tcc_device_download(device, host_classes, classes, count * sizeof *classes, NULL));
    for (size_t i = 0; i < count; ++i)
      right += host_classes[i] == test->labels[first + i];
  }
  printf("test accuracy: %.2f%% (%zu of %zu)\n", 100.0 * (double)right / (double)test->count, right,
         test->count);

  check(tcc_device_free(device, classes));
  check(tcc_device_free(device, images));
  free(host_classes);
  free(host_images);
}

int main(int argc, char **argv) {
  const char *data = "/usr/share/datasets/fashion-mnist", *weights = "trainer.pt2";
  long epochs = 1;
  double lr = 1e-3;
  Training training = {.checkpoint = "mnist.safetensors", .save_every = 200, .log_every = 100};
  const Flag flags[] = {
      {"--data", "the folder of the four IDX files", .text = &data},
      {"--weights", "the initial weights", .text = &weights},
      {"--epochs", "passes over the data, earlier runs included", .count = &epochs},
      {"--lr", "the learning rate", .number = &lr},
      TRAINING_FLAGS(training),
      {0},
  };
  parse_flags(argc, argv, flags);

  Dataset train = read_dataset(data, "train"), test = read_dataset(data, "t10k");
  /* The ranks share the images of a step: each takes one batch of them. */
  int rank, ranks;
  check(tcc_launcher_rank(&rank, &ranks));
  const size_t batch = input_size(&trainer_program, "images", 0), joined = batch * (size_t)ranks;
  const long steps_per_epoch = (long)(train.count / joined); /* Each epoch drops the remainder. */
  if (steps_per_epoch == 0)
    die("%s has %zu training images, and a step takes %zu", data, train.count, joined);

  tcc_device *device = open_device();
  tcc_options options = TCC_OPTIONS_INIT;
  options.device = device;
  trainer_model *trainer;
  check(trainer_create(&options, &trainer));
  check(trainer_load_weights(trainer, weights));
  /* The predictor has no weights of its own: it reads the trainer's, as the last step left them. */
  options.share_state = trainer_base(trainer);
  predictor_model *predictor;
  check(predictor_create(&options, &predictor));

  start_training(&training, trainer_base(trainer), epochs * steps_per_epoch);
  check(tcc_model_set_hyperparameter(trainer_base(trainer), "lr", lr, NULL));

  size_t *order = reallocate(NULL, train.count * sizeof *order);
  uint8_t *host_images = reallocate(NULL, batch * PIXELS), *host_labels = reallocate(NULL, batch);
  uint8_t *images = on_device(device, NULL, batch * PIXELS);
  uint8_t *labels = on_device(device, NULL, batch);
  float *loss = on_device(device, NULL, sizeof *loss);

  do {
    const long epoch = training.step / steps_per_epoch;
    shuffle(order, train.count, epoch);
    while (has_steps_left(&training) && training.step / steps_per_epoch == epoch) {
      const size_t *chosen =
          order + (size_t)(training.step % steps_per_epoch) * joined + (size_t)rank * batch;
      for (size_t i = 0; i < batch; ++i) {
        memcpy(host_images + i * PIXELS, train.images + chosen[i] * PIXELS, PIXELS);
        host_labels[i] = train.labels[chosen[i]];
      }
      check(tcc_device_upload(device, images, host_images, batch * PIXELS, NULL));
      check(tcc_device_upload(device, labels, host_labels, batch, NULL));
      check(trainer_step(trainer, images, labels, loss, NULL));
      finish_step(&training, loss);
    }
    if (rank == 0)
      print_accuracy(predictor, &test);
  } while (has_steps_left(&training));

  free(host_labels);
  free(host_images);
  free(order);
  predictor_destroy(predictor);
  trainer_destroy(trainer);
  tcc_device_close(device);
  free_dataset(&test);
  free_dataset(&train);
  return 0;
}
