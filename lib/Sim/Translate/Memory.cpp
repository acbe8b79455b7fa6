// Moves, loads, stores and atomics. A device runs one thread at a time, so every access is already
// atomic and ordered.

#include "Translate/FloatCodec.h"

namespace tcc::sim {
namespace {

using ptx::Space;

bool isCacheHint(std::string_view modifier) {
  return llvm::is_contained({"ca", "cg", "cs", "lu", "cv", "wb", "wt"}, modifier) ||
         modifier.starts_with("L1::") ||
         (modifier.starts_with("L2::") && modifier != "L2::cache_hint");
}

/// An instruction's part in the memory model, which only the check for races needs.
struct Ordering {
  Ordering(Translator &t, bool isFence) : t(t) {
    enum Semantics : uint8_t { Weak, Volatile, Relaxed, Acquire, Release, Both, Sequential };
    unsigned semantics =
        t.takeOneOf({"weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "sc"})
            .value_or(isFence ? Both : Weak);
    bool leavesBlock = t.takeOneOf({"cta", "gpu", "gl", "sys"}) != 0U;
    isStrong = semantics != Weak;
    acquires = leavesBlock && (semantics == Acquire || semantics >= Both);
    releases = leavesBlock && semantics >= Release;
    t.dropIf(isCacheHint);
  }

  void acquire() const {
    if (acquires)
      t.callHost(hooks::acquire, {t.thread()});
  }
  void release() const {
    if (releases)
      t.callHost(hooks::release, {t.thread()});
  }

  Value *pointerTo(const Operand &address, Space space, Action action, unsigned bytes) const {
    release();
    Value *pointer =
        t.pointerTo(address, space, action, bytes, isStrong || action == Action::Atomic);
    acquire();
    return pointer;
  }

  Translator &t;
  bool isStrong;
  bool acquires;
  bool releases;
};

/// What ld and st have in common.
struct Transfer {
  Transfer(Translator &t, size_t valueIndex, Action action) : t(t), type(t.takeType()) {
    Ordering ordering(t, /*isFence=*/false);
    auto vector = t.takeOneOf({"v2", "v4"});
    unsigned count = vector ? 2U << *vector : 1;
    const Operand &value = t.operand(valueIndex);
    elements = value.kind == Operand::Vector ? llvm::ArrayRef(value.parts) : llvm::ArrayRef(value);
    if (elements.size() != count || type.width() < 8 || count * type.width() > 128)
      t.refuse("the operands do not match the width");
    Space space = t.takeSpace();
    if (action == Action::Load && space == Space::Global && t.take("nc"))
      action = Action::LoadReadOnly;
    base = ordering.pointerTo(t.operand(1 - valueIndex), space, action, count * type.width() / 8);
  }

  Value *pointer(size_t index) const {
    return t.b.CreatePtrAdd(base, t.b.getInt64(index * type.width() / 8));
  }

  Translator &t;
  Type type;
  llvm::ArrayRef<Operand> elements;
  Value *base;
};

void load(Translator &t) {
  Transfer transfer(t, 0, Action::Load);
  llvm::Type *integer = t.b.getIntNTy(transfer.type.width());
  for (auto [index, element] : llvm::enumerate(transfer.elements))
    t.write(element, t.b.CreateAlignedLoad(integer, transfer.pointer(index), llvm::Align(1)),
            transfer.type.isSigned());
}

void store(Translator &t) {
  Transfer transfer(t, 1, Action::Store);
  for (auto [index, element] : llvm::enumerate(transfer.elements))
    t.b.CreateAlignedStore(t.read(element, transfer.type), transfer.pointer(index), llvm::Align(1));
}

Value *addFloats(Translator &t, Type type, Space space, Value *x, Value *y) {
  t.take("noftz");
  // Only the f32 addition in global memory flushes subnormals.
  FloatCodec codec(t, type, type.bits == 32 && space != Space::Shared);
  llvm::SmallVector<Value *> sums;
  for (unsigned lane = 0; lane < type.lanes; ++lane)
    sums.push_back(codec.encode(t.b.CreateFAdd(codec.decode(t.extract(x, type.bits, lane)),
                                               codec.decode(t.extract(y, type.bits, lane)))));
  return t.pack(sums);
}

/// The value that an atomic leaves in memory. Its operands start at `first`.
Value *update(Translator &t, Type type, Space space, Value *old, size_t first) {
  auto &b = t.b;
  Value *x = t.read(first, type);
  Value *zero = Translator::like(x, 0);
  Value *one = Translator::like(x, 1);
  if (t.take("add"))
    return type.isFloat() ? addFloats(t, type, space, old, x) : b.CreateAdd(old, x);
  if (type.isFloat())
    t.refuse("unknown atomic operation");
  if (t.take("inc"))
    return b.CreateSelect(b.CreateICmpUGE(old, x), zero, b.CreateAdd(old, one));
  if (t.take("dec"))
    return b.CreateSelect(b.CreateOr(b.CreateIsNull(old), b.CreateICmpUGT(old, x)), x,
                          b.CreateSub(old, one));
  if (t.take("cas"))
    return b.CreateSelect(b.CreateICmpEQ(old, x), t.read(first + 1, type), old);
  if (t.take("exch"))
    return x;
  if (t.take("and"))
    return b.CreateAnd(old, x);
  if (t.take("or"))
    return b.CreateOr(old, x);
  if (t.take("xor"))
    return b.CreateXor(old, x);
  Value *oldIsLess = type.isSigned() ? b.CreateICmpSLT(old, x) : b.CreateICmpULT(old, x);
  if (t.take("min"))
    return b.CreateSelect(oldIsLess, old, x);
  if (t.take("max"))
    return b.CreateSelect(oldIsLess, x, old);
  t.refuse("unknown atomic operation");
}

template <bool ReturnsOld> void atomic(Translator &t) {
  Ordering ordering(t, /*isFence=*/false);
  Type type = t.takeType();
  Space space = t.takeSpace();
  if (type.width() < 16)
    t.refuse("the type does not suit");
  size_t address = ReturnsOld ? 1 : 0;
  Value *pointer = ordering.pointerTo(t.operand(address), space, Action::Atomic, type.width() / 8);
  Value *old = t.b.CreateLoad(t.b.getIntNTy(type.width()), pointer);
  t.b.CreateStore(update(t, type, space, old, address + 1), pointer);
  if (ReturnsOld)
    t.setResult(old);
}

uint32_t constantOperand(Translator &t, size_t index) {
  if (t.operand(index).kind != Operand::Integer)
    t.refuse("operand ", index + 1, " must be a constant");
  return t.operand(index).value;
}

void startCopy(Translator &t) {
  auto &b = t.b;
  bool bypassesL1 = t.requireOneOf({"ca", "cg"}) == 1;
  t.dropIf([](std::string_view modifier) {
    return llvm::is_contained({"L2::64B", "L2::128B", "L2::256B"}, modifier);
  });
  if (t.takeSpace() != Space::Shared || t.takeSpace() != Space::Global)
    t.refuse("it copies only from global to shared memory");
  uint32_t bytes = constantOperand(t, 2);
  if (bytes != 16 && (bypassesL1 || (bytes != 4 && bytes != 8)))
    t.refuse(bypassesL1 ? "it copies only 16 bytes" : "it copies 4, 8 or 16 bytes");
  Value *sourceBytes = b.getInt32(bytes);
  if (t.operandCount() > 3)
    sourceBytes = t.isPredicate(t.operand(3))
                      ? b.CreateSelect(t.read(3, ptx::kPredicate), b.getInt32(0), sourceBytes)
                      : t.read(3, ptx::kU32);
  t.addSite(t.siteOf(Action::Load, Space::Global, bytes));
  t.callHook(hooks::copyAsync, Action::CopyAsync,
             {t.addressIn(Space::Shared, t.operand(0), Space::Shared),
              t.addressIn(Space::Global, t.operand(1), Space::Global), sourceBytes},
             Space::Shared, bytes);
}

void copyAsync(Translator &t) {
  t.requireOneOf({"async"});
  if (t.take("commit_group")) {
    t.callHost(hooks::commitCopies, {t.thread()});
  } else if (t.take("wait_group")) {
    t.callHost(hooks::awaitCopies, {t.thread(), t.b.getInt32(constantOperand(t, 0))});
  } else if (t.take("wait_all")) {
    t.callHost(hooks::commitCopies, {t.thread()});
    t.callHost(hooks::awaitCopies, {t.thread(), t.b.getInt32(0)});
  } else {
    startCopy(t);
  }
}

void convertAddress(Translator &t) {
  t.requireOneOf({"u64"});
  uint64_t window = windowOf(t.takeSpace());
  t.setResult(t.b.CreateAdd(t.read(1, ptx::kU64), t.b.getInt64(t.take("to") ? -window : window)));
}

/// It changes nothing that a program can see.
void prefetch(Translator &t) {
  if (t.takeSpace() != Space::Global)
    t.refuse("it prefetches only global memory");
  t.requireOneOf({"L2"});
  t.addressIn(Space::Global, t.operand(0), Space::Global);
}

void fence(Translator &t) {
  Ordering ordering(t, /*isFence=*/true);
  ordering.acquire();
  ordering.release();
}

} // namespace

void addMemoryInstructions(InstructionSet &set) {
  set.general["mov"] = [](Translator &t) { t.setResult(t.read(1, t.takeType())); };
  set.general["ld"] = load;
  set.general["st"] = store;
  set.general["atom"] = atomic<true>;
  set.general["red"] = atomic<false>;
  set.general["cp"] = copyAsync;
  set.general["cvta"] = convertAddress;
  set.general["prefetch"] = prefetch;
  set.general["membar"] = fence;
  set.general["fence"] = fence;
}

} // namespace tcc::sim
