#pragma once

#include "Hooks.h"
#include "Ptx/Layout.h"
#include "Translate/MatrixBatch.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/Analysis/InstSimplifyFolder.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

namespace tcc::sim {

using llvm::Value;
using ptx::Operand;
using ptx::Type;

/// Adds the kernel and its callees to `module`, and returns the kernel as a KernelEntry.
llvm::Function *translateKernel(const ptx::Layout &layout, llvm::Module &module,
                                std::vector<Site> &sites);

/// Turns one PTX function into LLVM IR, and is what each instruction's handler works with.
///
/// Every value is an LLVM integer of its register's width, floats included. A handler takes the
/// modifiers and operands that it understands; an instruction with any left over is refused, so a
/// variant that nobody thought of never runs as something else.
class Translator {
public:
  using Callees = llvm::StringMap<std::pair<const ptx::Function *, llvm::Function *>>;

  Translator(const ptx::Layout &layout, const ptx::Function &source, llvm::Function &target,
             const Callees &callees, std::vector<Site> &sites);

  void translateBody();

  llvm::IRBuilder<llvm::InstSimplifyFolder> b;
  MatrixBatch matrices{*this};

  const ptx::Instruction &current() const { return *instruction; }

  // Modifiers.
  bool take(std::string_view modifier);
  /// The position in `choices` of the modifier taken.
  std::optional<unsigned> takeOneOf(std::initializer_list<std::string_view> choices);
  unsigned requireOneOf(std::initializer_list<std::string_view> choices);
  void dropIf(bool (*isIrrelevant)(std::string_view));
  Type takeType();
  ptx::Space takeSpace();

  // Operands.
  size_t operandCount() const { return instruction->operands.size(); }
  const Operand &operand(size_t index);
  bool isPredicate(const Operand &operand) const {
    return operand.kind == Operand::Register &&
           source.registers[operand.value].kind == Type::Predicate;
  }
  Value *read(const Operand &operand, Type type);
  Value *read(size_t index, Type type) { return read(operand(index), type); }
  /// A register wider than `value` gets it extended.
  void write(const Operand &operand, Value *value, bool isSigned = false);
  void setResult(Value *value, bool isSigned = false) { write(operand(0), value, isSigned); }

  /// Applies `compute` to each lane of the `arity` operands after the destination.
  void mapLanes(Type type, unsigned arity,
                llvm::function_ref<Value *(llvm::ArrayRef<Value *>)> compute);
  Value *extract(Value *packed, unsigned bits, unsigned index);
  Value *pack(llvm::ArrayRef<Value *> parts);

  /// The host memory that `address` names, checked for this access.
  Value *pointerTo(const Operand &address, ptx::Space space, Action action, unsigned bytes,
                   bool isStrong);
  /// The 64-bit address in `space` of an operand that its instruction places in `written`, which is
  /// the same space or the generic one.
  Value *addressIn(ptx::Space space, const Operand &address, ptx::Space written);

  Value *carryFlag() const { return carry; }
  Value *thread() const { return target.getArg(0); }
  Value *threadField(size_t offset);

  // Control flow.
  llvm::BasicBlock *newBlock();
  const ptx::Label &findLabel(std::string_view name) const;
  llvm::BasicBlock *blockAt(std::string_view label);
  void callFunction(std::string_view name, llvm::ArrayRef<Operand> results,
                    llvm::ArrayRef<Operand> arguments);
  bool inKernel() const { return source.isKernel; }

  /// Calls a function of the simulator.
  template <typename Result, typename... Parameters>
  Value *callHost(Result (*function)(Parameters...), llvm::ArrayRef<Value *> arguments) {
    auto *type = llvm::FunctionType::get(hostType<Result>(), {hostType<Parameters>()...}, false);
    Value *address = b.getInt64(reinterpret_cast<uintptr_t>(function));
    return b.CreateCall(type, b.CreateIntToPtr(address, b.getPtrTy()), arguments);
  }

  Site siteOf(Action action, ptx::Space space, unsigned bytes) const {
    return {instruction, action, space, bytes, (1U << bytes) - 1};
  }
  uint32_t addSite(Site site) {
    sitesByBlock[b.GetInsertBlock()].push_back(sites.size());
    sites.push_back(std::move(site));
    return sites.size() - 1;
  }

  /// Adds `site`, and calls `hook` with the thread, that site and `arguments`.
  template <typename Hook>
  Value *callHookAt(Hook *hook, Site site, llvm::ArrayRef<Value *> arguments) {
    llvm::SmallVector<Value *> all{thread(), b.getInt32(addSite(std::move(site)))};
    all.append(arguments.begin(), arguments.end());
    return callHost(hook, all);
  }

  /// The same, with this instruction as the site.
  template <typename Hook>
  Value *callHook(Hook *hook, Action action, llvm::ArrayRef<Value *> arguments,
                  ptx::Space space = ptx::Space::Generic, unsigned bytes = 0) {
    return callHookAt(hook, siteOf(action, space, bytes), arguments);
  }

  template <typename Enum> Value *constantOf(Enum value) {
    return b.getInt32(static_cast<uint32_t>(value));
  }
  /// An integer of the same type as `model`.
  static Value *like(Value *model, uint64_t value);

  template <typename... Parts> [[noreturn]] void refuse(const Parts &...reason) const {
    fault(CUDA_ERROR_INVALID_PTX, "PTX line ", instruction->line, " in '", source.name,
          "': cannot simulate '", instruction->mnemonic, "': ", reason...);
  }

private:
  template <typename T> llvm::Type *hostType() {
    if constexpr (std::is_void_v<T>)
      return b.getVoidTy();
    else if constexpr (std::is_pointer_v<T>)
      return b.getPtrTy();
    else if constexpr (std::is_floating_point_v<T>)
      return sizeof(T) == 4 ? b.getFloatTy() : b.getDoubleTy();
    else
      return b.getIntNTy(8 * sizeof(T));
  }

  void translateInstruction();
  void runHandler();
  void markLoops();
  void countInstructions(size_t first);
  void continueAt(llvm::BasicBlock *block);
  Value *readSpecial(std::string_view name);
  Value *readUnchecked(const Operand &operand, Type type);
  Value *parameterStorage(const ptx::Variable &variable);

  const ptx::Layout &layout;
  const ptx::Function &source;
  llvm::Function &target;
  const Callees &callees;
  std::vector<Site> &sites;

  std::vector<llvm::AllocaInst *> registers;
  Value *carry = nullptr;
  std::map<size_t, llvm::BasicBlock *> labelledBlocks;
  llvm::DenseMap<llvm::BasicBlock *, llvm::SmallVector<uint32_t>> sitesByBlock;
  llvm::DenseMap<const ptx::Variable *, Value *> parameters;

  const ptx::Instruction *instruction = nullptr;
  llvm::SmallVector<std::string_view, 8> modifiers;
  size_t operandsUsed = 0;
};

/// The handlers, by opcode. `floating` comes first for an instruction whose last type is a float.
struct InstructionSet {
  using Handler = void (*)(Translator &);

  llvm::StringMap<Handler> general;
  llvm::StringMap<Handler> floating;
};

void addIntegerInstructions(InstructionSet &set);
void addBitInstructions(InstructionSet &set);
void addFloatInstructions(InstructionSet &set);
void addConversionInstructions(InstructionSet &set);
void addComparisonInstructions(InstructionSet &set);
void addMemoryInstructions(InstructionSet &set);
void addMatrixInstructions(InstructionSet &set);
void addControlInstructions(InstructionSet &set);

} // namespace tcc::sim
