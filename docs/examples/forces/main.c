/* Trains a force field on small clusters, and runs molecular dynamics with it. See README.md. */
#include "cluster.h"
#include "example.h"
#include "field.h"
#include "flags.h"
#include "training.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TRAINING_ATOMS = 32 };

/* The model, with device memory for one cluster. */
typedef struct Field {
  field_model *model;
  tcc_device *device;
  float *positions, *forces, *scalar;
  int64_t *pairs;
} Field;

static Field field_for(field_model *model, const Cluster *cluster) {
  tcc_device *device = tcc_model_device(field_base(model));
  const size_t vector_bytes = cluster->atom_count * sizeof *cluster->positions;
  return (Field){.model = model,
                 .device = device,
                 .positions = on_device(device, NULL, vector_bytes),
                 .forces = on_device(device, NULL, vector_bytes),
                 .scalar = on_device(device, NULL, sizeof(float)),
                 .pairs = on_device(device, NULL, cluster->most_pairs * sizeof *cluster->pairs)};
}

static void upload(const Field *field, const Cluster *cluster) {
  check(tcc_device_upload(field->device, field->positions, cluster->positions,
                          cluster->atom_count * sizeof *cluster->positions, NULL));
  check(tcc_device_upload(field->device, field->pairs, cluster->pairs,
                          cluster->pair_count * sizeof *cluster->pairs, NULL));
}

static void train(field_model *model, Training *training, double lr) {
  Cluster cluster = allocate_cluster(TRAINING_ATOMS);
  const Field field = field_for(model, &cluster);
  check(field_train_reserve(model, TRAINING_ATOMS, (int64_t)cluster.most_pairs));
  while (has_steps_left(training)) {
    place_atoms(&cluster, 0.12, (uint64_t)training->step + 1);
    compute_reference_forces(&cluster);
    upload(&field, &cluster);
    check(tcc_device_upload(field.device, field.forces, cluster.forces,
                            TRAINING_ATOMS * sizeof *cluster.forces, NULL));
    const double left = 1 - (double)training->step / (double)training->steps;
    check(tcc_model_set_hyperparameter(field_base(model), "lr", lr * left, NULL));
    check(field_train(model, field.positions, field.pairs, field.forces, field.scalar,
                      TRAINING_ATOMS, (int64_t)cluster.pair_count, NULL));
    finish_step(training, field.scalar);
  }
  free_cluster(&cluster);
}

/* Sets the cluster's forces, and returns its potential energy. */
static double evaluate(const Field *field, Cluster *cluster) {
  float energy;
  upload(field, cluster);
  check(field_evaluate(field->model, field->positions, field->pairs, field->scalar, field->forces,
                       (int64_t)cluster->atom_count, (int64_t)cluster->pair_count, NULL));
  check(field_check(field->model, NULL));
  check(tcc_device_download(field->device, &energy, field->scalar, sizeof energy, NULL));
  check(tcc_device_download(field->device, cluster->forces, field->forces,
                            cluster->atom_count * sizeof *cluster->forces, NULL));
  return energy;
}

static void print_force_error(const Field *field, Cluster *cluster) {
  const size_t bytes = cluster->atom_count * sizeof *cluster->forces;
  compute_reference_forces(cluster);
  float (*reference)[3] = memcpy(reallocate(NULL, bytes), cluster->forces, bytes);
  evaluate(field, cluster);
  double error = 0, size = 0;
  for (size_t atom = 0; atom < cluster->atom_count; ++atom)
    for (int axis = 0; axis < 3; ++axis) {
      error += pow(cluster->forces[atom][axis] - reference[atom][axis], 2);
      size += pow(reference[atom][axis], 2);
    }
  printf("error of the forces: %.2f%%\n", 100 * sqrt(error / size));
  free(reference);
}

/* Adds `time` times the forces to the velocities, and returns the kinetic energy. */
static double accelerate(double (*velocities)[3], const Cluster *cluster, double time) {
  double energy = 0;
  for (size_t atom = 0; atom < cluster->atom_count; ++atom)
    for (int axis = 0; axis < 3; ++axis) {
      velocities[atom][axis] += time * cluster->forces[atom][axis];
      energy += pow(velocities[atom][axis], 2) / 2;
    }
  return energy;
}

/* By the velocity Verlet method, from rest. */
static void simulate(const Field *field, Cluster *cluster, long steps, double time_step) {
  const size_t bytes = cluster->atom_count * sizeof(double[3]);
  double (*velocities)[3] = memset(reallocate(NULL, bytes), 0, bytes);
  double potential = evaluate(field, cluster), kinetic = 0;
  for (long step = 0;; ++step) {
    if (step % (steps / 10 > 0 ? steps / 10 : 1) == 0 || step == steps)
      printf("time %.3f: kinetic %.4f, total energy %.4f\n", (double)step * time_step, kinetic,
             kinetic + potential);
    if (step == steps)
      break;
    accelerate(velocities, cluster, time_step / 2);
    for (size_t atom = 0; atom < cluster->atom_count; ++atom)
      for (int axis = 0; axis < 3; ++axis)
        cluster->positions[atom][axis] += (float)(time_step * velocities[atom][axis]);
    find_pairs(cluster);
    potential = evaluate(field, cluster);
    kinetic = accelerate(velocities, cluster, time_step / 2);
  }
  free(velocities);
}

int main(int argc, char **argv) {
  const char *weights = "train.pt2";
  long training_steps = 2000, atoms = 108, time_steps = 1000;
  double lr = 0.02, time_step = 0.005;
  Training training = {.checkpoint = "field.safetensors", .log_every = 200};
  const Flag flags[] = {
      {"--weights", "the initial weights", .text = &weights},
      {"--steps", "training steps, earlier runs included", .count = &training_steps},
      {"--lr", "the first learning rate", .number = &lr},
      {"--atoms", "atoms in the simulation", .count = &atoms},
      {"--time-steps", "steps of the simulation", .count = &time_steps},
      {"--dt", "the length of each", .number = &time_step},
      TRAINING_FLAGS(training),
      {0},
  };
  parse_flags(argc, argv, flags);
  if (atoms < 3 || atoms > 1000)
    die("--atoms must be from 3 to 1000");

  tcc_options options = TCC_OPTIONS_INIT;
  options.device = open_device();
  field_model *model;
  check(field_create(&options, &model));
  check(field_load_weights(model, weights));
  start_training(&training, field_base(model), training_steps);
  train(model, &training, lr);

  Cluster cluster = allocate_cluster((size_t)atoms);
  const Field field = field_for(model, &cluster);
  check(field_evaluate_reserve(model, atoms, (int64_t)cluster.most_pairs));
  place_atoms(&cluster, 0.08, 0);
  print_force_error(&field, &cluster);
  simulate(&field, &cluster, time_steps, time_step);

  free_cluster(&cluster);
  field_destroy(model);
  tcc_device_close(options.device);
  return 0;
}
