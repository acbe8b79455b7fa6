// A task has a block of rows and 32 columns, and a thread joins its neighbouring tasks. For each
// block of the sum, the right operand's panels lie in the second cache. Each *strip* of rows then
// stays in the first while it meets them all.
#include "Kernels.h"
#include "Math.h"
#include "Panels.h"

using namespace mlir;

namespace tcc::cpu {
namespace {

/// How a tile reaches the left operand.
enum class Left : uint8_t {
  /// Its terms are neighbours in memory, and of the compute type.
  InPlace,
  /// Each row of a strip is copied to be so.
  CopiedRows,
  /// Its rows are neighbours, as in a weight's gradient. A few strips are copied together.
  CopiedColumns,
};

class ContractionEmitter {
public:
  ContractionEmitter(Worker &worker, kernel::ContractionOp op)
      : worker(worker), b(worker.b), op(op), sizes(op.getSizes()), blocking(sizes),
        lhs(worker.arrayOf(op.getLhs())), rhs(worker.arrayOf(op.getRhs())),
        blockRows(chooseBlockRows()),
        tile(worker, computeTypeOf(lhs.element), min(sizes.rows, blockRows), sizes.columns),
        packer(worker, rhs, op.getRhsMap(), sizes, tile.width()), left(chooseLeft()),
        mostColumns(blocking.columns * (left == Left::CopiedColumns && op.getPacked() ? 2 : 1)),
        mostPanels(mostColumns / tile.width()),
        mostStrips(llvm::divideCeilSigned(blockRows, tile.rows)),
        stripsOfCopy(mostStrips <= 12 ? mostStrips : 8),
        hasOneBlock(blocking.tapBlocks * blocking.termBlocks == 1) {
    if (!op.getPacked())
      panels = worker.scratch(tile.type, blocking.columns * blocking.depth());
    sums = worker.scratch(tile.type, (hasOneBlock ? 1 : mostStrips * mostPanels) * tile.size());
    if (left == Left::CopiedColumns)
      copies = worker.scratch(tile.type, stripsOfCopy * (blocking.terms + 2) * rowsOfCopy());
    if (left == Left::CopiedRows)
      copies = worker.scratch(tile.type, blocking.taps * tile.rows * termsOfCopy());
    rowPointers =
        worker.scratch(LLVM::LLVMPointerType::get(b.getContext()), blocking.taps * tile.rows);
    liveTaps = worker.scratch(b.getI8Type(), blocking.taps);
  }

  void emit() {
    Expr rowBlocks = ceilDiv(sizes.rows, blockRows);
    Expr cycles = min(sizes.rows, blockRows) * (2 * sizes.taps * sizes.terms + 16);
    worker.forEachRun(
        sizes.batches * rowBlocks, ceilDiv(sizes.columns, Blocking::columnsPerTask),
        mostColumns / Blocking::columnsPerTask, cycles,
        [&](const Expr &line, const Expr &first, const Expr &count) {
          place.batch = worker.name(floorDiv(line, rowBlocks), sizes.batches);
          findSegment();
          firstRow = worker.name(mod(line, rowBlocks), rowBlocks) * blockRows;
          rows = worker.name(min(max(place(op.getRows()) - firstRow, 0), blockRows), blockRows + 1);
          int64_t panelsOfTask = Blocking::columnsPerTask / tile.width();
          firstPanel = first * panelsOfTask;
          numPanels = worker.name(
              min(count * panelsOfTask, ceilDiv(sizes.columns, tile.width()) - firstPanel),
              mostPanels + 1);
          worker.when(worker.holds(rows - 1), [&] { emitRun(); });
        });
  }

private:
  int64_t chooseBlockRows() const {
    constexpr int64_t unit = 6, fewest = 24; // Whole strips for AVX2.
    int64_t most = Blocking::mostRows;
    // With few tasks it is better to read the right operand again, or even to pack it again, than
    // to leave cores idle.
    int64_t enoughTasks = kernel::ContractionOp(op).getPacked() ? 16 : 4;
    if (int64_t tasks = (sizes.batches * ceilDiv(sizes.columns, Blocking::columnsPerTask)).hint();
        tasks > 0 && tasks < enoughTasks)
      most =
          std::clamp(llvm::divideCeilSigned(sizes.rows.hint() * tasks, enoughTasks * unit) * unit,
                     fewest, most);
    if (sizes.rows.range().max <= most)
      return std::max<int64_t>(sizes.rows.range().max, 1);
    if (!sizes.rows.isConstant())
      return most;
    int64_t blocks = llvm::divideCeilSigned(sizes.rows.hint(), most);
    return llvm::divideCeilSigned(sizes.rows.hint(), blocks * unit) * unit;
  }

  Left chooseLeft() {
    const Expr &position = op.getLhsMap().front();
    bool isContiguous = sizes.terms == 1 || strideAlong(position, kernel::termVariable) == 1;
    if (isContiguous && lhs.element == tile.type && !guardsTerms())
      return Left::InPlace;
    bool isTransposed =
        !isContiguous && sizes.taps == 1 && !skipsTaps() &&
        llvm::none_of(op.getLhsMap().drop_front(),
                      [](const Expr &guard) { return guard.dependsOn(kernel::rowVariable); }) &&
        strideAlong(position, kernel::rowVariable) == 1;
    return isTransposed ? Left::CopiedColumns : Left::CopiedRows;
  }

  bool guardsTerms() {
    return llvm::any_of(op.getLhsMap().drop_front(),
                        [](const Expr &guard) { return guard.dependsOn(kernel::termVariable); });
  }
  bool skipsTaps() { return op.getLhsMap().size() > 1 && !guardsTerms(); }
  int64_t rowsOfCopy() const { return static_cast<int64_t>(llvm::PowerOf2Ceil(tile.rows)); }
  int64_t termsOfCopy() const { return (llvm::divideCeilSigned(blocking.terms, 16) | 1) * 16; }

  void findSegment() {
    if (!op.getEnds())
      return;
    Expr whole = op.getDivided();
    auto endOf = [&](const Expr &segment) {
      Lanes stored = worker.load(worker.arrayOf(op.getEnds()), segment, 1,
                                 {segment, op.getSegments() - 1 - segment});
      Lanes all = worker.indices(whole, 1);
      Lanes end = select(worker.areInside(segment - op.getSegments(), 1), all, stored);
      return worker.variable(end.apply<arith::MaxSIOp>(0).apply<arith::MinSIOp>(all), whole + 1);
    };
    place.start = endOf(place.batch - 1);
    place.length = worker.name(max(endOf(place.batch) - place.start, 0), whole + 1);
  }

  void emitRun() {
    Expr depth = worker.name(place(op.getDepth()), sizes.terms + 1),
         termBlocks = blocking.termBlocks;
    if (op.getDepth() == sizes.terms)
      depth = sizes.terms;
    else if (termBlocks != 1)
      termBlocks = worker.name(max(ceilDiv(depth, blocking.terms), 1) - 1, termBlocks) + 1;
    Expr blocks = blocking.tapBlocks * termBlocks, strips = ceilDiv(rows, tile.rows);
    worker.forEach(blocks, [&](const Expr &number) {
      SumBlock block(worker, blocking, sizes.taps, depth, termBlocks, number);
      if (op.getPacked())
        panels = packedPanels(number, firstPanel);
      else
        packer.pack(place, block, firstPanel, numPanels, panels);
      // What this thread will probably work on next.
      Expr isLast = worker.name(floorDiv(number + 1, blocks), 2);
      nextBlock = worker.name((1 - isLast) * (number + 1), blocks);
      nextPanel =
          worker.name(firstPanel + isLast * numPanels, ceilDiv(sizes.columns, tile.width()) + 1);
      worker.forEach(strips, [&](const Expr &strip) {
        if (left == Left::CopiedColumns)
          worker.when(worker.holds(-mod(strip, stripsOfCopy)),
                      [&] { copyColumns(block, strip, min(strips - strip, stripsOfCopy)); });
        else
          findRows(block, strip);
        worker.forEach(numPanels, [&](const Expr &panel) {
          Values totals = multiply(block, strip, panel);
          Array own =
              worker.offset(sums, hasOneBlock ? 0 : (strip * mostPanels + panel) * tile.size());
          if (!hasOneBlock)
            totals = worker.orElse(worker.holds(number - 1), totals,
                                   [&] { return tile.plus(totals, own, tile.width()); });
          worker.when(worker.holds(blocks - 2 - number),
                      [&] { tile.store(totals, own, tile.width()); });
          worker.when(worker.holds(number + 1 - blocks),
                      [&] { finish(totals, own, strip, panel); });
        });
      });
    });
  }

  Array packedPanels(const Expr &block, const Expr &panel) {
    bool isShared = llvm::none_of(op.getRhsMap(),
                                  [](const Expr &e) { return e.dependsOn(kernel::batchVariable); });
    return worker.offset(rhs, (isShared ? 0 : place.batch * blocking.packedElements()) +
                                  (block * blocking.paddedColumns + panel * tile.width()) *
                                      blocking.depth());
  }

  /// Past the last row a strip repeats that one.
  void findRows(const SumBlock &block, const Expr &strip) {
    if (skipsTaps())
      worker.store(worker.zeros(b.getI8Type(), 1), liveTaps, Worker::lane(blocking.taps),
                   blocking.taps);
    worker.forEach(tile.rows, [&](const Expr &row) {
      Place own = place;
      own.row = worker.name(firstRow + min(strip * tile.rows + row, rows - 1), sizes.rows);
      own.term = block.firstTerm;
      worker.forEach(block.taps, [&](const Expr &tap) {
        own.tap = block.firstTap + tap;
        Expr slot = tap * tile.rows + row;
        Value isReal = skipsTaps() ? worker.holds(own(op.getLhsMap().drop_front())) : Value();
        if (left == Left::CopiedRows)
          worker.when(isReal, [&] { copyRow(own, block, slot * termsOfCopy()); });
        Array terms = left == Left::InPlace
                          ? worker.offset(lhs, own(op.getLhsMap().front()), isReal)
                          : worker.offset(copies, slot * termsOfCopy(), isReal);
        worker.store(terms.pointer, rowPointers, slot);
        if (skipsTaps()) {
          Lanes live = worker.load(liveTaps, tap);
          worker.store(isReal ? live | Lanes(b, isReal).to<arith::ExtUIOp>(b.getI8Type())
                              : live.like(1),
                       liveTaps, tap);
        }
      });
    });
  }

  void copyRow(Place own, const SumBlock &block, const Expr &to) {
    worker.forEach(ceilDiv(block.terms, tile.lanes), [&](const Expr &vector) {
      Expr term = vector * tile.lanes + Worker::lane(tile.lanes);
      own.term = block.firstTerm + term;
      Shape guards = guardsTerms() ? own(op.getLhsMap().drop_front()) : Shape();
      guards.push_back(block.terms - 1 - term);
      Lanes elements = worker.load(lhs, own(op.getLhsMap().front()), tile.lanes, guards);
      worker.store(widen(worker.isa, elements, lhs.element), copies, to + term, tile.lanes);
    });
  }

  Expr placeOfCopy(const Expr &strip, const Expr &term) const {
    return (strip * (blocking.terms + 2) + term) * rowsOfCopy();
  }

  void copyColumns(const SumBlock &block, const Expr &firstStrip, const Expr &strips) {
    int64_t lanes = rowsOfCopy();
    Expr remaining = rows - firstStrip * tile.rows;
    // Only the last strips need a mask.
    Expr whole = worker.name(min(max(floorDiv(remaining - lanes, tile.rows) + 1, 0), strips),
                             stripsOfCopy + 1);
    worker.forEach(block.terms, [&](const Expr &term) {
      Place own = place;
      own.term = worker.name(block.firstTerm + term, sizes.terms);
      own.row = firstRow + firstStrip * tile.rows;
      Array start = worker.offset(lhs, own(op.getLhsMap().front()),
                                  worker.holds(own(op.getLhsMap().drop_front())));
      for (bool isMasked : {false, true}) {
        worker.forEach(isMasked ? whole : 0, isMasked ? strips : whole, {},
                       [&](const Expr &strip, const Values &) {
                         Expr row = strip * tile.rows + Worker::lane(lanes);
                         Lanes elements = worker.load(
                             start, row, lanes, isMasked ? Shape{remaining - 1 - row} : Shape());
                         worker.store(widen(worker.isa, elements, lhs.element), copies,
                                      placeOfCopy(strip, term) + Worker::lane(lanes), lanes);
                         return Values();
                       });
      }
    });
  }

  Values multiply(const SumBlock &block, const Expr &strip, const Expr &panel) {
    constexpr int64_t mostLinesAtOnce = 24, fewElements = 128 << 10;
    int64_t strips = std::max<int64_t>(
        llvm::divideCeilSigned(std::min(sizes.rows.hint(), blockRows), tile.rows), 1);
    if (int64_t lines = llvm::divideCeilSigned(blocking.terms, strips);
        !op.getPacked() && packer.canPrefetch() && worker.isa.isModern &&
        lines <= mostLinesAtOnce &&
        (sizes.batches * sizes.columns * sizes.terms).hint() > fewElements)
      packer.prefetch(place, nextBlock * blocking.terms, nextPanel + panel, strip * lines, lines);

    return worker.forEach(0, block.taps, tile.zeros(), [&](const Expr &tap, const Values &before) {
      Expr within = (panel * blocking.taps + tap) * (blocking.terms * tile.width());
      SmallVector<Tile::Ahead, 1> ahead;
      if (op.getPacked())
        ahead.push_back(tile.shareOf(worker.offset(packedPanels(nextBlock, nextPanel), within),
                                     blocking.terms, strip, strips));
      return worker.orElse(
          skipsTaps() ? Value(worker.load(liveTaps, tap) > 0) : Value(), before, [&] {
            SmallVector<Array> starts;
            for (int64_t row : llvm::seq(tile.rows))
              starts.push_back(
                  left == Left::CopiedColumns
                      ? worker.offset(copies, placeOfCopy(mod(strip, stripsOfCopy), 0) + row)
                      : Array{worker.load(rowPointers, tap * tile.rows + row), tile.type});
            int64_t stride = left == Left::CopiedColumns ? rowsOfCopy() : 1;
            return tile.multiply(
                before, block.terms,
                [&](int64_t row, const Expr &term) {
                  return worker.load(starts[row], term * stride);
                },
                worker.offset(panels, within), tile.width(), ahead);
          });
    });
  }

  void finish(const Values &totals, Array own, const Expr &strip, const Expr &panel) {
    int64_t width = tile.width();
    Expr first = worker.name(firstPanel + panel, ceilDiv(sizes.columns, width)) * width,
         whole = floorDiv(sizes.columns, width);
    Expr ownRows = min(rows - strip * tile.rows, tile.rows);
    auto placeOf = [&](const Expr &row, const Expr &columns) {
      Place at = place;
      at.row = worker.name(firstRow + strip * tile.rows + row, sizes.rows);
      at.column = columns;
      return at(op.getResultMap());
    };
    auto throughMemory = [&](const Expr &from) {
      tile.store(totals, own, width);
      emitEpilogue(worker, op, own, ownRows, width, from, sizes.columns, placeOf);
    };
    if (!worker.isa.isModern || !hasShortEpilogue(op) || whole == 0)
      return throughMemory(first);
    bool isRagged = mod(sizes.columns, width) != 0;
    worker.when(isRagged ? worker.holds(whole * width - 1 - first) : Value(), [&] {
      Expr columns =
          worker.variable(worker.value(firstPanel + panel), whole) * width + Worker::lane(width);
      for (int64_t row : llvm::seq(tile.rows))
        worker.when(row == 0 ? Value() : worker.holds(ownRows - 1 - row), [&] {
          emitEpilogue(worker, op, placeOf(row, columns), tile.rowOf(totals, row));
        });
    });
    if (isRagged)
      worker.when(worker.holds(first - whole * width), [&] { throughMemory(whole * width); });
  }

  Worker &worker;
  ImplicitLocOpBuilder &b;
  kernel::ContractionOp op;
  kernel::ContractionSizes sizes;
  Blocking blocking;
  Array lhs, rhs;
  int64_t blockRows;
  Tile tile;
  Packer packer;
  Left left;
  /// Of a run. A wider one repays the copy of a transposed operand.
  int64_t mostColumns;
  int64_t mostPanels, mostStrips, stripsOfCopy;
  bool hasOneBlock;
  /// The panels of the block at hand, and the tiles that wait for later blocks.
  Array panels, sums;
  /// Of the strip at hand: where each row starts for each tap, and whether any is not padding.
  Array copies, rowPointers, liveTaps;
  /// Of the run at hand.
  Place place;
  Expr firstRow, rows, firstPanel, numPanels, nextBlock, nextPanel;
};

} // namespace

void emitContraction(Worker &worker, kernel::ContractionOp op) {
  ContractionEmitter(worker, op).emit();
}

} // namespace tcc::cpu
