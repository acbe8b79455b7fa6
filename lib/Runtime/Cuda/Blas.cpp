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

/// cuBLASLt has no algorithm for some matmuls with more matrices than this.
constexpr int64_t largestBatch = 65535;

/// Bounds the cache when sizes keep changing.
constexpr size_t mostPlans = 4096;

/// How many of the heuristic's algorithms a matmul tries.
constexpr int mostCandidates = 8;

/// The alignment that every matrix of a batch has.
uint32_t alignmentOf(Address first, int64_t batch, int64_t batchStride, DType type) {
  uint64_t step = batch > 1 ? batchStride * byteWidth(type) : 0;
  return 1U << std::countr_zero(first | step | fullAlignment);
}

/// The library's A is the right factor; see MatmulDescriptors.
uint32_t epilogueOf(const Blas::Matmul &matmul) {
  switch (matmul.epilogue) {
  case abi::Epilogue::GeluSlope:
    return CUBLASLT_EPILOGUE_DGELU;
  case abi::Epilogue::Gelu:
    if (matmul.geluInput)
      return matmul.bias ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX;
    return matmul.bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  case abi::Epilogue::SumA:
    return CUBLASLT_EPILOGUE_BGRADB;
  case abi::Epilogue::SumB:
    return CUBLASLT_EPILOGUE_BGRADA;
  case abi::Epilogue::None:
    break;
  }
  return matmul.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

/// Leaves out the first matrices of the batch, and the first rows, columns and terms of each.
Blas::Matmul skip(Blas::Matmul matmul, int64_t batch, int64_t m, int64_t n, int64_t k) {
  MatmulShape &shape = matmul.shape;
  auto advance = [&](Address &address, const MatrixLayout &layout, int64_t row, int64_t column,
                     DType type) {
    if (layout.transposed)
      std::swap(row, column);
    if (address)
      address +=
          (batch * layout.batchStride + row * layout.leadingDimension + column) * byteWidth(type);
  };
  advance(matmul.a, shape.a, m, k, shape.inputType);
  advance(matmul.b, shape.b, k, n, shape.inputType);
  advance(matmul.c, shape.d, m, n, shape.outputType);
  advance(matmul.d, shape.d, m, n, shape.outputType);
  advance(matmul.bias, {0, shape.biasStride, false}, m, n, shape.outputType);
  shape.batch -= batch;
  shape.m -= m;
  shape.n -= n;
  shape.k -= k;
  return matmul;
}

bool allowEpilogueOf(const Shortcuts &shortcuts, const Blas::Matmul &matmul) {
  using enum abi::Epilogue;
  return (!matmul.bias || shortcuts.allow(Shortcut::Bias)) &&
         (matmul.epilogue == None ||
          shortcuts.allow(matmul.epilogue == Gelu || matmul.epilogue == GeluSlope
                              ? Shortcut::Gelu
                              : Shortcut::BiasGradient));
}

std::string describe(const MatmulShape &shape) {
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
class Blas::Plan : MatmulDescriptors {
public:
  /// A batch takes the algorithm of `single`, if there is one, and so its order of summation.
  Plan(const Session &session, const MatmulProblem &problem, const Matmul &first,
       const Plan *single)
      : MatmulDescriptors(session.lt, problem, pointersOf(first)), handle(session.handle.get()),
        log(session.log) {
    if (single)
      adoptAlgorithm(*single);
    else
      chooseAlgorithms();
    log.add("cuBLASLt", problem, candidates.empty() ? refusal : "planned");
  }

  /// False if every algorithm is refused.
  bool run(const Matmul &matmul, CUstream stream) {
    setPointers(pointersOf(matmul));
    auto multiplyScaledBy = [&](auto one) {
      decltype(one) beta = matmul.c ? 1 : 0;
      return lt.cublasLtMatmul(handle, operation.get(), &one, toPointer(matmul.b), left.get(),
                               toPointer(matmul.a), right.get(), &beta,
                               toPointer(matmul.c ? matmul.c : matmul.d), result.get(),
                               toPointer(matmul.d), result.get(), &candidates.front(),
                               toPointer(matmul.workspace), matmul.workspaceBytes, stream);
    };
    for (; !candidates.empty(); candidates.erase(candidates.begin())) {
      bool isDouble = problem.shape.inputType == DType::F64;
      if (lt.accepts(isDouble ? multiplyScaledBy(1.0) : multiplyScaledBy(1.0F), "run a matmul",
                     refusal))
        return true;
      log.add("cuBLASLt", problem, "refused to run: " + refusal);
    }
    return false;
  }

  /// Why the latest candidate failed, or why there was none.
  std::string refusal = "no algorithm (CUBLAS_STATUS_NOT_SUPPORTED)";

private:
  static Pointers pointersOf(const Matmul &matmul) {
    return {matmul.vector(), matmul.aScale, matmul.bScale, matmul.geluInput};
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
    if (!lt.accepts(lt.cublasLtMatmulAlgoGetHeuristic(
                        handle, operation.get(), left.get(), right.get(), result.get(),
                        result.get(), preference.get(), mostCandidates, offers.data(), &count),
                    "choose an algorithm", refusal))
      return;
    for (int index = 0; index < count; ++index)
      if (offers.at(index).state == CUBLAS_STATUS_SUCCESS)
        candidates.push_back(offers[index].algo);
    if (problem.offer < std::ssize(candidates))
      std::swap(candidates.front(), candidates[problem.offer]);
  }

  cublasLtHandle_t handle;
  const LibraryLog &log;
  std::vector<cublasLtMatmulAlgo_t> candidates;
};

Blas::Blas(const CudaDevice &device, Shortcuts shortcuts)
    : device(device), shortcuts(shortcuts),
      session(std::make_unique<Session>(device.loadLibrary<CublasLt>(loadCublasLt))) {}

Blas::~Blas() = default;

size_t Blas::libraryVersion() const { return session->lt.cublasLtGetVersion(); }

bool Blas::multiply(Matmul matmul, CUstream stream) {
  if (!allowEpilogueOf(shortcuts, matmul) ||
      (matmul.joined && !(shortcuts.allow(Shortcut::Joined) && shortcuts.allow(Shortcut::Batch))))
    return false;
  matmul.shape.fastAccumulation &= shortcuts.allow(Shortcut::FastAccumulation);
  bool splits = matmul.split != abi::Split::None && shortcuts.allow(Shortcut::Split);
  int64_t most = shortcuts.allow(Shortcut::Batch) ? largestBatch : 1;
  try {
    for (int64_t first = 0; first < matmul.shape.batch; first += most) {
      Matmul part = skip(matmul, first, 0, 0, 0);
      part.shape.batch = std::min(part.shape.batch, most);
      if (!(splits ? multiplyInTwo(part, stream) : multiplyAtOnce(part, stream)))
        return false;
    }
  } catch (const Failure &failure) {
    plans.clear(); // The fault may be this call's alone, and must not change the next one's bits.
    failWith(failure.status, "cannot multiply ", describe(matmul.shape), " on ",
             device.description(), ": ", failure.what());
  }
  return true;
}

bool Blas::multiplyInTwo(const Matmul &matmul, CUstream stream) {
  using enum abi::Split;
  Matmul bulk = matmul;
  int64_t &size = matmul.split == M   ? bulk.shape.m
                  : matmul.split == N ? bulk.shape.n
                                      : bulk.shape.k;
  size -= size % abi::splitUnit;
  if (size == 0 || bulk.shape == matmul.shape)
    return multiplyAtOnce(matmul, stream);
  auto along = [&](abi::Split which) { return matmul.split == which ? size : 0; };
  if (matmul.split == K) { // The few terms go first, so that only a small sum is rounded twice.
    bulk.c = matmul.d;
    bulk.bias = 0;
  }
  if (attempt(skip(matmul, 0, along(M), along(N), along(K)), stream)) {
    if (matmul.c == matmul.d) // What has been added cannot be taken back.
      return multiplyAtOnce(bulk, stream);
    if (attempt(bulk, stream))
      return true;
  }
  // Doing without an epilogue costs less than unaligned sizes do.
  return !matmul.isShortcut() && multiplyAtOnce(matmul, stream);
}

bool Blas::multiplyAtOnce(Matmul matmul, CUstream stream) {
  if (attempt(matmul, stream))
    return true;
  if (matmul.isShortcut())
    return false;
  if (std::exchange(matmul.shape.fastAccumulation, false))
    return multiplyAtOnce(matmul, stream);
  if (matmul.shape.batch == 1)
    failWith(TCC_DEVICE_ERROR, "cuBLASLt refuses it: ", planFor(matmul).refusal);
  for (int64_t index = 0; index < matmul.shape.batch; ++index) {
    Matmul single = skip(matmul, index, 0, 0, 0);
    single.shape.batch = 1;
    multiplyAtOnce(single, stream);
  }
  return true;
}

bool Blas::attempt(const Matmul &matmul, CUstream stream) {
  const MatmulShape &shape = matmul.shape;
  require(std::max({shape.m, shape.n, shape.k}) <= std::numeric_limits<int32_t>::max(),
          "a matmul has a size over 2^31, which cuBLASLt does not support");
  return matmul.vector() % fullAlignment == 0 && planFor(matmul).run(matmul, stream);
}

Blas::Plan &Blas::planFor(const Matmul &matmul) {
  const MatmulShape &shape = matmul.shape;
  MatmulProblem problem{
      shape,
      epilogueOf(matmul),
      matmul.joined,
      alignmentOf(matmul.a, shape.batch, shape.a.batchStride, shape.inputType),
      alignmentOf(matmul.b, shape.batch, shape.b.batchStride, shape.inputType),
      alignmentOf(matmul.c | matmul.d, shape.batch, shape.d.batchStride, shape.outputType),
      matmul.workspaceBytes,
      matmul.offer};
  if (auto planned = plans.find(problem); planned != plans.end())
    return *planned->second;
  const Plan *single = nullptr;
  if (matmul.joined) {
    Matmul first = matmul;
    first.joined = false;
    first.shape.batch = 1;
    first.shape.b.batchStride = first.shape.biasStride = 0;
    first.shape.d.batchStride = shape.m * shape.d.leadingDimension;
    single = &planFor(first);
  }
  auto plan = std::make_unique<Plan>(*session, problem, matmul, single);
  if (plans.size() >= mostPlans)
    plans.clear();
  return *plans.emplace(problem, std::move(plan)).first->second;
}

} // namespace tcc::runtime
