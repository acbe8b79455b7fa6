#pragma once

#include "tcc/Plan/Signature.h"
#include "tcc/Target/DeviceCode.h"

namespace tcc {

/// The JSON of --report, whose keys docs/command-line.md lists. Run-time sizes take their typical
/// values.
std::string writeReport(const plan::Signature &signature, const DeviceCode &code);

} // namespace tcc
