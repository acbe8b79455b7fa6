#pragma once

#include "aten/Aten.h"

namespace tcc::aten {

/// Together these make an aten.while a `scan`, or a `map` if it carries nothing. They count its
/// first inputs, which it carries, and the sequences that follow. Its test is empty. Its body takes
/// an element of each sequence, and yields the carried values and then the rows of other results.
inline constexpr Discardable<WhileOp, mlir::IntegerAttr> carriedAttribute{"aten.carried"};
inline constexpr Discardable<WhileOp, mlir::IntegerAttr> sequencesAttribute{"aten.sequences"};

} // namespace tcc::aten
