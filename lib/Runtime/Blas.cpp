#include "Blas.h"

#include "Failure.h"
#include "Libraries.h"

#include <cublasLt.h>

#include <algorithm>
#include <bit>
#include <limits>

namespace tcc::runtime {
namespace {

/// What tensor cores need at most. Claiming more would let the algorithm, and so the result's last
/// bits, depend on where the caller's memory happens to lie.
constexpr uint64_t fullAlignment = 16;

/// cuBLASLt has no algorithm for some products with more matrices than this.
constexpr int64_t largestBatch = 65535;

/// Bounds the cache when sizes keep changing.
constexpr size_t mostPlans = 4096;

cudaDataType cudaTypeOf(DType type) {
  switch (type) {
  case DType::F16:
    return CUDA_R_16F;
  case DType::BF16:
    return CUDA_R_16BF;
  case DType::F32:
    return CUDA_R_32F;
  case DType::F64:
    return CUDA_R_64F;
  case DType::F8E4M3:
    return CUDA_R_8F_E4M3;
  case DType::F8E5M2:
    return CUDA_R_8F_E5M2;
  default:
    failWith(TCC_INTERNAL_ERROR, "cuBLASLt cannot multiply matrices of ", nameOf(type));
  }
}

cublasComputeType_t computeTypeOf(const Blas::Shape &shape) {
  if (shape.inputType == DType::F64)
    return CUBLAS_COMPUTE_64F;
  return shape.inputType == DType::F32 && shape.allowTf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                          : CUBLAS_COMPUTE_32F;
}

/// The alignment that every matrix of a batch has.
uint32_t alignmentOf(CUdeviceptr first, int64_t batch, int64_t batchStride, DType type) {
  uint64_t step = batch > 1 ? batchStride * byteWidth(type) : 0;
  return 1U << std::countr_zero(first | step | fullAlignment);
}

/// The library's A is the right factor; see Blas::Plan.
uint32_t epilogueOf(const Blas::Product &product) {
  switch (product.epilogue) {
  case abi::Epilogue::Gelu:
    return product.bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  case abi::Epilogue::SumA:
    return CUBLASLT_EPILOGUE_BGRADB;
  case abi::Epilogue::SumB:
    return CUBLASLT_EPILOGUE_BGRADA;
  case abi::Epilogue::None:
    break;
  }
  return product.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

/// Leaves out the first matrices of the batch, and the first rows, columns and terms of each.
Blas::Product skip(Blas::Product product, int64_t batch, int64_t m, int64_t n, int64_t k) {
  Blas::Shape &shape = product.shape;
  auto advance = [&](CUdeviceptr &address, const Blas::Layout &layout, int64_t row, int64_t column,
                     DType type) {
    if (layout.transposed)
      std::swap(row, column);
    if (address)
      address +=
          (batch * layout.batchStride + row * layout.leadingDimension + column) * byteWidth(type);
  };
  advance(product.a, shape.a, m, k, shape.inputType);
  advance(product.b, shape.b, k, n, shape.inputType);
  advance(product.c, shape.d, m, n, shape.outputType);
  advance(product.d, shape.d, m, n, shape.outputType);
  advance(product.bias, {0, shape.biasStride, false}, m, n, shape.outputType);
  shape.batch -= batch;
  shape.m -= m;
  shape.n -= n;
  shape.k -= k;
  return product;
}

void check(cublasStatus_t status, std::string_view action, const Driver *driver = nullptr) {
  if (status != CUBLAS_STATUS_SUCCESS)
    failWith(status == CUBLAS_STATUS_ALLOC_FAILED ? TCC_OUT_OF_MEMORY : TCC_DEVICE_ERROR,
             "cuBLASLt cannot ", action, ": cublasStatus_t ", static_cast<int>(status),
             driver ? driver->faultDetail() : "");
}

/// One of cuBLASLt's objects, with the function that destroys it.
template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

template <typename Handle, typename Create, typename... Arguments>
Owned<Handle> create(Create creator, cublasStatus_t (*destroyer)(Handle), Arguments... arguments) {
  Handle handle = nullptr;
  check(creator(&handle, arguments...), "create a handle or descriptor");
  return {handle, destroyer};
}

template <typename Setter, typename Pointer, typename Attribute, typename Value>
void set(Setter setter, const Pointer &object, Attribute attribute, Value value) {
  check(setter(object.get(), attribute, &value, sizeof value), "set an attribute");
}

} // namespace

struct Blas::Library {
  const Driver &driver;
  SharedLibrary library;
  TCC_IMPORT(cublasLtCreate);
  TCC_IMPORT(cublasLtDestroy);
  TCC_IMPORT(cublasLtMatmulDescCreate);
  TCC_IMPORT(cublasLtMatmulDescDestroy);
  TCC_IMPORT(cublasLtMatmulDescSetAttribute);
  TCC_IMPORT(cublasLtMatrixLayoutCreate);
  TCC_IMPORT(cublasLtMatrixLayoutDestroy);
  TCC_IMPORT(cublasLtMatrixLayoutSetAttribute);
  TCC_IMPORT(cublasLtMatmulPreferenceCreate);
  TCC_IMPORT(cublasLtMatmulPreferenceDestroy);
  TCC_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  TCC_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  TCC_IMPORT(cublasLtMatmulAlgoCheck);
  TCC_IMPORT(cublasLtMatmul);
  Owned<cublasLtHandle_t> handle = create(cublasLtCreate, cublasLtDestroy);
};

/// The descriptors and algorithm for one problem. cuBLASLt is column-major, where a row-major
/// matrix reads as its transpose, so this computes d' = b' x a'. The bias then runs along the rows
/// of d', which is where the epilogue adds it.
class Blas::Plan {
public:
  /// A batch takes the algorithm of `single`, if there is one, and so its order of summation.
  Plan(const Library &lt, const Problem &problem, const Product &first, const Plan *single)
      : lt(lt), problem(problem), operation(describeOperation(first)),
        left(describeMatrix(shape().typeOfB, shape().n, shape().k, shape().b)),
        right(describeMatrix(shape().inputType, shape().k, shape().m, shape().a)),
        result(describeMatrix(shape().outputType, shape().n, shape().m, shape().d)) {
    if (single)
      adoptAlgorithm(*single);
    else
      chooseAlgorithm();
  }

  bool hasAlgorithm() const { return found; }

  void run(const Product &product, CUstream stream) {
    setPointers(operation, product);
    auto multiplyScaledBy = [&](auto one) {
      decltype(one) beta = product.c ? 1 : 0;
      return lt.cublasLtMatmul(lt.handle.get(), operation.get(), &one, toPointer(product.b),
                               left.get(), toPointer(product.a), right.get(), &beta,
                               toPointer(product.c ? product.c : product.d), result.get(),
                               toPointer(product.d), result.get(), &choice.algo,
                               toPointer(product.workspace), product.workspaceBytes, stream);
    };
    cublasStatus_t status =
        shape().inputType == DType::F64 ? multiplyScaledBy(1.0) : multiplyScaledBy(1.0F);
    // The heuristic may offer an epilogue that the product then refuses.
    if (status == CUBLAS_STATUS_NOT_SUPPORTED && product.isShortcut())
      found = false;
    else
      check(status, "run a matrix product", &lt.driver);
  }

private:
  const Shape &shape() const { return problem.shape; }

  void setPointers(const Owned<cublasLtMatmulDesc_t> &descriptor, const Product &product) const {
    auto setter = lt.cublasLtMatmulDescSetAttribute;
    if (product.vector())
      set(setter, descriptor, CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.vector());
    if (shape().isScaled) {
      set(setter, descriptor, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, product.bScale);
      set(setter, descriptor, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, product.aScale);
    }
  }

  Owned<cublasLtMatmulDesc_t> describeOperation(const Product &first) const {
    auto descriptor = create(lt.cublasLtMatmulDescCreate, lt.cublasLtMatmulDescDestroy,
                             computeTypeOf(shape()), cudaTypeOf(computeType(shape().inputType)));
    auto setter = lt.cublasLtMatmulDescSetAttribute;
    auto operationOn = [](const Layout &layout) -> int32_t {
      return layout.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    };
    set(setter, descriptor, CUBLASLT_MATMUL_DESC_TRANSA, operationOn(shape().b));
    set(setter, descriptor, CUBLASLT_MATMUL_DESC_TRANSB, operationOn(shape().a));
    set(setter, descriptor, CUBLASLT_MATMUL_DESC_EPILOGUE, problem.epilogue);
    setPointers(descriptor, first); // The heuristic reads their alignment.
    if (first.vector())
      set(setter, descriptor, CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE, shape().biasStride);
    if (shape().fastAccumulation)
      set(setter, descriptor, CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1});
    return descriptor;
  }

  /// `rows` and `columns` are those after any transposition; the descriptor has the stored ones.
  Owned<cublasLtMatrixLayout_t> describeMatrix(DType type, int64_t rows, int64_t columns,
                                               const Layout &layout) const {
    if (layout.transposed)
      std::swap(rows, columns);
    // A single column has no stride to speak of, but cuBLASLt still wants one that covers it.
    int64_t stride = columns == 1 ? rows : layout.leadingDimension;
    auto descriptor = create(lt.cublasLtMatrixLayoutCreate, lt.cublasLtMatrixLayoutDestroy,
                             cudaTypeOf(type), rows, columns, stride);
    if (shape().batch > 1) {
      auto setter = lt.cublasLtMatrixLayoutSetAttribute;
      set(setter, descriptor, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
          static_cast<int32_t>(shape().batch));
      set(setter, descriptor, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, layout.batchStride);
    }
    return descriptor;
  }

  void adoptAlgorithm(const Plan &single) {
    cublasLtMatmulHeuristicResult_t verdict{};
    choice = single.choice;
    found = single.found &&
            lt.cublasLtMatmulAlgoCheck(lt.handle.get(), operation.get(), left.get(), right.get(),
                                       result.get(), result.get(), &choice.algo,
                                       &verdict) == CUBLAS_STATUS_SUCCESS &&
            verdict.state == CUBLAS_STATUS_SUCCESS &&
            verdict.workspaceSize <= problem.workspaceBytes;
  }

  void chooseAlgorithm() {
    auto preference = create(lt.cublasLtMatmulPreferenceCreate, lt.cublasLtMatmulPreferenceDestroy);
    auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      set(lt.cublasLtMatmulPreferenceSetAttribute, preference, attribute, value);
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{problem.workspaceBytes});
    // The other split-K schemes round partial sums to the output type.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem.bAlignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem.aAlignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem.dAlignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem.dAlignment);

    int count = 0;
    cublasStatus_t status = lt.cublasLtMatmulAlgoGetHeuristic(
        lt.handle.get(), operation.get(), left.get(), right.get(), result.get(), result.get(),
        preference.get(), 1, &choice, &count);
    // An epilogue that the types do not allow may count as either.
    if (status == CUBLAS_STATUS_NOT_SUPPORTED ||
        (status == CUBLAS_STATUS_INVALID_VALUE && problem.epilogue != CUBLASLT_EPILOGUE_DEFAULT))
      return;
    check(status, "choose an algorithm", &lt.driver);
    found = count > 0 && choice.state == CUBLAS_STATUS_SUCCESS;
  }

  const Library &lt;
  Problem problem;
  Owned<cublasLtMatmulDesc_t> operation;
  Owned<cublasLtMatrixLayout_t> left, right, result;
  cublasLtMatmulHeuristicResult_t choice{};
  bool found = false;
};

Blas::Blas(const Device &device) : device(device) {
  library = failingWith(TCC_NO_DEVICE, [&] {
    return std::make_unique<Library>(device.driver(), loadCublasLt(device.backend()));
  });
}

Blas::~Blas() {
  device.cleanUp([&] {
    plans.clear();
    library.reset();
  });
}

bool Blas::multiply(const Product &product, CUstream stream) {
  for (int64_t first = 0; first < product.shape.batch; first += largestBatch) {
    Product part = skip(product, first, 0, 0, 0);
    part.shape.batch = std::min(part.shape.batch, largestBatch);
    if (!(product.split == abi::Split::None ? multiplyAtOnce(part, stream)
                                            : multiplyInTwo(part, stream)))
      return false;
  }
  return true;
}

bool Blas::multiplyInTwo(const Product &product, CUstream stream) {
  using enum abi::Split;
  Product bulk = product;
  int64_t &size = product.split == M   ? bulk.shape.m
                  : product.split == N ? bulk.shape.n
                                       : bulk.shape.k;
  size -= size % abi::splitUnit;
  if (size == 0 || bulk.shape == product.shape)
    return multiplyAtOnce(product, stream);
  auto along = [&](abi::Split which) { return product.split == which ? size : 0; };
  if (product.split == K) { // The few terms go first, so that only a small sum is rounded twice.
    bulk.c = product.d;
    bulk.bias = 0;
  }
  return multiplyAtOnce(skip(product, 0, along(M), along(N), along(K)), stream) &&
         multiplyAtOnce(bulk, stream);
}

Blas::Plan &Blas::planFor(const Product &product) {
  const Shape &shape = product.shape;
  Problem problem{
      shape,
      epilogueOf(product),
      product.joined,
      alignmentOf(product.a, shape.batch, shape.a.batchStride, shape.inputType),
      alignmentOf(product.b, shape.batch, shape.b.batchStride, shape.inputType),
      alignmentOf(product.c | product.d, shape.batch, shape.d.batchStride, shape.outputType),
      product.workspaceBytes};
  if (auto planned = plans.find(problem); planned != plans.end())
    return *planned->second;
  const Plan *single = nullptr;
  if (product.joined) {
    Product first = product;
    first.joined = false;
    first.shape.batch = 1;
    first.shape.b.batchStride = first.shape.biasStride = 0;
    first.shape.d.batchStride = shape.m * shape.d.leadingDimension;
    single = &planFor(first);
  }
  auto plan = std::make_unique<Plan>(*library, problem, product, single);
  if (plans.size() >= mostPlans)
    plans.clear();
  return *plans.emplace(problem, std::move(plan)).first->second;
}

bool Blas::multiplyAtOnce(const Product &product, CUstream stream) {
  const Shape &shape = product.shape;
  require(std::max({shape.m, shape.n, shape.k}) <= std::numeric_limits<int32_t>::max(),
          "a matrix product has a size over 2^31, which cuBLASLt does not support");
  if (product.vector() % fullAlignment != 0)
    return false;
  Plan &plan = planFor(product);
  if (plan.hasAlgorithm())
    plan.run(product, stream);
  else if (!product.isShortcut())
    failWith(TCC_DEVICE_ERROR, "cuBLASLt has no algorithm for a ", nameOf(shape.inputType),
             " product with batch ", shape.batch, ", m ", shape.m, ", n ", shape.n, " and k ",
             shape.k, " on ", device.description());
  return plan.hasAlgorithm();
}

} // namespace tcc::runtime
