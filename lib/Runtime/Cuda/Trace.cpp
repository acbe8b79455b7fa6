#include "Trace.h"

#include "Executor.h"
#include "tcc/Support/Error.h"
#include "tcc/Support/Printable.h"

#include <nvtx3/nvToolsExt.h>

namespace tcc::runtime {
namespace {

/// The first name, and how many follow.
std::string summarize(const char *const *names, int count) {
  if (count == 0)
    return "";
  return count == 1 ? concatenate(names[0], " ") : concatenate(names[0], " (+", count - 1, ") ");
}

} // namespace

Trace::Trace(const Executor &executor) : domain(nvtxDomainCreateA("tcc")) {
  const abi::Program &program = executor.program();
  for (abi::Entry entry : program.entries) {
    const Steps &steps = executor.stepsOf(std::ssize(callLabels));
    callLabels.push_back(printable(concatenate(program.name, "_", entry.name)));
    std::vector<std::string> &labels = stepLabels.emplace_back();
    for (int64_t index = 0; index < entry.steps.count; ++index) {
      tcc_step_info step = describeStep(entry.steps[index], *steps[index]);
      labels.push_back(printable(summarize(step.modules, step.module_count) +
                                 summarize(step.lines, step.line_count) + step.name));
    }
  }
}

Trace::Range::Range(const Trace &trace, const std::string &label) : domain(trace.domain) {
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = label.c_str();
  nvtxDomainRangePushEx(static_cast<nvtxDomainHandle_t>(domain), &attributes);
}

Trace::Range::~Range() { nvtxDomainRangePop(static_cast<nvtxDomainHandle_t>(domain)); }

} // namespace tcc::runtime
