// What tcc accepts of a file. docs/errors.md lists these. Each is several times what a model of 405
// billion parameters needs, and is checked before the work that it bounds.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tcc::limits {

constexpr size_t jsonBytes = 128 << 20;
constexpr size_t jsonValues = 6'000'000;
constexpr size_t jsonDepth = 256;
/// In one graph.
constexpr size_t nodes = 200'000;
constexpr size_t rank = 64;
constexpr int expressionDepth = 64;
/// Of one size, with its products multiplied out.
constexpr int64_t expressionFactors = 10'000;
/// The results of one operator, and the steps of a recurrent layer, each of which gets its own ops.
constexpr int64_t unrolled = 1 << 16;

/// An entry that is read whole, and is no tensor, may unpack to this many bytes. An archive within
/// the archive holds weights, so it may also be this many times its packed size.
constexpr uint64_t unpackedBytes = jsonBytes;
constexpr uint64_t unpackedRatio = 20;

} // namespace tcc::limits
