#include "Memory.h"

#include "tcc/Runtime/Abi.h"

#include <numeric>

using namespace mlir;

namespace tcc::plan {
namespace {

constexpr int64_t alignment = abi::workspaceAlignment;

/// An upper bound without negative terms, so that a sum of such sizes is plainly not negative.
/// It also lets [batch, length - 1] share an arena with [batch, length].
Expr withoutNegativeTerms(const Expr &size) {
  Expr bound = std::max<int64_t>(size.constantTerm(), 0);
  for (const Term &term : size.terms())
    bound = bound + max(Expr::fromTerms({term}, 0), 0);
  return bound;
}

struct Slot {
  Lifetime life;
  int64_t count;
  int64_t start = 0;
};

/// A range of an arena, and the buffers that take turns in exactly that range.
struct Place {
  int64_t begin, end;
  /// The first and last step of each, in order. No two overlap.
  SmallVector<std::pair<int64_t, int64_t>, 1> turns;

  auto *firstTurnFrom(int64_t step) {
    return llvm::partition_point(turns, [&](const auto &turn) { return turn.second < step; });
  }

  bool isTakenDuring(const Lifetime &life) {
    auto *turn = firstTurnFrom(life.first);
    return turn != turns.end() && turn->first <= life.last;
  }
};

/// Places the largest first, each in the lowest gap among those that are live with it. Buffers of
/// equal size reuse places, so the search grows with the peak and not with the program.
int64_t pack(MutableArrayRef<Slot> slots) {
  auto bySize = llvm::to_vector(llvm::make_pointer_range(slots));
  llvm::stable_sort(bySize, [](Slot *a, Slot *b) { return a->count > b->count; });

  int64_t extent = 0;
  std::vector<Place> places; // In order of begin, then of end.
  for (Slot *slot : bySize) {
    for (Place &place : places) {
      if (slot->start + slot->count <= place.begin)
        break;
      if (place.end > slot->start && place.isTakenDuring(slot->life))
        slot->start = place.end;
    }
    std::pair range(slot->start, slot->start + slot->count);
    auto place = llvm::partition_point(
        places, [&](const Place &other) { return std::pair(other.begin, other.end) < range; });
    if (place == places.end() || std::pair(place->begin, place->end) != range)
      place = places.insert(place, {range.first, range.second});
    place->turns.insert(place->firstTurnFrom(slot->life.first),
                        {slot->life.first, slot->life.last});
    extent = std::max(extent, range.second);
  }
  return extent;
}

} // namespace

Footprint footprintOf(Value buffer) {
  Expr bytes = bytesOf(buffer);
  auto units = [](int64_t size) { return llvm::divideCeilSigned(size, alignment); };
  if (auto constant = bytes.asConstant())
    return {alignment, units(*constant)};

  bytes = withoutNegativeTerms(bytes);
  int64_t factor = bytes.constantTerm();
  for (const Term &term : bytes.terms())
    factor = std::gcd(factor, term.coefficient);
  // Rounding up a factor this large wastes at most a sixteenth.
  if (factor != 0 && (factor % alignment == 0 || factor >= 16 * alignment))
    return {floorDiv(bytes, factor) * alignment, units(factor)};
  return {ceilDiv(bytes, alignment) * alignment, 1};
}

std::vector<Lifetime> lifetimesIn(ArrayRef<func::FuncOp> entries, Side side) {
  std::vector<Lifetime> lifetimes;
  DenseMap<Value, size_t> indexOf;
  int64_t time = 0;
  auto visit = [&](Step step) {
    for (Value operand : step->getOperands()) {
      auto buffer = operand.getDefiningOp<TemporaryOp>();
      if (!buffer || buffer.getOnHost() != (side == Side::Host))
        continue;
      auto [index, isNew] = indexOf.try_emplace(operand, lifetimes.size());
      if (isNew)
        lifetimes.push_back({buffer, time, time});
      lifetimes[index->second].last = time;
    }
    ++time;
  };
  for (func::FuncOp entry : entries)
    entry.walk(visit);
  return lifetimes;
}

Expr placeTemporaries(ArrayRef<func::FuncOp> entries, Side side) {
  auto precedes = [](const Expr &a, const Expr &b) { return compareStructure(a, b) < 0; };
  std::map<Expr, std::vector<Slot>, decltype(precedes)> arenas;
  for (Lifetime life : lifetimesIn(entries, side))
    if (Footprint footprint = footprintOf(life.buffer); footprint.count > 0)
      arenas[footprint.unit].push_back({life, footprint.count});

  Expr base = 0;
  for (auto &[unit, slots] : arenas) {
    int64_t extent = pack(slots);
    for (Slot &slot : slots)
      slot.life.buffer.setOffset(base + unit * slot.start);
    base = base + unit * extent;
  }
  return base;
}

} // namespace tcc::plan
