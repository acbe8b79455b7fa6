#pragma once

#include "CudaDevice.h"
#include "MatmulProblem.h"
#include "Shortcuts.h"
#include "tcc/Runtime/Abi.h"

#include <map>

namespace tcc::runtime {

/// Matmuls through cuBLASLt. It is made, used and destroyed within a Device::Scope.
class Blas {
public:
  /// An address is 0 if there is no such operand. `c` may be `d`, unless there is a bias.
  struct Matmul {
    MatmulShape shape;
    abi::Split split;
    abi::Epilogue epilogue;
    /// It is a batch of matmuls that may also run alone, and must give the same bits.
    bool joined;
    Address a, b, c, d, bias, sums, geluInput, aScale, bScale;
    Address workspace;
    size_t workspaceBytes;
    int64_t offer = 0; ///< As in abi::Step.

    /// Whether only the caller has a fallback for it, should the library refuse.
    bool isShortcut() const { return bias || epilogue != abi::Epilogue::None || joined; }
    /// What cuBLASLt calls its bias.
    Address vector() const { return bias ? bias : sums; }
  };

  Blas(const CudaDevice &device, Shortcuts shortcuts);
  Blas(const Blas &) = delete;
  Blas &operator=(const Blas &) = delete;
  ~Blas();

  /// Queues the matmul. Returns false, leaving d undefined, if it is a shortcut that is turned off
  /// or that no algorithm has.
  bool multiply(Matmul matmul, CUstream stream);
  size_t libraryVersion() const;

private:
  struct Session;
  class Plan;

  bool multiplyInTwo(const Matmul &matmul, CUstream stream);
  /// If the library refuses, it does without fast accumulation, and then without the batch.
  bool multiplyAtOnce(Matmul matmul, CUstream stream);
  /// One call of the library. False, with nothing queued, if it refuses every algorithm.
  bool attempt(const Matmul &matmul, CUstream stream);
  Plan &planFor(const Matmul &matmul);

  const CudaDevice &device;
  Shortcuts shortcuts;
  std::unique_ptr<Session> session;
  std::map<MatmulProblem, std::unique_ptr<Plan>> plans;
};

} // namespace tcc::runtime
