// The records that say how a program is called: its ports, size symbols, guards and entries.
#pragma once

#include "tcc/Object/StepWriter.h"

namespace tcc {

Record<abi::Port> describePort(Tables &tables, const plan::Signature &signature,
                               const plan::Signature::Tensor &tensor);
Record<abi::Symbol> describeSymbol(Tables &tables, const plan::Signature::Symbol &symbol);
Record<abi::Table<abi::Guard>> describeGuards(Tables &tables, const plan::Signature &signature);
Record<abi::Entry> describeEntry(Tables &tables, StepWriter &steps,
                                 const plan::Signature::Entry &entry);

} // namespace tcc
