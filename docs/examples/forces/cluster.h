/* A cluster of atoms of mass 1, and the Morse potential that stands in for a costly reference. */
#ifndef CLUSTER_H
#define CLUSTER_H

#include <stddef.h>
#include <stdint.h>

/* As in export_field.py. */
#define CUTOFF 3.0

typedef struct Cluster {
  size_t atom_count, pair_count, most_pairs;
  float (*positions)[3], (*forces)[3];
  int64_t (*pairs)[2]; /* Those that are closer than the cutoff. */
} Cluster;

Cluster allocate_cluster(size_t atom_count);
void free_cluster(Cluster *cluster);

/* On a face-centred cubic lattice, with each coordinate moved by up to `jitter`. Finds the pairs.
 */
void place_atoms(Cluster *cluster, double jitter, uint64_t seed);
void find_pairs(Cluster *cluster);
void compute_reference_forces(Cluster *cluster);

#endif
