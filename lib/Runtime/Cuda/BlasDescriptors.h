// How a matmul is put to cuBLASLt. None of this needs a device.
#pragma once

#include "Library.h"
#include "MatmulProblem.h"

#include <cublasLt.h>

#include <memory>

namespace tcc::runtime {

/// The functions of cuBLASLt that the runtime calls.
struct CublasLt : Library<CublasLt, cublasStatus_t> {
  TCC_IMPORT(cublasLtGetVersion);
  TCC_IMPORT(cublasLtGetStatusName);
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

  static constexpr const char *title = "cuBLASLt";
  static constexpr cublasStatus_t outOfMemory = CUBLAS_STATUS_ALLOC_FAILED;
  std::string statusText(cublasStatus_t status) const { return cublasLtGetStatusName(status); }
  /// An epilogue that the types do not allow may count as an invalid value.
  static bool isRefusal(cublasStatus_t status) {
    return status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE ||
           status == CUBLAS_STATUS_ARCH_MISMATCH;
  }

  /// One of cuBLASLt's objects, with the function that destroys it.
  template <typename Handle>
  using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

  template <typename Handle, typename Create, typename... Arguments>
  Owned<Handle> create(Create creator, cublasStatus_t (*destroyer)(Handle),
                       Arguments... arguments) const {
    Handle handle = nullptr;
    check(creator(&handle, arguments...), "create a handle or descriptor");
    return {handle, destroyer};
  }
};

/// cuBLASLt is column-major, where a row-major matrix reads as its transpose, so these describe
/// d' = b' x a'. The bias then runs along the rows of d', which is where the epilogue adds it.
class MatmulDescriptors {
public:
  /// The addresses that a descriptor holds. `vector` is the bias, or where its gradient goes.
  struct Pointers {
    uint64_t vector, aScale, bScale, geluInput;
  };

  /// The heuristic reads the alignment of the pointers.
  MatmulDescriptors(const CublasLt &lt, const MatmulProblem &problem, const Pointers &pointers);

  void setPointers(const Pointers &pointers) const;

  const CublasLt &lt;
  const MatmulProblem problem;
  const CublasLt::Owned<cublasLtMatmulDesc_t> operation;
  const CublasLt::Owned<cublasLtMatrixLayout_t> left, right, result;
  const CublasLt::Owned<cublasLtMatmulPreference_t> preference;
};

} // namespace tcc::runtime
