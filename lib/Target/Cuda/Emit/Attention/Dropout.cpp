#include "Dropout.h"

#include "Emit/Philox.h"

#include <cmath>

using namespace mlir;

namespace tcc::emit::attention {

Dropout::Dropout(Block &block)
    : block(block), probability(block.op.getDropout().convertToDouble()) {
  kernel::TensorOp state = block.op.find(Role::State);
  if (!state)
    return;
  Thread &thread = block.thread;
  auto read = [&](int64_t index) {
    return thread.load(thread.pointerTo(state.getBuffer()), thread.b.getI64Type(),
                       state.getOffset() + index * state.getStrides()[0])[0];
  };
  seed = read(0);
  offset = read(1);
}

Square Dropout::draw(const Step &step, const Expr &query, const Expr &key) {
  Warp &warp = block.warp;
  Expr head = step.batch * block.op.getHeads() + step.head;
  Expr row = head * ceilDiv(block.op.getQueries(), square) + floorDiv(query, square);
  Expr number = row * ceilDiv(block.op.getKeys(), square) + floorDiv(key, square);
  Square words = philox(
      warp.b, seed, block.thread.value(number * warpSize + warp.lane, warp.b.getI64Type()), offset);
  if (!block.isTransposed)
    return words;
  return {warp.transposeMatrix(words[0]), warp.transposeMatrix(words[2]),
          warp.transposeMatrix(words[1]), warp.transposeMatrix(words[3])};
}

Fragments Dropout::kept(const Step &step) {
  Warp &warp = block.warp;
  int64_t rows = block.tiling.rowsPerWarp, columns = block.tiling.columns;
  Fragments result{rows / 8, columns / 4, Values(rows * columns / warpSize)};
  if (!seed)
    return result;
  Value threshold = warp.word(std::llround(probability * 65536));
  Step own = block.ofWarp(step);
  for (int64_t column = 0; column < columns; column += square) {
    for (int64_t row = 0; row < rows; row += square) {
      auto [query, key] = block.isTransposed ? std::pair(column, row) : std::pair(row, column);
      Square words = draw(step, own.firstQuery + query, own.firstKey + key);
      for (int64_t n : llvm::seq<int64_t>(8)) {
        Value word = words[n / 2];
        Value bits = n % 2 ? Value(arith::ShRUIOp::create(warp.b, word, warp.word(16)))
                           : Value(arith::AndIOp::create(warp.b, word, warp.word(0xffff)));
        result.at(row / 8 + n / 2 % 2, column / 4 + n / 4 * 2 + n % 2) =
            arith::CmpIOp::create(warp.b, arith::CmpIPredicate::uge, bits, threshold);
      }
    }
  }
  return result;
}

} // namespace tcc::emit::attention
