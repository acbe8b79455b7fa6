// Attention on tensor cores, after Dao, "FlashAttention-2" (2023). There is one emitter for each
// part of kernel.attention.
#pragma once

#include "Block.h"

namespace tcc::emit::attention {

void emitForward(Block &block);
void emitQuery(Block &block);
void emitKeyValue(Block &block);
void emitBias(Block &block);

inline void emitPart(Thread &thread, kernel::AttentionOp op) {
  Block block(thread, op);
  switch (op.getPart()) {
  case kernel::AttentionPart::Forward:
    return emitForward(block);
  case kernel::AttentionPart::Query:
    return emitQuery(block);
  case kernel::AttentionPart::KeyValue:
    return emitKeyValue(block);
  case kernel::AttentionPart::Bias:
    return emitBias(block);
  }
}

} // namespace tcc::emit::attention
