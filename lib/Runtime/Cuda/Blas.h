#pragma once

#include "Device.h"
#include "ProductProblem.h"
#include "Shortcuts.h"
#include "tcc/Runtime/Abi.h"

#include <map>

namespace tcc::runtime {

/// Matrix products through cuBLASLt. The device's context must be current in every call.
class Blas {
public:
  /// An address is 0 if there is no such operand. `c` may be `d`, unless there is a bias.
  struct Product {
    ProductShape shape;
    abi::Split split;
    abi::Epilogue epilogue;
    /// It is a batch of products that may also run alone, and must give the same bits.
    bool joined;
    CUdeviceptr a, b, c, d, bias, sums, aScale, bScale;
    CUdeviceptr workspace;
    size_t workspaceBytes;

    /// Whether only the caller can stand in for it, should the library refuse.
    bool isShortcut() const { return bias || epilogue != abi::Epilogue::None || joined; }
    /// What cuBLASLt calls its bias.
    CUdeviceptr vector() const { return bias ? bias : sums; }
  };

  Blas(const Device &device, Shortcuts shortcuts);
  Blas(const Blas &) = delete;
  Blas &operator=(const Blas &) = delete;
  ~Blas();

  /// Queues the product. Returns false, leaving d undefined, if it is a shortcut that is turned off
  /// or that no algorithm has.
  bool multiply(Product product, CUstream stream);

private:
  struct Session;
  class Plan;

  bool multiplyInTwo(const Product &product, CUstream stream);
  /// If the library refuses, it does without fast accumulation, and then without the batch.
  bool multiplyAtOnce(Product product, CUstream stream);
  /// One call of the library. False, with nothing queued, if it refuses every algorithm.
  bool attempt(const Product &product, CUstream stream);
  Plan &planFor(const Product &product);

  const Device &device;
  Shortcuts shortcuts;
  std::unique_ptr<Session> session;
  std::map<ProductProblem, std::unique_ptr<Plan>> plans;
};

} // namespace tcc::runtime
