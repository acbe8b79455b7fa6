#pragma once

#include "Reference.h"
#include "tcc/Formats/Safetensors.h"

namespace tcc::selftest {

/// Holds each result to a few times the error that `rounded` has against `exact`. Returns the
/// largest error as a share of its allowance. Throws tcc::Error, with each wrong result, above 1.
double judge(const SafetensorsFile &results, const Reference &exact, const Reference &rounded,
             double leastTolerance);

} // namespace tcc::selftest
