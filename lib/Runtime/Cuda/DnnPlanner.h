#pragma once

#include "DnnEngines.h"
#include "LibraryLog.h"

#include <map>
#include <memory>

namespace tcc::runtime {

/// Chooses the engines of cuDNN that run a convolution, and the parts of the batch that each call
/// takes. Nothing is timed, so the choice repeats, and it needs only a description of the device.
class DnnPlanner {
public:
  /// One call of the library.
  struct Call {
    const ConvolutionProblem &problem;
    const ByRole<uint64_t> &addresses;
    const DnnDescriptor &executionPlan;
    bool usesTensorCores;
  };
  using Execute = std::function<cudnnStatus_t(const Call &)>;

  DnnPlanner(const Cudnn &dnn, NameDevice nameDevice, bool allowsTensorCores);
  DnnPlanner(const DnnPlanner &) = delete;
  DnnPlanner &operator=(const DnnPlanner &) = delete;
  ~DnnPlanner();

  /// Makes the calls through `execute`, and answers a refusal with another. A plan may own the
  /// kernels that it launches, so one that a graph `captures` lasts as long as the planner. Throws
  /// a Failure, with the problem and the library's reason, if nothing is left to try.
  void run(const ConvolutionProblem &problem, const ByRole<uint64_t> &addresses, bool captures,
           const Execute &execute);

private:
  class Plan;

  void runInParts(ConvolutionProblem problem, ByRole<uint64_t> addresses, bool captures,
                  const Execute &execute);
  bool gainsByHalving(const ConvolutionProblem &problem, const Plan &plan);
  Plan &planFor(const ConvolutionProblem &problem);
  void forgetPlans();

  const Cudnn &dnn;
  NameDevice nameDevice;
  bool allowsTensorCores;
  LibraryLog log;
  std::map<ConvolutionProblem, std::unique_ptr<Plan>> plans;
};

} // namespace tcc::runtime
