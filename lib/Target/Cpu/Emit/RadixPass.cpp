// One digit of a counting sort. A task has one block of a row's keys.
#include "Kernels.h"

using namespace mlir;

namespace tcc::cpu {

void emitRadixPass(Worker &worker, kernel::RadixPassOp op) {
  ImplicitLocOpBuilder &b = worker.b;
  Type word = b.getI64Type();
  Expr length = op.getLength(), blocks = op.getBlocks(), run = ceilDiv(length, blocks);
  int64_t digits = int64_t(1) << op.getBits();
  Array counters = worker.scratch(word, digits);
  auto resized = [](Lanes x, Type type) {
    if (x.element() == type)
      return x;
    return type.isInteger(64) ? x.to<arith::ExtUIOp>(type) : x.to<arith::TruncIOp>(type);
  };
  auto write = [&](Lanes x, Value buffer, const Expr &index) {
    worker.store(resized(x, emit::elementOf(buffer)), worker.arrayOf(buffer), index);
  };

  worker.forEachRun(
      op.getRows(), blocks, 1, 8 * run + 2 * digits,
      [&](const Expr &row, const Expr &block, const Expr &) {
        auto countOf = [&](const Expr &someBlock, const Expr &digit) {
          return (row * blocks + someBlock) * digits + digit;
        };
        // Each key gets the value of its digit's counter, which then goes up.
        auto forEachKey = [&](function_ref<void(const Expr &, Lanes, Lanes)> body) {
          worker.forEach(block * run, min((block + 1) * run, length), {},
                         [&](const Expr &position, const Values &) {
                           Lanes key =
                               worker.load(worker.arrayOf(op.getKeys()), row * length + position);
                           Lanes least(b, worker.value(op.getLeast(), key.element()));
                           Lanes high =
                               resized((key - least) >> static_cast<int>(op.getShift()), word);
                           Expr digit = worker.variable(high & (digits - 1), digits);
                           Lanes counter = worker.load(counters, digit);
                           worker.store(counter + 1, counters, digit);
                           body(position, key, counter);
                           return Values();
                         });
        };
        if (!op.movesKeys() || !op.getCounts()) {
          worker.forEach(
              digits, [&](const Expr &digit) { worker.store(worker.value(0), counters, digit); });
          forEachKey([](const Expr &, Lanes, Lanes) {});
        }
        if (!op.movesKeys())
          return worker.forEach(digits, [&](const Expr &digit) {
            write(worker.load(counters, digit), op.getCounts(), countOf(block, digit));
          });

        worker.forEach(
            0, digits, {worker.value(0)}, [&](const Expr &digit, const Values &ofSmaller) {
              return worker.forEach(
                  0, blocks, ofSmaller, [&](const Expr &other, Values place) -> Values {
                    Lanes count = op.getCounts() ? worker.load(worker.arrayOf(op.getCounts()),
                                                               countOf(other, digit))
                                                 : worker.load(counters, digit);
                    worker.store(place[0], counters, digit, 1, {other - block, block - other});
                    return {Lanes(b, place[0]) + resized(count, word)};
                  });
            });
        forEachKey([&](const Expr &position, Lanes key, Lanes counter) {
          Expr place = row * length + worker.variable(counter, length);
          if (op.getSorted())
            write(key, op.getSorted(), place);
          if (op.getSortedOrder())
            write(op.getOrder()
                      ? worker.load(worker.arrayOf(op.getOrder()), row * length + position)
                      : worker.indices(position, 1),
                  op.getSortedOrder(), place);
        });
      });
}

} // namespace tcc::cpu
