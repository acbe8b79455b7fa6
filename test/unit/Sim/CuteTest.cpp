// Tensor-core kernels that nvcc builds from CuTe, against the host's results.

#include "Harness.h"

#include <bit>
#include <random>

using namespace tcc::sim::test;

namespace {

constexpr int kM = 128;
constexpr int kN = 192;
constexpr int kK = 320; // Enough for the three stages to be reused.

/// Whole numbers so small that every sum is exact, even in f16.
struct Matrix {
  Matrix(int rows, bool alongK, unsigned seed)
      : rows(rows), alongK(alongK), values(static_cast<size_t>(rows) * kK) {
    std::mt19937 random(seed);
    for (float &value : values)
      value = static_cast<float>(random() % 9) - 4;
  }

  float at(int row, int k) const { return values[alongK ? row * kK + k : k * rows + row]; }

  CUdeviceptr onDevice(bool asBF16) const {
    std::vector<uint16_t> bits;
    bits.reserve(values.size());
    for (float value : values)
      bits.push_back(asBF16 ? std::bit_cast<uint32_t>(value) >> 16
                            : std::bit_cast<uint16_t>(static_cast<_Float16>(value)));
    return upload(bits);
  }

  int rows;
  bool alongK;
  std::vector<float> values;
};

std::vector<float> productOf(const Matrix &a, const Matrix &b) {
  std::vector<float> sums(size_t{kM} * kN);
  for (int row = 0; row < kM; ++row)
    for (int column = 0; column < kN; ++column)
      for (int k = 0; k < kK; ++k)
        sums[row * kN + column] += a.at(row, k) * b.at(column, k);
  return sums;
}

} // namespace

TEST_CASE("CuTe's pipelined matrix products match the host") {
  auto [name, aAlongK, bAlongK, depth] = GENERATE(table<std::string, bool, bool, int>({
      {"bf16_k16", true, false, 16},
      {"f16_k8", false, true, 8},
      {"f16_k16_narrow", false, true, 16},
  }));
  INFO(name);
  Session session({{"TCC_SIM_TRANSACTIONS", "1"}});
  Matrix a(kM, aAlongK, 1);
  Matrix b(kN, bAlongK, 2);
  std::vector<float> expected = productOf(a, b);
  CUdeviceptr c = allocate(expected.size() * sizeof(float));
  bool isBF16 = name.starts_with("bf16");
  ok(launch(findKernel(loadCompiled("Cute"), name),
            {.threads = 128, .blocks = (kM / 64) * (kN / 64), .sharedBytes = 48 * 1024},
            a.onDevice(isBF16), b.onDevice(isBF16), c, kM, kN, kK));

  std::vector<float> results = download<float>(c, expected.size());
  if (name.ends_with("narrow"))
    std::ranges::copy(download<_Float16>(c, expected.size()), results.begin());
  CHECK(std::ranges::equal(results, expected));
  CHECK(counter("mma_instructions") == static_cast<uint64_t>(kM / 16 * kN / 8 * kK / depth));
  CHECK(counter("bank_conflicts") == 0); // That is what the swizzle is for.
}
