// Reads and writes elements of a cudaDataType in host memory, as float or double.
#pragma once

#include "Blas/Problem.h"
#include "Numerics.h"

#include <bit>
#include <cmath>
#include <cstring>

namespace tcc::sim::blas {

template <typename T> T loadAs(const std::byte *source, uint64_t index) {
  T value;
  std::memcpy(&value, source + index * sizeof(T), sizeof(T));
  return value;
}

template <typename T> void storeAs(std::byte *destination, uint64_t index, T value) {
  std::memcpy(destination + index * sizeof(T), &value, sizeof(T));
}

template <typename Real> Real load(int32_t type, const std::byte *source, uint64_t index) {
  if (type == CUDA_R_16F)
    return widenF16(loadAs<uint16_t>(source, index));
  if (type == CUDA_R_16BF)
    return widenBF16(loadAs<uint16_t>(source, index));
  if (isFloat8(type))
    return widenFloat8(loadAs<uint8_t>(source, index), type == CUDA_R_8F_E5M2);
  return loadAs<Real>(source, index);
}

template <typename Real>
void store(int32_t type, std::byte *destination, uint64_t index, Real value) {
  if (bytesOf(type) != 2)
    return storeAs(destination, index, value);
  Format format = type == CUDA_R_16F ? Format::F16 : Format::BF16;
  storeAs(destination, index, static_cast<uint16_t>(narrow(value, format, Rounding::Nearest)));
}

inline float roundToTf32(float value) {
  constexpr uint32_t kDroppedBits = 0x1fff;
  uint32_t rounded = (std::bit_cast<uint32_t>(value) + kDroppedBits / 2 + 1) & ~kDroppedBits;
  return std::isfinite(value) ? std::bit_cast<float>(rounded) : value;
}

/// The order of a sum, and so its bits, would otherwise depend on the host's number of cores.
void keepOpenBlasSerial();

} // namespace tcc::sim::blas
