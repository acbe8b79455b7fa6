#include "Translate/Translator.h"

namespace tcc::sim {
namespace {

bool isMatrixStep(std::string_view opcode) {
  return llvm::is_contained({"mma", "ldmatrix", "movmatrix"}, opcode);
}

/// What compilers place between matrix instructions, and which touches nothing but registers.
bool onlyComputes(std::string_view opcode) {
  return llvm::is_contained({"add",  "and",  "bfe",  "bfi",  "cvt", "cvta", "ex2", "fma",
                             "lop3", "mad",  "max",  "min",  "mov", "mul",  "neg", "not",
                             "or",   "prmt", "selp", "setp", "shl", "shr",  "sub", "xor"},
                            opcode);
}

} // namespace

Value *MatrixBatch::pointerTo(uint16_t fragment) {
  Value *own = t.b.CreateLoad(t.b.getPtrTy(), t.threadField(offsetof(ThreadState, fragments)));
  return t.b.CreatePtrAdd(own, t.b.getInt64(fragment * sizeof(Fragment)));
}

uint16_t MatrixBatch::input(Value *word) {
  t.b.CreateStore(word, pointerTo(fragmentsUsed));
  return fragmentsUsed++;
}

uint16_t MatrixBatch::input(const Operand &operand) {
  constexpr Type kWord{Type::Bits, 32};
  if (operand.kind != Operand::Register)
    return input(t.read(operand, kWord));
  if (!bindings.contains(operand.value))
    bindings.insert({operand.value, {input(t.read(operand, kWord))}});
  return bindings.find(operand.value)->second.fragment;
}

uint16_t MatrixBatch::output(const Operand &operand) {
  t.write(operand, t.b.getInt32(~0U)); // Refuses a bad destination at its own instruction.
  if (operand.kind != Operand::Register)
    return fragmentsUsed++;
  auto [entry, isNew] = bindings.insert({operand.value, {fragmentsUsed}});
  fragmentsUsed += isNew ? 1 : 0;
  entry->second.result = &operand;
  return entry->second.fragment;
}

/// Lets an ordinary instruction use or change the operand's registers, unless one awaits a result.
bool MatrixBatch::release(const Operand &operand) {
  if (operand.kind != Operand::Register)
    return llvm::all_of(operand.parts, [&](const Operand &part) { return release(part); });
  if (bindings.lookup(operand.value).result)
    return false;
  bindings.erase(operand.value);
  return true;
}

void MatrixBatch::prepareFor(const ptx::Instruction &next) {
  if (steps.empty())
    return;
  bool isStep = isMatrixStep(next.opcode());
  bool staysOpen = isStep ? !next.guard && fragmentsUsed + MatrixStep::kOperands <= kFragmentCount
                          : !next.guard && onlyComputes(next.opcode());
  for (const Operand &operand : next.operands)
    if (!isStep || operand.kind == Operand::Address)
      staysOpen = staysOpen && release(operand);
  if (!staysOpen)
    flush();
}

void MatrixBatch::flush() {
  if (steps.empty())
    return;
  const ptx::Instruction *first = steps.front().instruction;
  t.callHookAt(hooks::matrix,
               {.instruction = first, .action = Action::Matrix, .steps = std::exchange(steps, {})},
               {});
  for (const auto &[index, binding] : bindings)
    if (binding.result)
      t.write(*binding.result, t.b.CreateLoad(t.b.getInt32Ty(), pointerTo(binding.fragment)));
  bindings.clear();
  fragmentsUsed = 0;
}

} // namespace tcc::sim
