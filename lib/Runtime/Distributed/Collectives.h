#pragma once

#include "Group.h"
#include "Program.h"

namespace tcc::runtime {

struct Frame;

/// A program's collectives, which run on the group's stream beside its other steps.
class Collectives {
public:
  /// Throws if the program does not suit the group.
  Collectives(std::shared_ptr<Group> group, const abi::Program &program);

  /// These only queue work. The context must be current.
  void start(int64_t index, const Frame &frame);
  void wait(int64_t index, const Frame &frame) const;

private:
  std::shared_ptr<Group> group;
  const abi::Program &program;
  Device::Owned<CUevent> inputsReady;
  std::vector<Device::Owned<CUevent>> finished;
  std::vector<Exchange::Piece> pieces; ///< Kept between calls, so that a call does not allocate.
};

} // namespace tcc::runtime
