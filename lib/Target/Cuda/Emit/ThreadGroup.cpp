#include "ThreadGroup.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using tcc::kernel::Combiner;

namespace tcc::emit {

/// Exchanges a value of any type within groups of `width` threads, a word at a time.
static Value shuffle(ImplicitLocOpBuilder &b, NVVM::ShflKind kind, Value value, int64_t distance,
                     int64_t width = warpSize) {
  Type type = value.getType();
  Type word = b.getI32Type();
  auto constant = [&](int64_t number, Type of) -> Value {
    return arith::ConstantIntOp::create(b, of, number);
  };
  auto exchange = [&](Value part) -> Value {
    int64_t groupAndClamp =
        (warpSize - width) << 8 | (kind == NVVM::ShflKind::up ? 0 : warpSize - 1);
    return NVVM::ShflOp::create(b, part.getType(), constant(-1, word), part,
                                constant(distance, word), constant(groupAndClamp, word), kind,
                                UnitAttr());
  };
  unsigned bits = type.getIntOrFloatBitWidth();
  if (bits == 32)
    return exchange(value);
  Type integer = b.getIntegerType(bits);
  Value raw = b.createOrFold<arith::BitcastOp>(integer, value);
  if (bits < 32) {
    raw = arith::TruncIOp::create(b, integer, exchange(arith::ExtUIOp::create(b, word, raw)));
  } else {
    auto half = [&](Value wide) -> Value {
      return arith::ExtUIOp::create(b, integer, exchange(arith::TruncIOp::create(b, word, wide)));
    };
    Value shift = constant(32, integer);
    Value high = arith::ShLIOp::create(b, half(arith::ShRUIOp::create(b, raw, shift)), shift);
    raw = arith::OrIOp::create(b, high, half(raw));
  }
  return b.createOrFold<arith::BitcastOp>(type, raw);
}

ThreadGroup::ThreadGroup(Thread &thread, int64_t size, bool interleaved)
    : thread(thread), members(size), stride(interleaved ? groupsPerBlock() : 1) {}

Expr ThreadGroup::number() const {
  return stride > 1 ? mod(thread.threadId(), stride) : floorDiv(thread.threadId(), members);
}

Expr ThreadGroup::member() const { return mod(floorDiv(thread.threadId(), stride), members); }

void ThreadGroup::reduceInWarp(Partial &partial, int64_t count, int64_t step) {
  for (int64_t distance = 1; distance < count; distance *= 2)
    partial.value =
        combine(thread.b, partial.combiner, partial.value,
                shuffle(thread.b, NVVM::ShflKind::bfly, partial.value, distance * step));
}

void ThreadGroup::reduce(MutableArrayRef<Partial> partials) {
  int64_t inWarp = std::clamp<int64_t>(warpSize / stride, 1, members);
  for (Partial &partial : partials)
    reduceInWarp(partial, inWarp, stride);
  int64_t parts = members / inWarp;
  if (parts == 1 || partials.empty())
    return;

  // Each partial has its own array, so one barrier serves them all. A caller that loops over
  // this must add another before the arrays are written again.
  auto slot = [&](const Expr &part) { return part * groupsPerBlock() + number(); };
  Values arrays;
  for (const Partial &partial : partials)
    arrays.push_back(thread.sharedArray(partial.value.getType(), parts * groupsPerBlock()));
  thread.when(thread.holds(-mod(member(), inWarp)), [&] {
    for (auto [partial, array] : llvm::zip_equal(partials, arrays))
      thread.store(partial.value, array, slot(floorDiv(member(), inWarp)));
  });
  thread.barrier();
  // The members in a warp take neighbouring parts. If they are too few, they go round again.
  int64_t atOnce = std::min(inWarp, parts);
  for (auto [partial, array] : llvm::zip_equal(partials, arrays)) {
    Values rounds;
    for (int64_t first = 0; first < parts; first += atOnce) {
      partial.value =
          thread.load(array, partial.value.getType(), slot(first + mod(member(), atOnce)))[0];
      reduceInWarp(partial, atOnce, stride);
      rounds.push_back(partial.value);
    }
    partial.value = combinePairwise(thread.b, partial.combiner, rounds);
  }
}

void ThreadGroup::reduceAcrossWarp(MutableArrayRef<Partial> partials) {
  for (Partial &partial : partials)
    reduceInWarp(partial, warpSize / members, members);
}

std::pair<Values, Values> ThreadGroup::scan(Values own, Join join) {
  auto fromMember = [&](NVVM::ShflKind kind, int64_t which) {
    return llvm::map_to_vector<8>(
        own, [&](Value x) { return shuffle(thread.b, kind, x, which, members); });
  };
  for (int64_t distance = 1; distance < members; distance *= 2) {
    Values joined = join(fromMember(NVVM::ShflKind::up, distance), own);
    for (auto [value, next] : llvm::zip_equal(own, joined))
      value = thread.choose(thread.holds(member() - distance), next, value);
  }
  return {own, members == 1 ? own : fromMember(NVVM::ShflKind::idx, members - 1)};
}

} // namespace tcc::emit
