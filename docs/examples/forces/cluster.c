#include "cluster.h"

#include "example.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

Cluster allocate_cluster(size_t atom_count) {
  Cluster cluster = {.atom_count = atom_count, .most_pairs = atom_count * (atom_count - 1) / 2};
  cluster.positions = reallocate(NULL, atom_count * sizeof *cluster.positions);
  cluster.forces = reallocate(NULL, atom_count * sizeof *cluster.forces);
  cluster.pairs = reallocate(NULL, cluster.most_pairs * sizeof *cluster.pairs);
  return cluster;
}

void free_cluster(Cluster *cluster) {
  free(cluster->pairs);
  free(cluster->forces);
  free(cluster->positions);
}

/* Between -1 and 1, from Knuth's MMIX generator. */
static double next_random(uint64_t *state) {
  *state = *state * 6364136223846793005u + 1442695040888963407u;
  return (double)(*state >> 32) / 0x1p31 - 1;
}

void place_atoms(Cluster *cluster, double jitter, uint64_t seed) {
  /* The lattice is every other point of a cubic grid, and its neighbours are 0.9 apart. */
  const double spacing = 0.9 / sqrt(2);
  const size_t side = (size_t)ceil(cbrt(2.0 * (double)cluster->atom_count));
  for (size_t point = 0, atom = 0; atom < cluster->atom_count; ++point) {
    const size_t grid[3] = {point % side, point / side % side, point / side / side};
    if ((grid[0] + grid[1] + grid[2]) % 2 != 0)
      continue;
    for (int axis = 0; axis < 3; ++axis)
      cluster->positions[atom][axis] =
          (float)(spacing * (double)grid[axis] + jitter * next_random(&seed));
    ++atom;
  }
  find_pairs(cluster);
}

static double distance_between(const float *a, const float *b) {
  const double x = a[0] - b[0], y = a[1] - b[1], z = a[2] - b[2];
  return sqrt(x * x + y * y + z * z);
}

void find_pairs(Cluster *cluster) {
  cluster->pair_count = 0;
  for (size_t i = 0; i < cluster->atom_count; ++i)
    for (size_t j = 0; j < i; ++j)
      if (distance_between(cluster->positions[i], cluster->positions[j]) < CUTOFF) {
        int64_t *pair = cluster->pairs[cluster->pair_count++];
        pair[0] = (int64_t)i;
        pair[1] = (int64_t)j;
      }
}

/* The energy of a pair is decay^2 - 2 decay, which is least at a distance of 1. */
void compute_reference_forces(Cluster *cluster) {
  const double stiffness = 3;
  memset(cluster->forces, 0, cluster->atom_count * sizeof *cluster->forces);
  for (size_t pair = 0; pair < cluster->pair_count; ++pair) {
    const int64_t i = cluster->pairs[pair][0], j = cluster->pairs[pair][1];
    const float *a = cluster->positions[i], *b = cluster->positions[j];
    const double distance = distance_between(a, b), decay = exp(stiffness * (1 - distance));
    const double repulsion = 2 * stiffness * decay * (decay - 1);
    for (int axis = 0; axis < 3; ++axis) {
      const float force = (float)(repulsion * (a[axis] - b[axis]) / distance);
      cluster->forces[i][axis] += force;
      cluster->forces[j][axis] -= force;
    }
  }
}
