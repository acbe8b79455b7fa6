#pragma once

#include "prim/Prim.h"

#include <string>

namespace tcc {

/// The JSON report as one page, which has no script and loads nothing. It ranks the steps by
/// the target's rates.
std::string renderReportPage(std::string_view report, const std::string &title,
                             prim::TargetAttr target);

} // namespace tcc
