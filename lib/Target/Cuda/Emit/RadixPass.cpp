// One digit of a least-significant-digit radix sort. Each warp owns a run of neighbouring keys, and
// has a counter for each digit. The counters first count its keys, and then say where the next key
// with that digit goes. Only integers are added, so the order of the atomics changes nothing.
#include "Spaces.h"
#include "ThreadGroup.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using tcc::kernel::RadixPassOp;

namespace tcc::emit {
namespace {

constexpr int64_t warps = RadixPassOp::threads / warpSize;

class RadixPassEmitter {
public:
  RadixPassEmitter(Thread &thread, RadixPassOp op)
      : thread(thread), b(thread.b), op(op), length(op.getLength()),
        digits(int64_t(1) << op.getBits()),
        counter(prim::scalarType(op.getContext(), RadixPassOp::counterType(length))),
        counters(thread.sharedArray(counter, warps * digits)),
        warp(floorDiv(thread.threadId(), warpSize)), lane(mod(thread.threadId(), warpSize)) {
    Index at = delinearize(thread.blockId(), {op.getRows(), op.getBlocks()});
    row = thread.variable(thread.value(at[0]), op.getRows());
    block = thread.variable(thread.value(at[1]), op.getBlocks());
    Expr run = ceilDiv(length, op.getBlocks() * RadixPassOp::threads) * warpSize;
    begin = thread.variable(thread.value(min((block * warps + warp) * run, length)), length + 1);
    end = thread.variable(thread.value(min(begin + run, length)), length + 1);
  }

  void emit() {
    count();
    Value hasDigit = thread.holds(digits - 1 - thread.threadId());
    if (!op.movesKeys())
      return thread.when(hasDigit, [&] {
        thread.store(sumOf(countsOfWarps()), thread.pointerTo(op.getCounts()), countOf(block));
      });
    turnCountsIntoPlaces(hasDigit);
    thread.loop(begin, end, warpSize, {}, [&](const Expr &first, const Values &) {
      move(first + lane);
      return Values();
    });
  }

private:
  Value constant(int64_t number, Type type) { return prim::scalarConstant(b, type, number); }
  Value add(Value x, Value y) { return arith::AddIOp::create(b, x, y); }
  Value sumOf(Values terms) { return combinePairwise(b, kernel::Combiner::Sum, std::move(terms)); }
  /// For a number that is not negative.
  Value resized(Value x, Type type) {
    if (x.getType().getIntOrFloatBitWidth() < type.getIntOrFloatBitWidth())
      return arith::ExtUIOp::create(b, type, x);
    return x.getType() == type ? x : arith::TruncIOp::create(b, type, x);
  }

  Value loadFromRow(Value buffer, const Expr &position) {
    return thread.load(thread.pointerTo(buffer), elementOf(buffer), row * length + position)
        .front();
  }

  Value digitOf(Value key) {
    Value offset = arith::SubIOp::create(b, key, constant(op.getLeast(), key.getType()));
    Value high = arith::ShRUIOp::create(b, offset, constant(op.getShift(), key.getType()));
    return arith::AndIOp::create(b, resized(high, b.getI32Type()),
                                 constant(digits - 1, b.getI32Type()));
  }
  Expr counterOf(Value digit) { return warp * digits + thread.variable(digit, digits); }

  void count() {
    thread.loop(thread.threadId(), warps * digits, RadixPassOp::threads, {},
                [&](const Expr &index, const Values &) {
                  thread.store(constant(0, counter), counters, index);
                  return Values();
                });
    thread.barrier();
    thread.loop(begin + lane, end, warpSize, {}, [&](const Expr &position, const Values &) {
      thread.increment(counters, counter, counterOf(digitOf(loadFromRow(op.getKeys(), position))));
      return Values();
    });
    thread.barrier();
  }

  // From here until the keys move, thread d looks after digit d.

  Expr ownDigit() { return mod(thread.threadId(), digits); }
  Expr countOf(const Expr &someBlock) {
    return (row * op.getBlocks() + someBlock) * digits + ownDigit();
  }

  Values countsOfWarps() {
    return llvm::map_to_vector<8>(llvm::seq(warps), [&](int64_t other) {
      return thread.load(counters, counter, other * digits + ownDigit()).front();
    });
  }

  /// How often the digit is in the row, and in its blocks before this one.
  Values countsOfRow() {
    Value zero = constant(0, counter);
    if (!op.getCounts())
      return {sumOf(countsOfWarps()), zero};
    return thread.loop(
        0, op.getBlocks(), 1, {zero, zero}, [&](const Expr &other, Values sums) -> Values {
          Value own =
              thread.load(thread.pointerTo(op.getCounts()), counter, countOf(other)).front();
          return {add(sums[0], own),
                  add(sums[1], thread.choose(thread.holds(block - 1 - other), own, zero))};
        });
  }

  Value sumOverEarlierThreads(Value own) {
    auto [upToHere, ofWarp] =
        ThreadGroup(thread, warpSize, /*interleaved=*/false)
            .scan({own}, [&](const Values &x, const Values &y) { return Values{add(x[0], y[0])}; });
    Value totals = thread.sharedArray(counter, warps);
    thread.when(thread.holds(-lane), [&] { thread.store(ofWarp, totals, warp); });
    thread.barrier();
    Value inWarp = arith::SubIOp::create(b, upToHere[0], own);
    return thread.loop(0, warp, 1, {inWarp}, [&](const Expr &earlier, Values sum) {
      return Values{add(sum[0], thread.load(totals, counter, earlier).front())};
    })[0];
  }

  void turnCountsIntoPlaces(Value hasDigit) {
    Values counts = thread.orZeros(hasDigit, {counter, counter}, [&] { return countsOfRow(); });
    Value place = add(sumOverEarlierThreads(counts[0]), counts[1]);
    thread.when(hasDigit, [&] {
      Values ofWarps = countsOfWarps();
      for (int64_t other : llvm::seq(warps)) {
        thread.store(place, counters, other * digits + ownDigit());
        place = add(place, ofWarps[other]);
      }
    });
    thread.barrier();
  }

  /// The lanes with one digit take neighbouring places in their order, which makes the sort stable.
  void move(const Expr &position) {
    Type word = b.getI32Type();
    Value allLanes = constant(-1, word), exists = thread.holds(end - 1 - position);
    Expr source = thread.clamp(position, length);
    Value key = loadFromRow(op.getKeys(), source), digit = digitOf(key);
    Value peers = NVVM::MatchSyncOp::create(
        b, word, allLanes, thread.choose(exists, digit, allLanes), NVVM::MatchSyncKind::any);
    auto countLanes = [&](Value lanes) {
      return resized(LLVM::CtPopOp::create(b, word, lanes), counter);
    };
    Value rank = countLanes(arith::AndIOp::create(b, peers, NVVM::LaneMaskLtOp::create(b, word)));

    Expr own = counterOf(digit);
    Value first = thread.load(counters, counter, own).front();
    NVVM::SyncWarpOp::create(b, allLanes);
    thread.when(exists, [&] {
      thread.when(arith::CmpIOp::create(b, arith::CmpIPredicate::eq, rank, constant(0, counter)),
                  [&] { thread.store(add(first, countLanes(peers)), counters, own); });
      Expr place = row * length + thread.variable(add(first, rank), length);
      if (op.getSorted())
        thread.store(key, thread.pointerTo(op.getSorted()), place);
      if (Value order = op.getSortedOrder()) {
        Value before = op.getOrder() ? loadFromRow(op.getOrder(), source) : thread.value(source);
        thread.store(resized(before, elementOf(order)), thread.pointerTo(order), place);
      }
    });
    NVVM::SyncWarpOp::create(b, allLanes);
  }

  Thread &thread;
  ImplicitLocOpBuilder &b;
  RadixPassOp op;
  Expr length;
  int64_t digits;
  Type counter;
  Value counters;
  Expr warp, lane;
  /// The block's place, and the positions of the warp's keys in their row.
  Expr row, block, begin, end;
};

} // namespace

void emitRadixPass(Thread &thread, RadixPassOp op) { RadixPassEmitter(thread, op).emit(); }

} // namespace tcc::emit
