#include "BlasDescriptors.h"

#include "Failure.h"

namespace tcc::runtime {
namespace {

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

cublasComputeType_t computeTypeOf(const MatmulShape &shape) {
  if (shape.inputType == DType::F64)
    return CUBLAS_COMPUTE_64F;
  return shape.inputType == DType::F32 && shape.allowTf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                          : CUBLAS_COMPUTE_32F;
}

template <typename Setter, typename Pointer, typename Attribute, typename Value>
void set(const CublasLt &lt, Setter setter, const Pointer &object, Attribute attribute,
         Value value) {
  if (cublasStatus_t status = setter(object.get(), attribute, &value, sizeof value))
    lt.check(status, concatenate("set attribute ", attribute, " of a descriptor"));
}

bool touchesGeluInput(const MatmulProblem &problem) {
  return problem.epilogue == CUBLASLT_EPILOGUE_GELU_AUX ||
         problem.epilogue == CUBLASLT_EPILOGUE_GELU_AUX_BIAS ||
         problem.epilogue == CUBLASLT_EPILOGUE_DGELU;
}

auto describeOperation(const CublasLt &lt, const MatmulProblem &problem) {
  const MatmulShape &shape = problem.shape;
  auto descriptor = lt.create(lt.cublasLtMatmulDescCreate, lt.cublasLtMatmulDescDestroy,
                              computeTypeOf(shape), cudaTypeOf(computeType(shape.inputType)));
  auto choose = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    set(lt, lt.cublasLtMatmulDescSetAttribute, descriptor, attribute, value);
  };
  auto operationOn = [](const MatrixLayout &layout) -> int32_t {
    return layout.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  };
  choose(CUBLASLT_MATMUL_DESC_TRANSA, operationOn(shape.b));
  choose(CUBLASLT_MATMUL_DESC_TRANSB, operationOn(shape.a));
  choose(CUBLASLT_MATMUL_DESC_EPILOGUE, problem.epilogue);
  if (shape.biasStride != 0)
    choose(CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE, shape.biasStride);
  if (touchesGeluInput(problem))
    choose(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, shape.d.leadingDimension);
  if (shape.fastAccumulation)
    choose(CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1});
  return descriptor;
}

/// `rows` and `columns` are those after any transposition; the descriptor has the stored ones.
auto describeMatrix(const CublasLt &lt, DType type, int64_t batch, int64_t rows, int64_t columns,
                    const MatrixLayout &layout) {
  if (layout.transposed)
    std::swap(rows, columns);
  // A single column has no stride to speak of, but cuBLASLt still wants one that covers it.
  int64_t stride = columns == 1 ? rows : layout.leadingDimension;
  auto descriptor = lt.create(lt.cublasLtMatrixLayoutCreate, lt.cublasLtMatrixLayoutDestroy,
                              cudaTypeOf(type), rows, columns, stride);
  if (batch > 1) {
    auto setter = lt.cublasLtMatrixLayoutSetAttribute;
    set(lt, setter, descriptor, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(batch));
    set(lt, setter, descriptor, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, layout.batchStride);
  }
  return descriptor;
}

auto describePreference(const CublasLt &lt, const MatmulProblem &problem) {
  auto preference =
      lt.create(lt.cublasLtMatmulPreferenceCreate, lt.cublasLtMatmulPreferenceDestroy);
  auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    set(lt, lt.cublasLtMatmulPreferenceSetAttribute, preference, attribute, value);
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{problem.workspaceBytes});
  // The other split-K schemes round partial sums to the output type.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem.bAlignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem.aAlignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem.dAlignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem.dAlignment);
  return preference;
}

} // namespace

MatmulDescriptors::MatmulDescriptors(const CublasLt &lt, const MatmulProblem &problem,
                                     const Pointers &pointers)
    : lt(lt), problem(problem), operation(describeOperation(lt, problem)),
      left(describeMatrix(lt, problem.shape.typeOfB, problem.shape.batch, problem.shape.n,
                          problem.shape.k, problem.shape.b)),
      right(describeMatrix(lt, problem.shape.inputType, problem.shape.batch, problem.shape.k,
                           problem.shape.m, problem.shape.a)),
      result(describeMatrix(lt, problem.shape.outputType, problem.shape.batch, problem.shape.n,
                            problem.shape.m, problem.shape.d)),
      preference(describePreference(lt, problem)) {
  setPointers(pointers);
}

void MatmulDescriptors::setPointers(const Pointers &pointers) const {
  auto setter = lt.cublasLtMatmulDescSetAttribute;
  if (pointers.vector)
    set(lt, setter, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, pointers.vector);
  if (touchesGeluInput(problem))
    set(lt, setter, operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, pointers.geluInput);
  if (problem.shape.isScaled) {
    set(lt, setter, operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, pointers.bScale);
    set(lt, setter, operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, pointers.aScale);
  }
}

} // namespace tcc::runtime
