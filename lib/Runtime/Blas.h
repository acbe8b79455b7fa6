#pragma once

#include "Device.h"
#include "tcc/Runtime/Abi.h"
#include "tcc/Support/DType.h"

#include <compare>
#include <map>

namespace tcc::runtime {

/// Matrix products through cuBLASLt. The device's context must be current in every call.
class Blas {
public:
  /// How a batch of row-major matrices lies in memory, in elements.
  struct Layout {
    int64_t leadingDimension;
    int64_t batchStride;
    bool transposed;
    auto operator<=>(const Layout &) const = default;
  };

  /// As in abi::Matmul, with no size 0.
  struct Shape {
    DType inputType, outputType;
    bool allowTf32;
    int64_t batch, m, n, k;
    Layout a, b, d;
    int64_t biasStride; ///< From one matrix's bias to the next one's.
    DType typeOfB;
    bool isScaled, fastAccumulation;
    auto operator<=>(const Shape &) const = default;
  };

  /// An address is 0 if there is no such operand. `c` may be `d`, unless there is a bias.
  struct Product {
    Shape shape;
    abi::Split split;
    abi::Epilogue epilogue;
    /// It is a batch of products that may also run alone, and must give the same bits.
    bool joined;
    CUdeviceptr a, b, c, d, bias, sums, aScale, bScale;
    CUdeviceptr workspace;
    size_t workspaceBytes;

    /// Whether the library may have no algorithm for it.
    bool isShortcut() const { return bias || epilogue != abi::Epilogue::None || joined; }
    /// What cuBLASLt calls its bias.
    CUdeviceptr vector() const { return bias ? bias : sums; }
  };

  explicit Blas(const Device &device);
  Blas(const Blas &) = delete;
  Blas &operator=(const Blas &) = delete;
  ~Blas();

  /// Queues the product. Returns false, leaving d undefined, if it is a shortcut that no
  /// algorithm has.
  bool multiply(const Product &product, CUstream stream);

private:
  struct Library;
  class Plan;

  /// Everything that the choice of an algorithm depends on.
  struct Problem {
    Shape shape;
    uint32_t epilogue;
    bool joined;
    uint32_t aAlignment, bAlignment, dAlignment;
    size_t workspaceBytes;
    auto operator<=>(const Problem &) const = default;
  };

  bool multiplyInTwo(const Product &product, CUstream stream);
  bool multiplyAtOnce(const Product &product, CUstream stream);
  Plan &planFor(const Product &product);

  const Device &device;
  std::unique_ptr<Library> library;
  std::map<Problem, std::unique_ptr<Plan>> plans;
};

} // namespace tcc::runtime
