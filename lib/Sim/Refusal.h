#pragma once

#include "tcc/Support/Error.h"

namespace tcc::sim {

/// Arguments or a use that one of NVIDIA's libraries refuses, with that library's status.
template <typename Status> class Refusal : public Error {
public:
  Refusal(Status status, const std::string &message) : Error(message), status(status) {}

  Status status;
};

template <typename Status, typename... Parts>
void demand(bool condition, Status status, const Parts &...parts) {
  if (!condition)
    throw Refusal(status, concatenate(parts...));
}

} // namespace tcc::sim
