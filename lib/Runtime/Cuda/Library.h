#pragma once

#include "Failure.h"
#include "tcc/Support/SharedLibrary.h"

#include <functional>

namespace tcc::runtime {

/// The base of a struct that imports the functions of one of NVIDIA's libraries, whose `Status` is
/// 0 on success. `Functions` has its `title`, its `outOfMemory` status and `statusText(status)`.
template <typename Functions, typename Status>
struct Library { // NOLINT(bugprone-crtp-constructor-accessibility): it is an aggregate.
  SharedLibrary library;
  /// As Driver::faultDetail.
  std::function<std::string()> faultDetail = [] { return ""; };

  /// The status of the call that just failed, and whatever else is known of it.
  std::string describe(Status status) const {
    return static_cast<const Functions &>(*this).statusText(status) + faultDetail();
  }

  /// Throws a Failure that says "TITLE cannot ACTION" unless `status` is success.
  void check(Status status, std::string_view action) const {
    if (status != 0)
      failWith(status == Functions::outOfMemory ? TCC_OUT_OF_MEMORY : TCC_DEVICE_ERROR,
               Functions::title, " cannot ", action, ": ", describe(status));
  }

  /// The same, but it returns false and sets `refusal` if `Functions::isRefusal(status)`: the
  /// library has then queued nothing, so another way may be tried.
  bool accepts(Status status, std::string_view action, std::string &refusal) const {
    if (Functions::isRefusal(status))
      refusal = describe(status);
    else
      check(status, action);
    return status == 0;
  }
};

} // namespace tcc::runtime
