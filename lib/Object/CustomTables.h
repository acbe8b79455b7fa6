#pragma once

#include "tcc/Object/StepWriter.h"

namespace tcc {

Record<abi::CustomCall> describeCustomCall(plan::CustomOp call, StepWriter &writer);

} // namespace tcc
