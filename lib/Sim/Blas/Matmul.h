#pragma once

#include "Blas/Problem.h"
#include "Driver/Simulator.h"

namespace tcc::sim::blas {

struct Preference {
  uint32_t searchMode = CUBLASLT_SEARCH_BEST_FIT;
  uint32_t reductionSchemes = CUBLASLT_REDUCTION_SCHEME_MASK;
  uint64_t maxWorkspaceBytes = 0;
  std::array<uint32_t, 4> alignments{256, 256, 256, 256}; ///< Of A, B, C and D.
};

/// What a cublasLtMatmulAlgo_t holds: all that the caller promised when asking for it. The
/// simulator's algorithm is as demanding as a real one could be.
struct Algorithm {
  static constexpr uint32_t kMagic = 0x7cc5a190;

  uint32_t magic = kMagic;
  uint32_t epilogue = 0;
  int32_t inputType = 0;
  int32_t outputType = 0;
  uint64_t workspaceBytes = 0;
  std::array<uint32_t, 4> alignments{};
  uint32_t biasAlignment = 0;
  bool takesBatches = true;
  bool isRankedFirst = true;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

/// Throws a Refusal if there is none.
Algorithm chooseAlgorithm(const Problem &problem, const Preference &preference);

/// Throws a Refusal if the algorithm does not suit the problem.
void checkAlgorithm(const Problem &problem, const Algorithm &algorithm);

struct Arguments {
  const void *alpha;
  const void *beta;
  std::array<uint64_t, 4> matrices; ///< A, B, C and D.
  uint64_t workspace;
  uint64_t workspaceBytes;
  CUstream stream;
  bool onlyCheck = false; ///< Refuses what is wrong with the call, but changes no memory.
};

/// Checks a call of cublasLtMatmul, runs it and counts it.
void runMatmul(Device &device, const Problem &problem, const Algorithm &algorithm,
               const Arguments &arguments);

/// The same, unless the stream is capturing. Then the graph keeps the descriptors and the host's
/// alpha and beta as they are now.
void submitMatmul(Device &device, const Problem &problem, const Algorithm &algorithm,
                  Arguments arguments);

} // namespace tcc::sim::blas
