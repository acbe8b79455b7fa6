// Matrix products that NVIDIA's CuTe lays out. It alone decides which lane holds which element, and
// where in shared memory that element lies.

#include <cute/tensor.hpp>

using namespace cute;

namespace {

using Edge = _64; // Of a block's tile, along m, n and k.
using Stages = _3;
using Vector = _8;

/// How 128 threads move one operand, whose unit stride is along k or else along m or n.
template <typename Element, bool AlongK> struct Operand {
  using Order = conditional_t<AlongK, LayoutRight, LayoutLeft>;
  using Rows =
      conditional_t<AlongK, Layout<Shape<_8, _64>, Stride<_64, _1>>, Layout<Shape<_64, _8>>>;
  using Shared =
      decltype(tile_to_shape(composition(Swizzle<3, 3, 3>(), Rows()), Shape<Edge, Edge, Stages>()));
  using Threads =
      conditional_t<AlongK, Layout<Shape<_16, _8>, Stride<_8, _1>>, Layout<Shape<_8, _16>>>;
  using Values = Layout<conditional_t<AlongK, Shape<_1, Vector>, Shape<Vector, _1>>>;
  using Fetch = decltype(make_tiled_copy(Copy_Atom<SM80_CP_ASYNC_CACHEGLOBAL<uint128_t>, Element>(),
                                         Threads(), Values()));
};

template <typename Element, bool AlongK>
__device__ auto tilesOf(const Element *data, int rows, int depth, int block) {
  auto matrix = make_tensor(make_gmem_ptr(data), make_shape(rows, depth),
                            typename Operand<Element, AlongK>::Order());
  return local_tile(matrix, Shape<Edge, Edge>(), make_coord(block, _));
}

template <typename Load> constexpr bool kAlongK = false;
template <> constexpr bool kAlongK<SM75_U32x1_LDSM_N> = true;
template <> constexpr bool kAlongK<SM75_U32x2_LDSM_N> = true;
template <> constexpr bool kAlongK<SM75_U32x4_LDSM_N> = true;

/// C = A B^T, with C row-major. All sizes are multiples of Edge.
template <typename Instruction, typename LoadA, typename LoadB, typename Element, typename Sum>
__device__ void multiply(const Element *a, const Element *b, Sum *c, int m, int n, int k) {
  using A = Operand<Element, kAlongK<LoadA>>;
  using B = Operand<Element, kAlongK<LoadB>>;
  extern __shared__ uint128_t pool[];
  auto *storage = reinterpret_cast<Element *>(pool);
  auto sharedA = make_tensor(make_smem_ptr(storage), typename A::Shared());
  auto sharedB = make_tensor(make_smem_ptr(storage + size(sharedA)), typename B::Shared());

  int row = blockIdx.x % (m / Edge());
  int column = blockIdx.x / (m / Edge());
  typename A::Fetch fetchA;
  typename B::Fetch fetchB;
  auto fromA =
      fetchA.get_slice(threadIdx.x).partition_S(tilesOf<Element, kAlongK<LoadA>>(a, m, k, row));
  auto fromB =
      fetchB.get_slice(threadIdx.x).partition_S(tilesOf<Element, kAlongK<LoadB>>(b, n, k, column));
  auto toA = fetchA.get_slice(threadIdx.x).partition_D(sharedA);
  auto toB = fetchB.get_slice(threadIdx.x).partition_D(sharedB);
  int tiles = k / Edge();
  auto fetch = [&](int tile) {
    if (tile < tiles) {
      copy(fetchA, fromA(_, _, _, tile), toA(_, _, _, tile % Stages()));
      copy(fetchB, fromB(_, _, _, tile), toB(_, _, _, tile % Stages()));
    }
    cp_async_fence();
  };

  auto mma = make_tiled_mma(Instruction(), Layout<Shape<_2, _2>>(), Tile<_32, _32, _16>());
  auto own = mma.get_slice(threadIdx.x);
  auto result =
      own.partition_C(local_tile(make_tensor(make_gmem_ptr(c), make_shape(m, n), LayoutRight()),
                                 Shape<Edge, Edge>(), make_coord(row, column)));
  auto sums = own.make_fragment_C(result);
  auto factorsA = own.partition_fragment_A(sharedA(_, _, 0));
  auto factorsB = own.partition_fragment_B(sharedB(_, _, 0));
  auto loadA = make_tiled_copy_A(Copy_Atom<LoadA, Element>(), mma);
  auto loadB = make_tiled_copy_B(Copy_Atom<LoadB, Element>(), mma);
  auto rowsA = loadA.get_slice(threadIdx.x).partition_S(sharedA);
  auto rowsB = loadB.get_slice(threadIdx.x).partition_S(sharedB);

  clear(sums);
  for (int tile = 0; tile < Stages() - 1; ++tile)
    fetch(tile);
#pragma unroll 1
  for (int tile = 0; tile < tiles; ++tile) {
    cp_async_wait<Stages::value - 2>();
    __syncthreads();
    fetch(tile + Stages() - 1);
    copy(loadA, rowsA(_, _, _, tile % Stages()), loadA.get_slice(threadIdx.x).retile_D(factorsA));
    copy(loadB, rowsB(_, _, _, tile % Stages()), loadB.get_slice(threadIdx.x).retile_D(factorsB));
    gemm(mma, factorsA, factorsB, sums);
  }
  copy(sums, result);
}

} // namespace

#define TCC_PRODUCT(name, Element, Sum, ...)                                                       \
  extern "C" __global__ void name(const Element *a, const Element *b, Sum *c, int m, int n,        \
                                  int k) {                                                         \
    multiply<__VA_ARGS__>(a, b, c, m, n, k);                                                       \
  }

// Each takes nvcc a long time, so few kernels share out the forms of mma and ldmatrix.
TCC_PRODUCT(bf16_k16, bfloat16_t, float, SM80_16x8x16_F32BF16BF16F32_TN, SM75_U32x4_LDSM_N,
            SM75_U16x8_LDSM_T)
TCC_PRODUCT(f16_k8, half_t, float, SM80_16x8x8_F32F16F16F32_TN, SM75_U16x4_LDSM_T,
            SM75_U32x1_LDSM_N)
TCC_PRODUCT(f16_k16_narrow, half_t, half_t, SM80_16x8x16_F16F16F16F16_TN, SM75_U16x8_LDSM_T,
            SM75_U32x2_LDSM_N)
