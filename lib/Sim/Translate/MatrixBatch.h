#pragma once

#include "Hooks.h"

#include <llvm/ADT/MapVector.h>

namespace llvm {
class Value;
} // namespace llvm

namespace tcc::sim {

class Translator;

/// Gathers a run of mma, ldmatrix and movmatrix instructions, so that the lanes of a warp meet once
/// for all of them: a meeting costs far more than the arithmetic.
///
/// Each lane puts its operands into the warp's fragments as it passes an instruction. Results stay
/// there, as operands of later steps, until something else needs one or could observe the delay.
class MatrixBatch {
public:
  explicit MatrixBatch(Translator &translator) : t(translator) {}

  /// These three return the index of a fragment.
  uint16_t input(llvm::Value *word);
  uint16_t input(const ptx::Operand &operand);
  uint16_t output(const ptx::Operand &operand);
  void add(const MatrixStep &step) { steps.push_back(step); }

  /// Ends the batch, unless it can stay open across `next`.
  void prepareFor(const ptx::Instruction &next);
  /// Runs the steps, and moves their results to the registers.
  void flush();

private:
  struct Binding {
    uint16_t fragment;
    const ptx::Operand *result = nullptr; ///< Set while the register itself is out of date.
  };

  llvm::Value *pointerTo(uint16_t fragment);
  bool release(const ptx::Operand &operand);

  Translator &t;
  std::vector<MatrixStep> steps;
  llvm::MapVector<uint64_t, Binding> bindings; ///< By register.
  uint16_t fragmentsUsed = 0;
};

} // namespace tcc::sim
