#include "Blas.h"

#include "BlasDescriptors.h"
#include "Failure.h"
#include "Libraries.h"
#include "LibraryLog.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <utility>

namespace tcc::runtime {
namespace {

/// What tensor cores need at most. Claiming more would let the algorithm, and so the result's last
/// bits, depend on where the caller's memory happens to lie.
constexpr uint64_t fullAlignment = 16;

/// cuBLASLt has no algorithm for some products with more matrices than this.
constexpr int64_t largestBatch = 65535;

/// Bounds the cache when sizes keep changing.
constexpr size_t mostPlans = 4096;

/// How many of the heuristic's algorithms a product tries.
constexpr int mostCandidates = 8;

/// The alignment that every matrix of a batch has.
uint32_t alignmentOf(CUdeviceptr first, int64_t batch, int64_t batchStride, DType type) {
  uint64_t step = batch > 1 ? batchStride * byteWidth(type) : 0;
  return 1U << std::countr_zero(first | step | fullAlignment);
}

/// The library's A is the right factor; see ProductDescriptors.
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
  ProductShape &shape = product.shape;
  auto advance = [&](CUdeviceptr &address, const MatrixLayout &layout, int64_t row, int64_t column,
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

/// Whether the library has queued nothing, so that another way may be tried. An epilogue that the
/// types do not allow may count as an invalid value.
bool isRefusal(cublasStatus_t status) {
  return status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE ||
         status == CUBLAS_STATUS_ARCH_MISMATCH;
}

bool allowEpilogueOf(const Shortcuts &shortcuts, const Blas::Product &product) {
  using enum abi::Epilogue;
  return (!product.bias || shortcuts.allow(Shortcut::Bias)) &&
         (product.epilogue == None ||
          shortcuts.allow(product.epilogue == Gelu ? Shortcut::Gelu : Shortcut::BiasGradient));
}

std::string describe(const ProductShape &shape) {
  auto matrix = [&](DType type, int64_t rows, int64_t columns, const MatrixLayout &layout) {
    return concatenate(nameOf(type), "[", shape.batch > 1 ? concatenate(shape.batch, ", ") : "",
                       rows, ", ", columns, "] (", layout.transposed ? "transposed, " : "",
                       "leading dimension ", layout.leadingDimension, ")");
  };
  return concatenate(matrix(shape.inputType, shape.m, shape.k, shape.a), " by ",
                     matrix(shape.typeOfB, shape.k, shape.n, shape.b), " into ",
                     matrix(shape.outputType, shape.m, shape.n, shape.d));
}

} // namespace

/// The library, and its handle for the device.
struct Blas::Session {
  CublasLt lt;
  LibraryLog log;
  CublasLt::Owned<cublasLtHandle_t> handle = lt.create(lt.cublasLtCreate, lt.cublasLtDestroy);
};

/// The algorithms for one problem that the library has not refused, in its heuristic's order.
class Blas::Plan : ProductDescriptors {
public:
  /// A batch takes the algorithm of `single`, if there is one, and so its order of summation.
  Plan(const Session &session, const ProductProblem &problem, const Product &first,
       const Plan *single)
      : ProductDescriptors(session.lt, problem, pointersOf(first)), handle(session.handle.get()),
        log(session.log) {
    if (single)
      adoptAlgorithm(*single);
    else
      chooseAlgorithms();
    log.add("cuBLASLt", problem, candidates.empty() ? refusal : "planned");
  }

  /// False if every algorithm is refused.
  bool run(const Product &product, CUstream stream) {
    setPointers(pointersOf(product));
    auto multiplyScaledBy = [&](auto one) {
      decltype(one) beta = product.c ? 1 : 0;
      return lt.cublasLtMatmul(handle, operation.get(), &one, toPointer(product.b), left.get(),
                               toPointer(product.a), right.get(), &beta,
                               toPointer(product.c ? product.c : product.d), result.get(),
                               toPointer(product.d), result.get(), &candidates.front(),
                               toPointer(product.workspace), product.workspaceBytes, stream);
    };
    for (; !candidates.empty(); candidates.erase(candidates.begin())) {
      bool isDouble = problem.shape.inputType == DType::F64;
      if (accepts(isDouble ? multiplyScaledBy(1.0) : multiplyScaledBy(1.0F), "run a product"))
        return true;
      log.add("cuBLASLt", problem, "refused to run: " + refusal);
    }
    return false;
  }

  /// Why the latest candidate failed, or why there was none.
  std::string refusal = "no algorithm (CUBLAS_STATUS_NOT_SUPPORTED)";

private:
  static Pointers pointersOf(const Product &product) {
    return {product.vector(), product.aScale, product.bScale};
  }

  bool accepts(cublasStatus_t status, std::string_view action) {
    if (isRefusal(status))
      refusal = lt.describe(status);
    else
      lt.check(status, action);
    return status == CUBLAS_STATUS_SUCCESS;
  }

  void adoptAlgorithm(const Plan &single) {
    cublasLtMatmulHeuristicResult_t verdict{};
    if (!single.candidates.empty() &&
        lt.cublasLtMatmulAlgoCheck(handle, operation.get(), left.get(), right.get(), result.get(),
                                   result.get(), &single.candidates.front(),
                                   &verdict) == CUBLAS_STATUS_SUCCESS &&
        verdict.state == CUBLAS_STATUS_SUCCESS && verdict.workspaceSize <= problem.workspaceBytes)
      candidates = {single.candidates.front()};
  }

  void chooseAlgorithms() {
    std::array<cublasLtMatmulHeuristicResult_t, mostCandidates> offers{};
    int count = 0;
    if (!accepts(lt.cublasLtMatmulAlgoGetHeuristic(handle, operation.get(), left.get(), right.get(),
                                                   result.get(), result.get(), preference.get(),
                                                   mostCandidates, offers.data(), &count),
                 "choose an algorithm"))
      return;
    for (int index = 0; index < count; ++index)
      if (offers.at(index).state == CUBLAS_STATUS_SUCCESS)
        candidates.push_back(offers[index].algo);
  }

  cublasLtHandle_t handle;
  const LibraryLog &log;
  std::vector<cublasLtMatmulAlgo_t> candidates;
};

Blas::Blas(const Device &device, Shortcuts shortcuts) : device(device), shortcuts(shortcuts) {
  session = std::make_unique<Session>(failingWith(TCC_NO_DEVICE, [&] {
    return CublasLt{loadCublasLt(device.backend()),
                    [&device] { return device.driver().faultDetail(); }};
  }));
}

Blas::~Blas() {
  device.cleanUp([&] {
    plans.clear();
    session.reset();
  });
}

bool Blas::multiply(Product product, CUstream stream) {
  if (!allowEpilogueOf(shortcuts, product) ||
      (product.joined && !(shortcuts.allow(Shortcut::Joined) && shortcuts.allow(Shortcut::Batch))))
    return false;
  product.shape.fastAccumulation &= shortcuts.allow(Shortcut::FastAccumulation);
  bool splits = product.split != abi::Split::None && shortcuts.allow(Shortcut::Split);
  int64_t most = shortcuts.allow(Shortcut::Batch) ? largestBatch : 1;
  try {
    for (int64_t first = 0; first < product.shape.batch; first += most) {
      Product part = skip(product, first, 0, 0, 0);
      part.shape.batch = std::min(part.shape.batch, most);
      if (!(splits ? multiplyInTwo(part, stream) : multiplyAtOnce(part, stream)))
        return false;
    }
  } catch (const Failure &failure) {
    plans.clear(); // The fault may be this call's alone, and must not change the next one's bits.
    failWith(failure.status, "cannot multiply ", describe(product.shape), " on ",
             device.description(), ": ", failure.what());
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
  if (attempt(skip(product, 0, along(M), along(N), along(K)), stream)) {
    if (product.c == product.d) // What has been added cannot be taken back.
      return multiplyAtOnce(bulk, stream);
    if (attempt(bulk, stream))
      return true;
  }
  // Doing without an epilogue costs less than unaligned sizes do.
  return !product.isShortcut() && multiplyAtOnce(product, stream);
}

bool Blas::multiplyAtOnce(Product product, CUstream stream) {
  if (attempt(product, stream))
    return true;
  if (product.isShortcut())
    return false;
  if (std::exchange(product.shape.fastAccumulation, false))
    return multiplyAtOnce(product, stream);
  if (product.shape.batch == 1)
    failWith(TCC_DEVICE_ERROR, "cuBLASLt refuses it: ", planFor(product).refusal);
  for (int64_t index = 0; index < product.shape.batch; ++index) {
    Product single = skip(product, index, 0, 0, 0);
    single.shape.batch = 1;
    multiplyAtOnce(single, stream);
  }
  return true;
}

bool Blas::attempt(const Product &product, CUstream stream) {
  const ProductShape &shape = product.shape;
  require(std::max({shape.m, shape.n, shape.k}) <= std::numeric_limits<int32_t>::max(),
          "a matrix product has a size over 2^31, which cuBLASLt does not support");
  return product.vector() % fullAlignment == 0 && planFor(product).run(product, stream);
}

Blas::Plan &Blas::planFor(const Product &product) {
  const ProductShape &shape = product.shape;
  ProductProblem problem{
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
  auto plan = std::make_unique<Plan>(*session, problem, product, single);
  if (plans.size() >= mostPlans)
    plans.clear();
  return *plans.emplace(problem, std::move(plan)).first->second;
}

} // namespace tcc::runtime
