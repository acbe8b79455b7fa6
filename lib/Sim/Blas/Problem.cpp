#include "Blas/Problem.h"

#include <array>
#include <utility>

namespace tcc::sim::blas {
namespace {

constexpr auto kInvalid = CUBLAS_STATUS_INVALID_VALUE;
constexpr auto kUnsupported = CUBLAS_STATUS_NOT_SUPPORTED;

struct TypeRule {
  int32_t compute;
  int32_t scale;
  int32_t input;
  int32_t output;

  friend bool operator==(const TypeRule &, const TypeRule &) = default;
};

/// The real types in the table of cublasLtMatmul's documentation.
constexpr std::array<TypeRule, 8> kTypeRules{{
    {CUBLAS_COMPUTE_16F, CUDA_R_16F, CUDA_R_16F, CUDA_R_16F},
    {CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_16F, CUDA_R_16F},
    {CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_16F, CUDA_R_32F},
    {CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_16BF, CUDA_R_16BF},
    {CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_16BF, CUDA_R_32F},
    {CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_32F, CUDA_R_32F},
    {CUBLAS_COMPUTE_32F_FAST_TF32, CUDA_R_32F, CUDA_R_32F, CUDA_R_32F},
    {CUBLAS_COMPUTE_64F, CUDA_R_64F, CUDA_R_64F, CUDA_R_64F},
}};

int32_t withoutPedantry(int32_t computeType) {
  switch (computeType) {
  case CUBLAS_COMPUTE_16F_PEDANTIC:
    return CUBLAS_COMPUTE_16F;
  case CUBLAS_COMPUTE_32F_PEDANTIC:
    return CUBLAS_COMPUTE_32F;
  case CUBLAS_COMPUTE_64F_PEDANTIC:
    return CUBLAS_COMPUTE_64F;
  default:
    return computeType;
  }
}

void validateLayout(const MatrixLayout &layout, char name) {
  demand(layout.order == CUBLASLT_ORDER_COL || layout.isRowMajor(), kUnsupported, name,
         " is neither column-major nor row-major");
  demand(layout.rows != 0 && layout.columns != 0 && layout.batchCount > 0, kInvalid, name,
         " is empty");
  demand(layout.rows <= INT32_MAX && layout.columns <= INT32_MAX &&
             layout.leadingDimension <= INT32_MAX,
         kUnsupported, "the sizes of ", name, " do not fit 32 bits");
  demand(layout.leadingDimension >= static_cast<int64_t>(layout.lineLength()), kInvalid,
         "the leading dimension of ", name, " is ", layout.leadingDimension,
         ", but must be at least ", layout.lineLength());
  // The documentation gives no limit, but the library fails some products beyond this one.
  demand(layout.batchCount <= UINT16_MAX, kUnsupported, name, " has more than ", UINT16_MAX,
         " matrices");
  demand(layout.batchStride >= 0, kUnsupported, "the batch stride of ", name, " is negative");
}

/// The rules of the documentation for Ada and Hopper.
void validateFloat8(const Problem &problem) {
  const auto &[operation, a, b, c, d] = problem;
  demand(isFloat8(a.type) && isFloat8(b.type) &&
             (a.type == CUDA_R_8F_E4M3 || b.type == CUDA_R_8F_E4M3),
         kUnsupported, "both factors must be float8, and at least one of them e4m3");
  demand(operation.computeType == CUBLAS_COMPUTE_32F && operation.scaleType == CUDA_R_32F,
         kUnsupported, "a float8 matmul must compute and scale in f32");
  demand(c.type == d.type && (bytesOf(d.type) == 2 || d.type == CUDA_R_32F), kUnsupported,
         "the simulator writes a float8 matmul only as f16, bf16 or f32");
  demand(problem.transposesA() && !problem.transposesB() && !a.isRowMajor() && !b.isRowMajor() &&
             !d.isRowMajor(),
         kUnsupported, "a float8 matmul needs A transposed and B not, all column-major");
  for (const MatrixLayout *layout : {&a, &b, &c, &d})
    demand((layout->rows | layout->leadingDimension) * bytesOf(layout->type) % 16 == 0,
           kUnsupported, "in a float8 matmul each column must be a multiple of 16 bytes");
  demand(!problem.hasEpilogue(), kUnsupported, "the simulator has no epilogue for float8");
}

void validateTypes(const Problem &problem) {
  const auto &[operation, a, b, c, d] = problem;
  if (isFloat8(a.type) || isFloat8(b.type))
    return validateFloat8(problem);
  demand(!operation.aScale && !operation.bScale && !operation.fastAccumulation, kInvalid,
         "only a float8 matmul has scales or fast accumulation");
  TypeRule wanted{withoutPedantry(operation.computeType), operation.scaleType, a.type, d.type};
  demand(a.type == b.type && c.type == d.type && std::ranges::count(kTypeRules, wanted) != 0,
         kUnsupported, "unsupported combination of types: compute type ", operation.computeType,
         ", and as cudaDataType scale ", operation.scaleType, ", A ", a.type, ", B ", b.type,
         ", C ", c.type, ", D ", d.type);
}

void validateShapes(const Problem &problem) {
  const auto &[operation, a, b, c, d] = problem;
  for (int32_t transpose : {operation.transposeA, operation.transposeB})
    demand(transpose >= CUBLAS_OP_N && transpose <= CUBLAS_OP_C, kInvalid, "unknown transpose ",
           transpose);
  demand(operation.transposeC == CUBLAS_OP_N, kUnsupported, "C cannot be transposed");
  auto expect = [](const MatrixLayout &layout, bool transposed, uint64_t rows, uint64_t columns,
                   char name) {
    if (transposed)
      std::swap(rows, columns);
    demand(layout.rows == rows && layout.columns == columns, kInvalid, name, " is ", layout.rows,
           " by ", layout.columns, ", but the matmul needs ", rows, " by ", columns);
  };
  expect(a, problem.transposesA(), problem.m(), problem.k(), 'A');
  expect(b, problem.transposesB(), problem.k(), problem.n(), 'B');
  expect(c, false, problem.m(), problem.n(), 'C');
  demand(a.batchCount == d.batchCount && b.batchCount == d.batchCount &&
             c.batchCount == d.batchCount,
         kInvalid, "the batch counts of A, B, C and D differ");
  demand(c.order == d.order, kUnsupported, "C and D differ in order");
}

void validateEpilogue(const Problem &problem) {
  const MatmulDescriptor &operation = problem.operation;
  if (!problem.hasEpilogue())
    return;
  constexpr std::array<uint32_t, 8> known{
      CUBLASLT_EPILOGUE_GELU_AUX, CUBLASLT_EPILOGUE_GELU_AUX_BIAS, CUBLASLT_EPILOGUE_DGELU,
      CUBLASLT_EPILOGUE_BIAS,     CUBLASLT_EPILOGUE_GELU,          CUBLASLT_EPILOGUE_GELU_BIAS,
      CUBLASLT_EPILOGUE_BGRADA,   CUBLASLT_EPILOGUE_BGRADB};
  demand(std::ranges::count(known, operation.epilogue) != 0, kUnsupported,
         "the simulator has no epilogue ", operation.epilogue);
  demand(!problem.d.isRowMajor(), kUnsupported, "an epilogue needs a column-major D");
  // The documentation promises no combination, so only those in wide use pass.
  demand(operation.epilogue == CUBLASLT_EPILOGUE_BIAS || problem.d.type != CUDA_R_64F, kUnsupported,
         "f64 has no epilogue but the bias");
  if (problem.sumsA() || problem.sumsB()) {
    const MatrixLayout &factor = problem.sumsA() ? problem.a : problem.b;
    bool transposed = problem.sumsA() ? problem.transposesA() : !problem.transposesB();
    demand(transposed == factor.isRowMajor(), kUnsupported,
           "a bias gradient needs a factor whose terms are a leading dimension apart");
    demand(problem.d.batchCount == 1, kUnsupported, "a bias gradient cannot have a batch");
  }
  if (problem.keepsGeluInput() || problem.hasGeluSlope()) {
    int64_t stride = operation.geluInputLeadingDimension;
    demand(stride % 8 == 0 && std::cmp_greater_equal(stride, problem.m()), kInvalid,
           "GELU's input needs a leading dimension that 8 divides and that covers a column");
    demand(problem.d.batchCount == 1, kUnsupported, "the simulator has no batches of GELU's input");
  }
  demand(operation.biasType == -1 || operation.biasType == problem.d.type, kUnsupported,
         "the bias must have the type of D");
  demand(operation.biasBatchStride >= 0, kUnsupported, "the batch stride of the bias is negative");
}

} // namespace

unsigned bytesOf(int32_t type) {
  switch (type) {
  case CUDA_R_8F_E4M3:
  case CUDA_R_8F_E5M2:
    return 1;
  case CUDA_R_16F:
  case CUDA_R_16BF:
    return 2;
  case CUDA_R_32F:
    return 4;
  case CUDA_R_64F:
    return 8;
  default:
    return 0;
  }
}

uint64_t MatrixLayout::spanBytes() const {
  using Wide = unsigned __int128;
  Wide elements =
      Wide(batchCount - 1) * batchStride + Wide(lineCount() - 1) * leadingDimension + lineLength();
  return static_cast<uint64_t>(std::min<Wide>(elements * bytesOf(type), INT64_MAX));
}

std::vector<Range> MatrixLayout::rangesAt(uint64_t address) const {
  bool isDense = static_cast<uint64_t>(leadingDimension) == lineLength();
  uint64_t lines = isDense ? 1 : lineCount();
  uint64_t bytes = (isDense ? rows * columns : lineLength()) * bytesOf(type);
  std::vector<Range> ranges;
  for (uint64_t batch = 0; batch < static_cast<uint64_t>(batchCount); ++batch) {
    for (uint64_t line = 0; line < lines; ++line) {
      uint64_t begin = address + (batch * batchStride + line * leadingDimension) * bytesOf(type);
      ranges.push_back({begin, begin + bytes});
    }
  }
  return ranges;
}

MatrixLayout Problem::biasLayout() const {
  uint64_t length = sumsB() ? n() : m();
  return {.type = d.type,
          .rows = length,
          .columns = 1,
          .leadingDimension = static_cast<int64_t>(length),
          .batchCount = d.batchCount,
          .batchStride = operation.biasBatchStride};
}

void Problem::validate() const {
  validateLayout(a, 'A');
  validateLayout(b, 'B');
  validateLayout(c, 'C');
  validateLayout(d, 'D');
  validateTypes(*this);
  validateShapes(*this);
  validateEpilogue(*this);
  demand(operation.pointerMode == CUBLASLT_POINTER_MODE_HOST ||
             operation.pointerMode == CUBLASLT_POINTER_MODE_DEVICE,
         kUnsupported, "the simulator takes alpha and beta only as scalars");
}

} // namespace tcc::sim::blas
