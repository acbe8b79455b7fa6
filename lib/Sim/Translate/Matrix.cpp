// The tensor cores' instructions, each of which becomes a step of the current MatrixBatch.

#include "Translate/Translator.h"

namespace tcc::sim {
namespace {

MatrixStep newStep(Translator &t, MatrixStep::Kind kind) {
  t.requireOneOf({"sync"});
  t.requireOneOf({"aligned"});
  return {.instruction = &t.current(), .kind = kind};
}

llvm::ArrayRef<Operand> vectorOperand(Translator &t, size_t index, size_t length) {
  const Operand &operand = t.operand(index);
  if (operand.kind != Operand::Vector || operand.parts.size() != length)
    t.refuse("operand ", index + 1, " must be a vector of ", length, " registers");
  return operand.parts;
}

void addResults(Translator &t, MatrixStep &step, llvm::ArrayRef<Operand> results) {
  for (auto [index, result] : llvm::enumerate(results))
    step.d[index] = t.matrices.output(result);
  t.matrices.add(step);
}

Format takeFormat(Translator &t) {
  Type type = t.takeType();
  if (!type.isFloat() || type.lanes != 1 || type.bits == 64)
    t.refuse("the types must be f16, bf16 or f32");
  return type.kind == Type::BFloat ? Format::BF16 : type.bits == 16 ? Format::F16 : Format::F32;
}

void multiply(Translator &t) {
  MatrixStep step = newStep(t, MatrixStep::Multiply);
  step.tiles = 1 + t.requireOneOf({"m16n8k8", "m16n8k16"});
  if (t.current().mnemonic.find(".row.col") == std::string_view::npos)
    t.refuse("the layouts must be .row.col");
  t.take("row");
  t.take("col");
  step.sums = takeFormat(t);
  step.factors = takeFormat(t);
  if (takeFormat(t) != step.factors || takeFormat(t) != step.sums || step.factors == Format::F32 ||
      (step.sums != Format::F32 && (step.sums != Format::F16 || step.factors != Format::F16)))
    t.refuse("it must add products of bf16 to f32, or products of f16 to f16 or f32");

  auto addInputs = [&](llvm::MutableArrayRef<uint16_t> fragments, size_t position, size_t length) {
    for (auto [index, part] : llvm::enumerate(vectorOperand(t, position, length)))
      fragments[index] = t.matrices.input(part);
  };
  size_t sumRegisters = step.sums == Format::F32 ? 4 : 2;
  addInputs(step.a, 1, size_t{2} * step.tiles);
  addInputs(step.b, 2, step.tiles);
  addInputs(step.c, 3, sumRegisters);
  addResults(t, step, vectorOperand(t, 0, sumRegisters));
}

void loadMatrices(Translator &t) {
  MatrixStep step = newStep(t, MatrixStep::Load);
  t.requireOneOf({"m8n8"});
  t.requireOneOf({"b16"});
  step.tiles = 1U << t.requireOneOf({"x1", "x2", "x4"});
  step.transposes = t.take("trans");
  ptx::Space space = t.takeSpace();
  if (space != ptx::Space::Shared && space != ptx::Space::Generic)
    t.refuse("it reads only shared memory");
  Value *address = t.addressIn(ptx::Space::Shared, t.operand(1), space);
  step.a = {t.matrices.input(t.extract(address, 32, 0)),
            t.matrices.input(t.extract(address, 32, 1))};
  step.site = t.addSite(t.siteOf(Action::Load, ptx::Space::Shared, kTileRowBytes));
  addResults(t, step, vectorOperand(t, 0, step.tiles));
}

void transpose(Translator &t) {
  MatrixStep step = newStep(t, MatrixStep::Transpose);
  for (std::string_view modifier : {"m8n8", "trans", "b16"})
    t.requireOneOf({modifier});
  step.a = {t.matrices.input(t.operand(1))};
  if (t.operand(0).kind != Operand::Register)
    t.refuse("the destination must be a register");
  addResults(t, step, t.operand(0));
}

} // namespace

void addMatrixInstructions(InstructionSet &set) {
  set.general["mma"] = multiply;
  set.general["ldmatrix"] = loadMatrices;
  set.general["movmatrix"] = transpose;
}

} // namespace tcc::sim
