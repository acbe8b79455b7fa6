// How a matrix product is put to cuBLASLt. None of this needs a device.
#pragma once

#include "ProductProblem.h"
#include "tcc/Support/SharedLibrary.h"

#include <cublasLt.h>

#include <functional>
#include <memory>

namespace tcc::runtime {

/// The functions of cuBLASLt that the runtime calls.
struct CublasLt {
  SharedLibrary library;
  /// As Driver::faultDetail.
  std::function<std::string()> faultDetail = [] { return ""; };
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

  /// The name of the status of the call that just failed, and whatever else is known of it.
  std::string describe(cublasStatus_t status) const;
  /// Throws a Failure that says "cuBLASLt cannot ACTION" unless `status` is success.
  void check(cublasStatus_t status, std::string_view action) const;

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
class ProductDescriptors {
public:
  /// The addresses that a descriptor holds. `vector` is the bias, or where its gradient goes.
  struct Pointers {
    uint64_t vector, aScale, bScale;
  };

  /// The heuristic reads the alignment of the pointers.
  ProductDescriptors(const CublasLt &lt, const ProductProblem &problem, const Pointers &pointers);

  void setPointers(const Pointers &pointers) const;

  const CublasLt &lt;
  const ProductProblem problem;
  const CublasLt::Owned<cublasLtMatmulDesc_t> operation;
  const CublasLt::Owned<cublasLtMatrixLayout_t> left, right, result;
  const CublasLt::Owned<cublasLtMatmulPreference_t> preference;
};

} // namespace tcc::runtime
