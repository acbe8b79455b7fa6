// From CUDA 12.8 to 13.2.1, ptxas may fail to rejoin threads after nested branches, which leaves
// stale values in registers. So may the copy of it in a driver, which compiles PTX.
//
// Our kernels can meet that. The fix in 13.2.2 changes 20 of the 25 kernels of a GPT-2 step for
// sm_120, where two levels of branches end together, and as many at -O0. It changes none for
// sm_80 or sm_90. Blackwell came with 12.8, so for it every earlier ptxas is faulty.
#pragma once

#include <string_view>

namespace tcc {

constexpr bool meetsPtxasFault(int arch) { return arch >= 100; }

/// Whether the output of `ptxas --version`, or a cubin, shows a release that has the fix.
bool showsFixedPtxas(std::string_view text);

/// `version` is as cuDriverGetVersion gives it, which does not tell 13.2.1 from 13.2.2.
constexpr bool isFixedDriver(int version) { return version >= 13030; }

} // namespace tcc
