// Branches, calls, barriers and operations across a warp.

#include "Translate/Translator.h"

namespace tcc::sim {
namespace {

using ptx::kPredicate;
using ptx::kU32;

/// The action `offset` places after `first`.
Action actionAfter(Action first, unsigned offset) {
  return static_cast<Action>(static_cast<unsigned>(first) + offset);
}

void branch(Translator &t) {
  t.take("uni");
  t.b.CreateBr(t.blockAt(t.operand(0).name));
}

void trap(Translator &t) {
  t.callHook(hooks::trap, Action::Trap, {});
  t.b.CreateUnreachable();
}

void branchByIndex(Translator &t) {
  t.take("uni");
  t.requireOneOf({"idx"});
  llvm::BasicBlock *outOfRange = t.newBlock();
  llvm::SwitchInst *choice = t.b.CreateSwitch(t.read(0, kU32), outOfRange);
  for (auto [index, label] : llvm::enumerate(t.findLabel(t.operand(1).name).targets))
    choice->addCase(t.b.getInt32(index), t.blockAt(label));
  t.b.SetInsertPoint(outOfRange);
  trap(t);
}

void call(Translator &t) {
  t.take("uni");
  size_t next = 0;
  auto takeList = [&]() -> llvm::ArrayRef<Operand> {
    if (next < t.operandCount() && t.operand(next).kind == Operand::List)
      return t.operand(next++).parts;
    return {};
  };
  llvm::ArrayRef<Operand> results = takeList();
  std::string_view callee = t.operand(next++).name;
  t.callFunction(callee, results, takeList());
}

void leaveFunction(Translator &t) {
  t.take("uni");
  t.b.CreateRetVoid();
}

void leaveKernel(Translator &t) {
  if (!t.inKernel())
    t.refuse("only a kernel's own body may exit");
  t.b.CreateRetVoid();
}

Value *meetWarp(Translator &t, Action action, Value *mask, Value *value, Value *lane = nullptr,
                Value *clamp = nullptr) {
  t.requireOneOf({"sync"});
  Value *unused = t.b.getInt32(0);
  return t.callHook(hooks::warp, action,
                    {mask, t.b.CreateZExt(value, t.b.getInt64Ty()), lane ? lane : unused,
                     clamp ? clamp : unused});
}

void barrier(Translator &t) {
  auto &b = t.b;
  if (t.take("warp")) {
    meetWarp(t, Action::WarpBarrier, t.read(0, kU32), b.getInt64(0));
    return;
  }
  t.take("cta");
  t.take("aligned");
  bool reduces = t.requireOneOf({"sync", "red"}) == 1;
  if (t.operandCount() > (reduces ? 3 : 1))
    t.refuse("a barrier must be for the whole block");
  if (!reduces) {
    t.callHook(hooks::barrier, Action::Barrier, {t.read(0, kU32), b.getInt32(0)});
    return;
  }
  Action action = actionAfter(Action::BarrierCount, t.requireOneOf({"popc", "and", "or"}));
  Value *result =
      t.callHook(hooks::barrier, action,
                 {t.read(1, kU32), b.CreateZExt(t.read(2, kPredicate), b.getInt32Ty())});
  t.setResult(b.CreateZExtOrTrunc(result, b.getIntNTy(t.takeType().width())));
}

void shuffle(Translator &t) {
  Action action = actionAfter(Action::ShuffleUp, t.requireOneOf({"up", "down", "bfly", "idx"}));
  t.requireOneOf({"b32"});
  Value *result =
      meetWarp(t, action, t.read(4, kU32), t.read(1, kU32), t.read(2, kU32), t.read(3, kU32));
  const Operand &destination = t.operand(0);
  if (destination.kind != Operand::Pair)
    return t.setResult(t.extract(result, 32, 0));
  t.write(destination.parts[0], t.extract(result, 32, 0));
  t.write(destination.parts[1], t.extract(result, 1, 32));
}

void vote(Translator &t) {
  auto &b = t.b;
  unsigned mode = t.requireOneOf({"ballot", "all", "any", "uni"});
  t.requireOneOf({mode == 0 ? "b32" : "pred"});
  Value *mask = t.read(2, kU32);
  Value *ballot = t.extract(meetWarp(t, Action::Ballot, mask, t.read(1, kPredicate)), 32, 0);
  Value *all = b.CreateICmpEQ(ballot, mask);
  Value *any = b.CreateIsNotNull(ballot);
  std::array results{ballot, all, any, b.CreateICmpEQ(all, any)};
  t.setResult(results[mode]);
}

void match(Translator &t) {
  t.requireOneOf({"any"});
  Value *peers = meetWarp(t, Action::MatchAny, t.read(2, kU32), t.read(1, t.takeType()));
  t.setResult(t.extract(peers, 32, 0));
}

void reduce(Translator &t) {
  Action action =
      actionAfter(Action::ReduceAdd, t.requireOneOf({"add", "min", "max", "and", "or", "xor"}));
  bool isSigned = t.requireOneOf({"s32", "u32", "b32"}) == 0;
  Value *value = t.b.CreateIntCast(t.read(1, kU32), t.b.getInt64Ty(), isSigned);
  t.setResult(t.extract(meetWarp(t, action, t.read(2, kU32), value), 32, 0));
}

/// Launches never overlap here; the launch of a kernel that starts early checks where it waits.
void controlDependentGrids(Translator &t) { t.requireOneOf({"wait", "launch_dependents"}); }

} // namespace

void addControlInstructions(InstructionSet &set) {
  set.general["bra"] = branch;
  set.general["brx"] = branchByIndex;
  set.general["call"] = call;
  set.general["ret"] = leaveFunction;
  set.general["exit"] = leaveKernel;
  set.general["trap"] = trap;
  set.general["bar"] = barrier;
  set.general["barrier"] = barrier;
  set.general["shfl"] = shuffle;
  set.general["vote"] = vote;
  set.general["match"] = match;
  set.general["redux"] = reduce;
  set.general["griddepcontrol"] = controlDependentGrids;
}

} // namespace tcc::sim
