// The entry points of cuBLASLt.

#include "Blas/Matmul.h"
#include "Library.h"

#include <cstring>

using namespace tcc::sim;
using namespace tcc::sim::blas;

struct cublasLtContext {
  int device;
};

namespace {

constexpr auto kInvalid = CUBLAS_STATUS_INVALID_VALUE;

constexpr Library<cublasStatus_t> kLibrary{"cuBLASLt", kInvalid, CUBLAS_STATUS_ALLOC_FAILED,
                                           CUBLAS_STATUS_NOT_INITIALIZED,
                                           CUBLAS_STATUS_EXECUTION_FAILED};

// Descriptors live in the opaque structures of cublasLt.h, which a caller may allocate and copy.

template <typename Opaque> struct ContentsOf;
template <> struct ContentsOf<cublasLtMatrixLayoutOpaque_t> : std::type_identity<MatrixLayout> {};
template <> struct ContentsOf<cublasLtMatmulDescOpaque_t> : std::type_identity<MatmulDescriptor> {};
template <> struct ContentsOf<cublasLtMatmulPreferenceOpaque_t> : std::type_identity<Preference> {};
template <typename Opaque> using Contents = typename ContentsOf<Opaque>::type;

template <typename Opaque> Contents<Opaque> &contentsOf(Opaque *handle) {
  static_assert(sizeof(Contents<Opaque>) <= sizeof(Opaque));
  return *std::launder(reinterpret_cast<Contents<Opaque> *>(&required(handle)));
}

template <typename Opaque>
cublasStatus_t initialize(Opaque *handle, size_t bytes, const Contents<Opaque> &contents) {
  return kLibrary.call([&] {
    demand(bytes >= sizeof(Opaque), CUBLAS_STATUS_ALLOC_FAILED, "the descriptor is too small");
    new (&required(handle)) Contents<Opaque>(contents);
  });
}

template <typename Opaque>
cublasStatus_t create(Opaque **handle, const Contents<Opaque> &contents) {
  return kLibrary.call([&] {
    Opaque *&result = required(handle);
    result = new Opaque;
    new (result) Contents<Opaque>(contents);
  });
}

template <typename T> cublasStatus_t destroy(T *handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

using Field = std::span<std::byte>;

template <typename T> Field fieldAt(T &member) {
  return std::as_writable_bytes(std::span(&member, 1));
}

template <typename Attribute>
Field pick(Attribute attribute, std::initializer_list<std::pair<Attribute, Field>> fields) {
  for (auto [known, field] : fields)
    if (known == attribute)
      return field;
  throw Refusal(CUBLAS_STATUS_NOT_SUPPORTED,
                tcc::concatenate("the simulator does not know attribute ", attribute));
}

Field fieldOf(MatrixLayout &layout, cublasLtMatrixLayoutAttribute_t attribute) {
  return pick(attribute,
              {{CUBLASLT_MATRIX_LAYOUT_TYPE, fieldAt(layout.type)},
               {CUBLASLT_MATRIX_LAYOUT_ORDER, fieldAt(layout.order)},
               {CUBLASLT_MATRIX_LAYOUT_ROWS, fieldAt(layout.rows)},
               {CUBLASLT_MATRIX_LAYOUT_COLS, fieldAt(layout.columns)},
               {CUBLASLT_MATRIX_LAYOUT_LD, fieldAt(layout.leadingDimension)},
               {CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, fieldAt(layout.batchCount)},
               {CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, fieldAt(layout.batchStride)}});
}

Field fieldOf(MatmulDescriptor &operation, cublasLtMatmulDescAttributes_t attribute) {
  return pick(attribute,
              {{CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, fieldAt(operation.computeType)},
               {CUBLASLT_MATMUL_DESC_SCALE_TYPE, fieldAt(operation.scaleType)},
               {CUBLASLT_MATMUL_DESC_POINTER_MODE, fieldAt(operation.pointerMode)},
               {CUBLASLT_MATMUL_DESC_TRANSA, fieldAt(operation.transposeA)},
               {CUBLASLT_MATMUL_DESC_TRANSB, fieldAt(operation.transposeB)},
               {CUBLASLT_MATMUL_DESC_TRANSC, fieldAt(operation.transposeC)},
               {CUBLASLT_MATMUL_DESC_EPILOGUE, fieldAt(operation.epilogue)},
               {CUBLASLT_MATMUL_DESC_BIAS_POINTER, fieldAt(operation.bias)},
               {CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE, fieldAt(operation.biasBatchStride)},
               {CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, fieldAt(operation.biasType)},
               {CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, fieldAt(operation.geluInput)},
               {CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, fieldAt(operation.geluInputLeadingDimension)},
               {CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, fieldAt(operation.aScale)},
               {CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, fieldAt(operation.bScale)},
               {CUBLASLT_MATMUL_DESC_FAST_ACCUM, fieldAt(operation.fastAccumulation)}});
}

Field fieldOf(Preference &preference, cublasLtMatmulPreferenceAttributes_t attribute) {
  return pick(attribute,
              {{CUBLASLT_MATMUL_PREF_SEARCH_MODE, fieldAt(preference.searchMode)},
               {CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, fieldAt(preference.maxWorkspaceBytes)},
               {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, fieldAt(preference.reductionSchemes)},
               {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, fieldAt(preference.alignments[0])},
               {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, fieldAt(preference.alignments[1])},
               {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, fieldAt(preference.alignments[2])},
               {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, fieldAt(preference.alignments[3])}});
}

template <typename Attribute> void checkSize(Attribute attribute, Field field, size_t bytes) {
  demand(bytes == field.size(), kInvalid, "attribute ", attribute, " has ", field.size(),
         " bytes, not ", bytes);
}

template <typename Opaque, typename Attribute>
cublasStatus_t setAttribute(Opaque *handle, Attribute attribute, const void *value, size_t bytes) {
  return kLibrary.call([&] {
    Field field = fieldOf(contentsOf(handle), attribute);
    checkSize(attribute, field, bytes);
    std::memcpy(field.data(), &required(static_cast<const std::byte *>(value)), bytes);
  });
}

template <typename Opaque, typename Attribute>
cublasStatus_t getAttribute(Opaque *handle, Attribute attribute, void *value, size_t bytes,
                            size_t *written) {
  return kLibrary.call([&] {
    Field field = fieldOf(contentsOf(handle), attribute);
    if (bytes != 0) {
      checkSize(attribute, field, bytes);
      std::memcpy(&required(static_cast<std::byte *>(value)), field.data(), bytes);
    }
    if (written || bytes == 0)
      required(written) = field.size();
  });
}

MatrixLayout layoutOf(cudaDataType type, uint64_t rows, uint64_t columns, int64_t stride) {
  return {.type = type, .rows = rows, .columns = columns, .leadingDimension = stride};
}

Device &deviceOf(cublasLtHandle_t handle) {
  demand(handle != nullptr, CUBLAS_STATUS_NOT_INITIALIZED, "the handle is null");
  Device &device = currentDevice();
  demand(device.ordinal == handle->device, kInvalid, "the handle is of device ", handle->device,
         ", but device ", device.ordinal, " is current");
  return device;
}

} // namespace

size_t cublasLtGetVersion() { return CUBLAS_VERSION; }

const char *cublasLtGetStatusName(cublasStatus_t status) {
#define TCC_STATUS(name)                                                                           \
  case name:                                                                                       \
    return #name
  switch (status) {
    TCC_STATUS(CUBLAS_STATUS_SUCCESS);
    TCC_STATUS(CUBLAS_STATUS_NOT_INITIALIZED);
    TCC_STATUS(CUBLAS_STATUS_ALLOC_FAILED);
    TCC_STATUS(CUBLAS_STATUS_INVALID_VALUE);
    TCC_STATUS(CUBLAS_STATUS_EXECUTION_FAILED);
    TCC_STATUS(CUBLAS_STATUS_NOT_SUPPORTED);
  default:
    return "unknown status";
  }
#undef TCC_STATUS
}

const char *cublasLtGetStatusString(cublasStatus_t status) { return cublasLtGetStatusName(status); }

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
  return kLibrary.call([&] {
    cublasLtHandle_t &result = required(handle);
    result = new cublasLtContext{currentDevice().ordinal};
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy(handle); }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t stride) {
  return create(layout, layoutOf(type, rows, columns, stride));
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t layout, size_t bytes,
                                                 cudaDataType type, uint64_t rows, uint64_t columns,
                                                 int64_t stride) {
  return initialize(layout, bytes, layoutOf(type, rows, columns, stride));
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return destroy(layout);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void *value, size_t bytes) {
  return setAttribute(layout, attribute, value, bytes);
}

cublasStatus_t cublasLtMatrixLayoutGetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                void *value, size_t bytes, size_t *written) {
  return getAttribute(layout, attribute, value, bytes, written);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *operation,
                                        cublasComputeType_t computeType, cudaDataType_t scaleType) {
  return create(operation, {.computeType = computeType, .scaleType = scaleType});
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t operation, size_t bytes,
                                               cublasComputeType_t computeType,
                                               cudaDataType_t scaleType) {
  return initialize(operation, bytes, {.computeType = computeType, .scaleType = scaleType});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return destroy(operation);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void *value, size_t bytes) {
  return setAttribute(operation, attribute, value, bytes);
}

cublasStatus_t cublasLtMatmulDescGetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t attribute, void *value,
                                              size_t bytes, size_t *written) {
  return getAttribute(operation, attribute, value, bytes, written);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference) {
  return create(preference, {});
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t preference,
                                                     size_t bytes) {
  return initialize(preference, bytes, {});
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy(preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void *value, size_t bytes) {
  return setAttribute(preference, attribute, value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceGetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    void *value, size_t bytes, size_t *written) {
  return getAttribute(preference, attribute, value, bytes, written);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int requested,
                                              cublasLtMatmulHeuristicResult_t *results,
                                              int *found) {
  return kLibrary.call([&] {
    required(found) = 0;
    deviceOf(handle);
    demand(requested > 0, kInvalid, "at least one algorithm must be requested");
    Algorithm algorithm = chooseAlgorithm(
        {contentsOf(operation), contentsOf(a), contentsOf(b), contentsOf(c), contentsOf(d)},
        contentsOf(preference));
    // The two that it has differ only in their rank.
    for (auto &result : std::span(&required(results), std::min(requested, 2))) {
      algorithm.isRankedFirst = (*found)++ == 0;
      result = {.workspaceSize = algorithm.workspaceBytes,
                .state = CUBLAS_STATUS_SUCCESS,
                .wavesCount = 1};
      std::memcpy(&result.algo, &algorithm, sizeof algorithm);
    }
  });
}

cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                       cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                       cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                       const cublasLtMatmulAlgo_t *chosen,
                                       cublasLtMatmulHeuristicResult_t *result) {
  return kLibrary.call([&] {
    deviceOf(handle);
    Algorithm algorithm;
    std::memcpy(static_cast<void *>(&algorithm), &required(chosen), sizeof algorithm);
    checkAlgorithm(
        {contentsOf(operation), contentsOf(a), contentsOf(b), contentsOf(c), contentsOf(d)},
        algorithm);
    required(result) = {
        .workspaceSize = algorithm.workspaceBytes, .state = CUBLAS_STATUS_SUCCESS, .wavesCount = 1};
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t aLayout,
                              const void *b, cublasLtMatrixLayout_t bLayout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t cLayout, void *d,
                              cublasLtMatrixLayout_t dLayout, const cublasLtMatmulAlgo_t *chosen,
                              void *workspace, size_t workspaceBytes, cudaStream_t stream) {
  return kLibrary.call([&] {
    Device &device = deviceOf(handle);
    Problem problem{contentsOf(operation), contentsOf(aLayout), contentsOf(bLayout),
                    contentsOf(cLayout), contentsOf(dLayout)};
    Algorithm algorithm;
    if (chosen)
      std::memcpy(static_cast<void *>(&algorithm), chosen, sizeof algorithm);
    else
      algorithm = chooseAlgorithm(problem, {});
    auto address = [](const void *pointer) { return reinterpret_cast<uint64_t>(pointer); };
    Arguments arguments{.alpha = alpha,
                        .beta = beta,
                        .matrices = {address(a), address(b), address(c), address(d)},
                        .workspace = address(workspace),
                        .workspaceBytes = workspaceBytes,
                        .stream = stream};
    withDevice(device, [&](Device &) { submitMatmul(device, problem, algorithm, arguments); });
  });
}
