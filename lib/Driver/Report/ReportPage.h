#pragma once

#include <string>

namespace tcc {

/// The JSON report as one page, which has no script and loads nothing.
std::string renderReportPage(std::string_view report, const std::string &title);

} // namespace tcc
