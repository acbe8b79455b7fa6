#include "Blas/Multiply.h"

#include "Blas/Elements.h"

#include <cblas.h>
#include <cmath>
#include <numbers>

namespace tcc::sim::blas {
namespace {

/// The product is made a few columns at a time, so that its scratch copy stays small.
constexpr uint64_t kPanelColumns = 256;

/// op(A) or op(B) of one batch, as column-major BLAS takes it.
template <typename Real> struct Factor {
  Factor(const MatrixLayout &layout, bool transposed, const std::byte *source, uint64_t batch,
         bool tf32)
      : isTransposed(transposed != layout.isRowMajor()),
        stride(static_cast<blasint>(layout.leadingDimension)) {
    source += batch * layout.batchStride * bytesOf(layout.type);
    data = reinterpret_cast<const Real *>(source);
    if (bytesOf(layout.type) == sizeof(Real) && !tf32)
      return;
    converted.reserve(layout.rows * layout.columns);
    for (uint64_t line = 0; line < layout.lineCount(); ++line) {
      for (uint64_t index = 0; index < layout.lineLength(); ++index) {
        Real value = load<Real>(layout.type, source, line * stride + index);
        converted.push_back(tf32 ? roundToTf32(static_cast<float>(value)) : value);
      }
    }
    data = converted.data();
    stride = static_cast<blasint>(layout.lineLength());
  }

  CBLAS_TRANSPOSE transpose() const { return isTransposed ? CblasTrans : CblasNoTrans; }
  const Real *column(uint64_t index) const {
    return data + (isTransposed ? index : index * stride);
  }

  Real at(uint64_t row, uint64_t index) const {
    return column(index)[isTransposed ? row * stride : row];
  }

  bool isTransposed;
  blasint stride;
  const Real *data;
  std::vector<Real> converted;
};

uint64_t indexOf(const MatrixLayout &layout, uint64_t batch, uint64_t row, uint64_t column) {
  uint64_t stride = layout.leadingDimension;
  return batch * layout.batchStride +
         (layout.isRowMajor() ? row * stride + column : column * stride + row);
}

constexpr double kGeluScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi, kGeluCubic = 0.044715;

double geluStep(double x) { return std::tanh(kGeluScale * (x + kGeluCubic * x * x * x)); }

template <typename Real> Real gelu(Real x) {
  return static_cast<Real>(0.5 * x * (1 + geluStep(x)));
}

template <typename Real> Real geluSlope(Real x) {
  double step = geluStep(x);
  return static_cast<Real>(
      0.5 * (1 + step + x * (1 - step * step) * kGeluScale * (1 + 3 * kGeluCubic * x * x)));
}

template <typename Real>
void sumFactor(const Problem &problem, const Factor<Real> &a, const Factor<Real> &b,
               std::byte *destination) {
  std::vector<Real> sums(problem.biasLayout().rows);
  for (uint64_t term = 0; term < problem.k(); ++term)
    for (uint64_t index = 0; index < sums.size(); ++index)
      sums[index] += problem.sumsA() ? a.at(index, term) : b.at(term, index);
  for (uint64_t index = 0; index < sums.size(); ++index)
    store(problem.d.type, destination, index, sums[index]);
}

template <typename Real, auto Gemm> void multiplyAs(const Problem &problem, const Operands &in) {
  bool tf32 = problem.operation.computeType == CUBLAS_COMPUTE_32F_FAST_TF32;
  const uint64_t m = problem.m();
  const int32_t type = problem.d.type;
  const MatrixLayout bias = problem.biasLayout(), geluInput = problem.geluInputLayout();
  std::vector<Real> panel(m * std::min(problem.n(), kPanelColumns));

  for (uint64_t batch = 0; batch < static_cast<uint64_t>(problem.d.batchCount); ++batch) {
    Factor<Real> a(problem.a, problem.transposesA(), in.a, batch, tf32);
    Factor<Real> b(problem.b, problem.transposesB(), in.b, batch, tf32);
    if (in.biasGradient)
      sumFactor(problem, a, b, in.biasGradient);
    for (uint64_t first = 0; first < problem.n(); first += kPanelColumns) {
      uint64_t width = std::min(kPanelColumns, problem.n() - first);
      Gemm(CblasColMajor, a.transpose(), b.transpose(), m, width, problem.k(), 1, a.data, a.stride,
           b.column(first), b.stride, 0, panel.data(), m);
      for (uint64_t column = first; column < first + width; ++column) {
        for (uint64_t row = 0; row < m; ++row) {
          Real value = static_cast<Real>(in.alpha) * panel[(column - first) * m + row];
          if (in.c)
            value += static_cast<Real>(in.beta) *
                     load<Real>(type, in.c, indexOf(problem.c, batch, row, column));
          if (in.bias)
            value += load<Real>(type, in.bias, indexOf(bias, batch, row, 0));
          if (problem.keepsGeluInput())
            store(type, in.geluInput, indexOf(geluInput, batch, row, column), value);
          if (problem.hasGeluSlope())
            value *=
                geluSlope(load<Real>(type, in.geluInput, indexOf(geluInput, batch, row, column)));
          if (problem.hasGelu())
            value = gelu(value);
          store(type, in.d, indexOf(problem.d, batch, row, column), value);
        }
      }
    }
  }
}

} // namespace

double readScalar(int32_t type, const void *source) {
  const auto *bytes = static_cast<const std::byte *>(source);
  return type == CUDA_R_64F ? load<double>(type, bytes, 0) : load<float>(type, bytes, 0);
}

void keepOpenBlasSerial() {
  [[maybe_unused]] static const bool isSerial = (openblas_set_num_threads(1), true);
}

void multiply(const Problem &problem, const Operands &operands) {
  keepOpenBlasSerial();
  if (problem.d.type == CUDA_R_64F)
    multiplyAs<double, cblas_dgemm>(problem, operands);
  else
    multiplyAs<float, cblas_sgemm>(problem, operands);
}

} // namespace tcc::sim::blas
