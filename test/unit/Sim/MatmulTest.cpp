#include "Harness.h"

#include <bit>
#include <cublasLt.h>
#include <random>

using namespace tcc::sim::test;

namespace {

template <typename T, typename Encode>
CUdeviceptr uploadAs(const std::vector<double> &values, Encode encode) {
  std::vector<T> encoded(values.size());
  std::ranges::transform(values, encoded.begin(), encode);
  return upload(encoded);
}

template <typename T> CUdeviceptr uploadAs(const std::vector<double> &values) {
  return uploadAs<T>(values, [](double value) { return static_cast<T>(value); });
}

/// Small whole numbers, so that every type holds them and their products exactly.
struct Matrix {
  size_t indexOf(int batch, int row, int column) const {
    return batch * batchStride + (rowMajor ? row * stride + column : column * stride + row);
  }
  double at(int batch, int row, int column) const { return values[indexOf(batch, row, column)]; }

  void pack(int padding, int batches, std::mt19937 &random) {
    stride = (rowMajor ? columns : rows) + padding;
    batchStride = int64_t{stride} * (rowMajor ? rows : columns);
    values.resize(batchStride * batches);
    for (double &value : values)
      value = static_cast<int>(random() % 7) - 3;
    address = place();
  }

  CUdeviceptr place() const {
    if (type == CUDA_R_16BF)
      return uploadAs<uint16_t>(values, [](double value) {
        return std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16;
      });
    return type == CUDA_R_16F   ? uploadAs<_Float16>(values)
           : type == CUDA_R_32F ? uploadAs<float>(values)
                                : uploadAs<double>(values);
  }

  std::vector<uint8_t> bytesAt(CUdeviceptr start) const {
    size_t width = type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2;
    return download<uint8_t>(start, values.size() * width);
  }

  cublasLtMatrixLayoutOpaque_t layout(int32_t batches) const {
    cublasLtMatrixLayoutOpaque_t made;
    ok(cublasLtMatrixLayoutInit(&made, type, rows, columns, stride));
    auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
      ok(cublasLtMatrixLayoutSetAttribute(&made, attribute, &value, sizeof value));
    };
    set(CUBLASLT_MATRIX_LAYOUT_ORDER, rowMajor ? CUBLASLT_ORDER_ROW : CUBLASLT_ORDER_COL);
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batches);
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, batchStride);
    return made;
  }

  cudaDataType type;
  int rows;
  int columns;
  bool rowMajor = false;
  int stride = 0;
  int64_t batchStride = 0;
  std::vector<double> values;
  CUdeviceptr address = 0;
};

struct Options {
  cudaDataType input = CUDA_R_32F;
  cudaDataType output = CUDA_R_32F;
  int m = 4, n = 3, k = 5;
  int batches = 1;
  int padding = 0;
  bool transposeA = false, transposeB = false;
  bool rowMajorA = false, rowMajorB = false, rowMajorD = false;
  bool hasBias = false;
  uint32_t epilogue = 0; ///< Other than the bias.
  double alpha = 1, beta = 0;
};

/// A valid call, which a test may then spoil.
struct Product : Options {
  explicit Product(const Options &options)
      : Options(options), a{input, transposeA ? k : m, transposeA ? m : k, rowMajorA},
        b{input, transposeB ? n : k, transposeB ? k : n, rowMajorB}, c{output, m, n, rowMajorD},
        d{c}, bias{output, m, 1},
        compute(input == CUDA_R_64F ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F) {
    std::mt19937 random(m + n + k);
    for (Matrix *matrix : {&a, &b, &c, &d, &bias})
      matrix->pack(padding, batches, random);
  }

  cublasStatus_t run() {
    cublasLtHandle_t handle = nullptr;
    ok(cublasLtCreate(&handle));
    std::shared_ptr<cublasLtContext> owner(handle, cublasLtDestroy);
    bool isDouble = compute == CUBLAS_COMPUTE_64F;
    cublasLtMatmulDescOpaque_t operation;
    ok(cublasLtMatmulDescInit(&operation, compute, isDouble ? CUDA_R_64F : CUDA_R_32F));
    auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
      ok(cublasLtMatmulDescSetAttribute(&operation, attribute, &value, sizeof value));
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, transposeA ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, transposeB ? CUBLAS_OP_T : CUBLAS_OP_N);
    uint32_t chosen = epilogue | (hasBias ? CUBLASLT_EPILOGUE_BIAS : 0);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, chosen ? chosen : uint32_t{CUBLASLT_EPILOGUE_DEFAULT});
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias.address);

    cublasLtMatmulPreferenceOpaque_t preference;
    ok(cublasLtMatmulPreferenceInit(&preference));
    ok(cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                            &promisedWorkspace, sizeof promisedWorkspace));
    ok(cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                                            &alignmentOfA, sizeof alignmentOfA));

    std::array layouts{a.layout(batches), b.layout(batches), c.layout(batches), d.layout(batches)};
    auto &[aLayout, bLayout, cLayout, dLayout] = layouts;
    cublasLtMatmulHeuristicResult_t choice;
    if (auto status =
            cublasLtMatmulAlgoGetHeuristic(handle, &operation, &aLayout, &bLayout, &cLayout,
                                           &dLayout, &preference, 1, &choice, &algorithms))
      return status;
    std::array singles{static_cast<float>(alpha), static_cast<float>(beta)};
    auto pointer = [](CUdeviceptr address) { return std::bit_cast<void *>(address); };
    return cublasLtMatmul(
        handle, &operation, isDouble ? static_cast<void *>(&alpha) : singles.data(),
        pointer(a.address), &aLayout, pointer(b.address), &bLayout,
        isDouble ? static_cast<void *>(&beta) : &singles[1], pointer(c.address), &cLayout,
        pointer(d.address), &dLayout, &choice.algo, pointer(workspace), workspaceBytes, nullptr);
  }

  double expectedAt(int batch, int i, int j) const {
    double sum = 0;
    for (int l = 0; l < k; ++l)
      sum += (transposeA ? a.at(batch, l, i) : a.at(batch, i, l)) *
             (transposeB ? b.at(batch, j, l) : b.at(batch, l, j));
    return alpha * sum + beta * c.at(batch, i, j) + (hasBias ? bias.at(0, i, 0) : 0);
  }

  /// Compares all of D's memory, so the padding must be untouched.
  void runAndCompare() {
    ok(run());
    Matrix expected = d;
    for (int batch = 0; batch < batches; ++batch)
      for (int i = 0; i < m; ++i)
        for (int j = 0; j < n; ++j)
          expected.values[d.indexOf(batch, i, j)] = expectedAt(batch, i, j);
    CHECK(d.bytesAt(d.address) == d.bytesAt(expected.place()));
  }

  Matrix a, b, c, d, bias;
  cublasComputeType_t compute;
  uint32_t alignmentOfA = 256;
  uint64_t promisedWorkspace = 0;
  CUdeviceptr workspace = 0;
  size_t workspaceBytes = 0;
  int algorithms = -1;
};

} // namespace

TEST_CASE("products match the definition for every type, order and transpose") {
  auto [input, output] = GENERATE(table<cudaDataType, cudaDataType>({{CUDA_R_32F, CUDA_R_32F},
                                                                     {CUDA_R_64F, CUDA_R_64F},
                                                                     {CUDA_R_16F, CUDA_R_16F},
                                                                     {CUDA_R_16F, CUDA_R_32F},
                                                                     {CUDA_R_16BF, CUDA_R_16BF},
                                                                     {CUDA_R_16BF, CUDA_R_32F}}));
  Session session;
  for (unsigned variant = 0; variant < 32; ++variant) {
    CAPTURE(input, output, variant);
    auto has = [&](unsigned bit) { return (variant >> bit & 1) != 0; };
    Product({.input = input,
             .output = output,
             .n = variant % 3 == 0 ? 300 : 3,
             .batches = 2,
             .padding = 3,
             .transposeA = has(0),
             .transposeB = has(1),
             .rowMajorA = has(2),
             .rowMajorB = has(3),
             .rowMajorD = has(4),
             .hasBias = !has(4),
             .alpha = 2,
             .beta = 3})
        .runAndCompare();
  }
}

TEST_CASE("C may be D, and is not read when beta is zero") {
  Session session;
  Product inPlace({.beta = 1});
  inPlace.c = inPlace.d;
  inPlace.runAndCompare();
  Product plain({});
  plain.c.address = 0;
  plain.runAndCompare();
}

TEST_CASE("GELU comes after the bias and C") {
  Session session;
  Product product(
      {.m = 1, .n = 1, .k = 1, .hasBias = true, .epilogue = CUBLASLT_EPILOGUE_GELU, .beta = 1});
  product.a.address = product.b.address = upload<float>({2});
  product.c.address = upload<float>({-1});
  product.bias.address = upload<float>({-2});
  ok(product.run());
  CHECK(download<float>(product.d.address, 1)[0] == Approx(0.841192));
}

TEST_CASE("a bias gradient sums a factor over k") {
  Session session;
  bool ofB = GENERATE(false, true);
  Product product(
      {.transposeB = true, .epilogue = ofB ? CUBLASLT_EPILOGUE_BGRADB : CUBLASLT_EPILOGUE_BGRADA});
  product.runAndCompare();
  const Matrix &factor = ofB ? product.b : product.a;
  std::vector<float> expected(factor.rows);
  for (int row = 0; row < factor.rows; ++row)
    for (int term = 0; term < product.k; ++term)
      expected[row] += static_cast<float>(factor.at(0, row, term));
  CHECK(download<float>(product.bias.address, expected.size()) == expected);
}

TEST_CASE("TF32 drops the low bits of its inputs") {
  Session session;
  Product product({.m = 1, .n = 1, .k = 1});
  product.a.address = upload<float>({1 + 0x1p-10F + 0x1p-13F});
  product.b.address = upload<float>({1});
  product.compute = CUBLAS_COMPUTE_32F_FAST_TF32;
  ok(product.run());
  CHECK(download<float>(product.d.address, 1)[0] == 1 + 0x1p-10F);
}

TEST_CASE("a product counts its operations and its distinct bytes") {
  Session session;
  tcc_sim_measure(TCC_SIM_MEASURE_FOOTPRINT);
  Product product({.batches = 2, .padding = 1, .hasBias = true});
  product.b.batchStride = 0;
  product.workspace = allocate(product.workspaceBytes = 1024);
  product.runAndCompare();
  CHECK(counter("library_calls") == 1);
  CHECK(counter("matmul_flops") == 2 * 2 * 4 * 3 * 5);
  CHECK(counter("library_bytes") == sizeof(float) * (2 * 20 + 15 + 4 + 2 * 12));
}

TEST_CASE("TCC_SIM_NO_EPILOGUES leaves only plain products") {
  Session session({{"TCC_SIM_NO_EPILOGUES", "1"}});
  Product fused({.hasBias = true});
  fails(fused.run(), CUBLAS_STATUS_NOT_SUPPORTED, "TCC_SIM_NO_EPILOGUES");
  CHECK(fused.algorithms == 0);
  Product({}).runAndCompare();
}

TEST_CASE("arguments that cuBLASLt forbids are refused") {
  Session session;
  auto refused = [](const Options &options, auto spoil, int status, const std::string &message) {
    Product product(options);
    ok(product.run());
    spoil(product);
    fails(product.run(), status, message);
  };
  constexpr int kInvalid = CUBLAS_STATUS_INVALID_VALUE;
  constexpr int kUnsupported = CUBLAS_STATUS_NOT_SUPPORTED;
  refused({}, [](Product &p) { p.b.type = CUDA_R_16F; }, kUnsupported, "combination of types");
  refused({}, [](Product &p) { p.c.type = p.d.type = CUDA_R_16F; }, kUnsupported, "combination");
  refused({}, [](Product &p) { p.compute = CUBLAS_COMPUTE_64F; }, kUnsupported, "combination");
  refused({}, [](Product &p) { --p.a.stride; }, kInvalid, "leading dimension of A is 3");
  refused({}, [](Product &p) { --p.b.rows; }, kInvalid, "B is 4 by 3");
  refused({}, [](Product &p) { p.a.columns = 0; }, kInvalid, "A is empty");
  refused(
      {.rowMajorD = true}, [](Product &p) { p.hasBias = true; }, kUnsupported, "column-major D");
  auto withEpilogue = [](uint32_t epilogue) { return [=](Product &p) { p.epilogue = epilogue; }; };
  refused({}, withEpilogue(CUBLASLT_EPILOGUE_RELU), kUnsupported, "no epilogue 2");
  refused({.input = CUDA_R_64F, .output = CUDA_R_64F}, withEpilogue(CUBLASLT_EPILOGUE_GELU),
          kUnsupported, "f64 has no epilogue");
  refused({}, withEpilogue(CUBLASLT_EPILOGUE_BGRADB), kUnsupported, "a leading dimension apart");
  refused({.batches = 2}, withEpilogue(CUBLASLT_EPILOGUE_BGRADA), kUnsupported, "have a batch");
  refused(
      {.epilogue = CUBLASLT_EPILOGUE_BGRADA}, [](Product &p) { p.bias.address = p.d.address; },
      kInvalid, "gradient overlaps D");
  refused({.batches = 2}, [](Product &p) { --p.d.batchStride; }, kInvalid, "overlap each other");
  refused({}, [](Product &p) { p.d.address = p.a.address; }, kInvalid, "D overlaps A");
  refused(
      {}, [](Product &p) { p.promisedWorkspace = 64; }, kInvalid, "needs 64 bytes of workspace");
  refused(
      {}, [](Product &p) { p.workspace = allocate(512) + 16, p.workspaceBytes = 64; }, kUnsupported,
      "the workspace at");
  refused(
      {}, [](Product &p) { p.workspace = p.a.address, p.workspaceBytes = 64; }, kInvalid,
      "workspace overlaps");
  refused({}, [](Product &p) { ++p.d.stride; }, CUBLAS_STATUS_EXECUTION_FAILED, "D: out of bounds");
}

TEST_CASE("a matrix must be as aligned as the preference said") {
  Session session;
  Product product({});
  product.a.address = allocate(512) + 16;
  fails(product.run(), CUBLAS_STATUS_NOT_SUPPORTED, "not aligned to 256 bytes");
  product.alignmentOfA = 16;
  ok(product.run());
}
