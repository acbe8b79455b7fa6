#include "Panels.h"

#include "Kernels.h"
#include "Math.h"

using namespace mlir;

namespace tcc::cpu {

Expr Place::operator()(const Expr &map) const {
  return joinRemainders(map.substitute([&](const Atom &symbol) {
    return StringSwitch<std::optional<Expr>>(symbol.name)
        .Case(kernel::batchVariable, batch)
        .Case(kernel::rowVariable, row)
        .Case(kernel::columnVariable, column)
        .Case(kernel::tapVariable, tap)
        .Case(kernel::termVariable, term)
        .Case(kernel::startVariable, start)
        .Case(kernel::lengthVariable, length)
        .Default(std::nullopt);
  }));
}

Shape Place::operator()(ShapeRef maps) const {
  return llvm::map_to_vector<4>(maps, [&](const Expr &map) { return (*this)(map); });
}

std::optional<Expr> strideAlong(const Expr &position, StringRef variable) {
  Expr stride = position.substitute(variable, Expr::symbol(variable) + 1) - position;
  return stride.dependsOn(variable) ? std::nullopt : std::optional(stride);
}

SumBlock::SumBlock(Worker &worker, const Blocking &blocking, const Expr &allTaps, const Expr &depth,
                   const Expr &termBlocks, const Expr &number) {
  bool hasOneTapBlock = blocking.tapBlocks == 1;
  firstTap = hasOneTapBlock
                 ? 0
                 : worker.name(floorDiv(number, termBlocks), blocking.tapBlocks) * blocking.taps;
  firstTerm =
      (hasOneTapBlock ? number : worker.name(mod(number, termBlocks), termBlocks)) * blocking.terms;
  taps = worker.name(min(allTaps - firstTap, blocking.taps), blocking.taps + 1);
  // The tile then needs no loop for the terms that its steps leave over.
  int64_t unit = mod(depth, 4) == 0 ? 4 : 1;
  terms = unit * worker.name(floorDiv(min(depth - firstTerm, blocking.terms), unit),
                             blocking.terms / unit + 1);
}

Packer::Packer(Worker &worker, Array source, ShapeRef map, const kernel::ContractionSizes &sizes,
               int64_t width)
    : worker(worker), source(source), map(map), sizes(sizes), blocking(sizes), width(width),
      alongColumns(strideAlong(map.front(), kernel::columnVariable)),
      alongTerms(strideAlong(map.front(), kernel::termVariable)) {}

void Packer::store(Value elements, Array to, const Expr &index, int64_t lanes) const {
  if (to.element != source.element)
    elements = widen(worker.isa, Lanes(worker.b, elements), source.element);
  worker.store(elements, to, index + Worker::lane(lanes), lanes);
}

/// Past the last column it repeats that one.
void Packer::transposePanel(Place place, const SumBlock &block, const Expr &firstColumn,
                            Array to) const {
  int64_t lanes = std::min<int64_t>(width, worker.isa.isModern ? 8 : 4);
  worker.forEach(width / lanes, [&](const Expr &part) {
    auto columns = llvm::map_to_vector(llvm::seq(lanes), [&](int64_t k) {
      Expr column = firstColumn + part * lanes + k;
      return mod(sizes.columns, width) == 0 ? column : worker.clamp(column, sizes.columns);
    });
    worker.forEach(block.taps, [&](const Expr &tap) {
      place.tap = block.firstTap + tap;
      worker.forEach(ceilDiv(block.terms, 4), [&](const Expr &step) {
        Expr term = 4 * step + Worker::lane(4);
        place.term = block.firstTerm + term;
        Values fours;
        for (const Expr &column : columns) {
          place.column = column;
          Shape guards = place(map.drop_front());
          if (mod(block.terms, 4) != 0)
            guards.push_back(block.terms - 1 - term);
          fours.push_back(worker.load(source, place(map.front()), 4, guards));
        }
        for (auto [k, vector] : llvm::enumerate(transposeFours(worker.b, fours)))
          store(vector, to,
                (tap * blocking.terms + 4 * step + static_cast<int64_t>(k)) * width + part * lanes,
                lanes);
      });
    });
  });
}

void Packer::pack(const Place &place, const SumBlock &block, const Expr &firstPanel,
                  const Expr &panels, Array to) const {
  auto columnOf = [&](const Expr &panel) {
    return worker.name(firstPanel + panel, ceilDiv(sizes.columns, width)) * width;
  };
  auto panelAt = [&](const Expr &panel) {
    return worker.offset(to, panel * (blocking.depth() * width));
  };
  if (alongTerms == 1 && alongColumns != 1 && width >= 4)
    return worker.forEach(panels, [&](const Expr &panel) {
      transposePanel(place, block, columnOf(panel), panelAt(panel));
    });

  auto copy = [&](const Expr &panel, const Expr &term) {
    Place own = place;
    own.column = columnOf(panel) + Worker::lane(width);
    own.term = worker.name(block.firstTerm + term, sizes.terms);
    Array into = panelAt(panel);
    worker.forEach(block.taps, [&](const Expr &tap) {
      own.tap = block.firstTap + tap;
      Shape guards = own(map.drop_front());
      if (mod(sizes.columns, width) != 0)
        guards.push_back(sizes.columns - 1 - own.column);
      store(worker.load(source, own(map.front()), width, guards), into,
            (tap * blocking.terms + term) * width, width);
    });
  };
  // In the order of the source's memory.
  if (alongColumns && alongTerms && alongColumns->hint() > alongTerms->hint())
    worker.forEach(panels, [&](const Expr &panel) {
      worker.forEach(block.terms, [&](const Expr &term) { copy(panel, term); });
    });
  else
    worker.forEach(block.terms, [&](const Expr &term) {
      worker.forEach(panels, [&](const Expr &panel) { copy(panel, term); });
    });
}

void Packer::prefetch(Place place, const Expr &firstTerm, const Expr &panel, const Expr &firstLine,
                      int64_t lines) const {
  int64_t linesOfColumn = llvm::divideCeilSigned(blocking.terms, width);
  worker.forEach(lines, [&](const Expr &own) {
    Expr line = firstLine + own;
    place.column =
        panel * width + (alongColumns == 1 ? 0 : min(floorDiv(line, linesOfColumn), width - 1));
    place.term = firstTerm + (alongColumns == 1 ? min(line, blocking.terms - 1)
                                                : mod(line, linesOfColumn) * width);
    worker.prefetch(source, place(map.front()));
  });
}

void emitPanels(Worker &worker, kernel::PanelsOp op) {
  kernel::ContractionSizes sizes(op.getSizes());
  Blocking blocking(sizes);
  Array source = worker.arrayOf(op.getInput());
  int64_t width = Tile(worker, computeTypeOf(source.element), 1, sizes.columns).width();
  int64_t panelsOfTask = Blocking::columnsPerTask / width;
  Packer packer(worker, source, op.getMap(), sizes, width);
  Expr blocks = blocking.tapBlocks * blocking.termBlocks;
  worker.forEachRun(sizes.batches * blocks, ceilDiv(sizes.columns, Blocking::columnsPerTask), 16,
                    blocking.depth() * Blocking::columnsPerTask / 2,
                    [&](const Expr &line, const Expr &first, const Expr &count) {
                      Place place{.batch = worker.name(floorDiv(line, blocks), sizes.batches)};
                      SumBlock block(worker, blocking, sizes.taps, sizes.terms, blocking.termBlocks,
                                     worker.name(mod(line, blocks), blocks));
                      Expr firstPanel = first * panelsOfTask;
                      Expr panels =
                          min(count * panelsOfTask, ceilDiv(sizes.columns, width) - firstPanel);
                      Expr start =
                          (line * blocking.paddedColumns + firstPanel * width) * blocking.depth();
                      packer.pack(place, block, firstPanel, panels,
                                  worker.offset(worker.arrayOf(op.getOutput()), start));
                    });
}

} // namespace tcc::cpu
