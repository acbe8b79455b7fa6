// The four parts of kernel.attention. No score outlives its square: forward keeps a running
// softmax, and backward computes the weights again from each query's statistics.
#include "Kernels.h"
#include "Math.h"
#include "Scores.h"

using namespace mlir;

namespace tcc::cpu {
namespace {

using Role = Scores::Role;
constexpr int64_t side = Scores::side;

class AttentionEmitter {
public:
  AttentionEmitter(Worker &worker, kernel::AttentionOp op)
      : worker(worker), b(worker.b), op(op), scores(worker, op), lanes(scores.lanes),
        headSize(op.getHeadSize()), valueSize(op.getValueSize()), own(scores.allocate(headSize)),
        ownOfValues(scores.allocate(valueSize)), weights(scores.allocate(side)),
        gradients(scores.allocate(side)) {}

  void emit() {
    Expr queryBlocks = ceilDiv(op.getQueries(), side), keyBlocks = ceilDiv(op.getKeys(), side);
    Expr ofSquare = side * side * (headSize + valueSize) / 16;
    auto forEachTask = [&](const Shape &grid, const Expr &squares,
                           function_ref<void(const Index &)> body) {
      worker.forEachTask(product(grid), squares * ofSquare, [&](const Expr &task) {
        Index at = delinearize(task, grid);
        for (auto [coordinate, size] : llvm::zip_equal(at, grid))
          coordinate = worker.name(coordinate, size);
        scores.batch = at[0];
        scores.head = at[1];
        scores.firstOwn = at[2] * side;
        body(at);
      });
    };
    switch (op.getPart()) {
    case kernel::AttentionPart::Forward:
      return forEachTask({op.getBatch(), op.getHeads(), queryBlocks}, keyBlocks,
                         [&](const Index &) { emitForward(); });
    case kernel::AttentionPart::Query:
      return forEachTask({op.getBatch(), op.getHeads(), queryBlocks}, keyBlocks,
                         [&](const Index &) { emitQuery(); });
    case kernel::AttentionPart::KeyValue:
      return forEachTask({op.getBatch(), op.getKeyHeads(), keyBlocks}, queryBlocks,
                         [&](const Index &at) { emitKeyValue(at[1]); });
    case kernel::AttentionPart::Bias:
      ShapeRef strides = op.find(Role::BiasGradient).getStrides();
      Shape summed = {strides[0] == 0 ? op.getBatch() : 1, strides[1] == 0 ? op.getHeads() : 1};
      return forEachTask({strides[0] == 0 ? 1 : op.getBatch(), strides[1] == 0 ? 1 : op.getHeads(),
                          keyBlocks, queryBlocks},
                         product(summed), [&](const Index &at) { emitBias(at, summed); });
    }
  }

private:
  Lanes load(Array array, const Expr &row, const Expr &columns) {
    return worker.load(array, row * side + columns, lanes);
  }
  void store(Value value, Array array, const Expr &row, const Expr &columns) {
    worker.store(value, array, row * side + columns, lanes);
  }
  Lanes number(double value) { return worker.zeros(b.getF32Type(), lanes).like(value); }

  Lanes sumOver(const Expr &rows, function_ref<Lanes(const Expr &)> term) {
    return {b, worker.forEach(0, rows, {number(0)}, [&](const Expr &row, Values sum) -> Values {
              return {Lanes(b, sum[0]) + term(row)};
            })[0]};
  }

  void storeScaled(Array totals, Role role, double factor) {
    if (scores.has(role))
      scores.storeOwn(totals, role, [&](const Expr &, int64_t) {
        return worker.zeros(b.getF32Type(), 1).like(factor);
      });
  }

  void emitForward() {
    constexpr double none = -std::numeric_limits<double>::infinity();
    // Its rows are the largest score so far, and the sum of the exponentials.
    Array running = scores.allocate(2), output = ownOfValues;
    auto orZero = [&](Lanes largest) { return select(largest.equals(none), 0, largest); };
    scores.loadOwn(Role::Query, own);
    scores.clear(output, valueSize);
    scores.forEachVector([&](const Expr &columns) {
      store(number(none), running, 0, columns);
      store(number(0), running, 1, columns);
    });
    scores.forEachSquare([&] {
      scores.multiply(scores.loadOthers(Role::Key), own, Role::Key, weights);
      scores.draw();
      scores.forEachVector([&](const Expr &columns) {
        Lanes earlier = load(running, 0, columns);
        Lanes largest(
            b, worker.forEach(
                   0, scores.numOthers(), {earlier}, [&](const Expr &row, Values most) -> Values {
                     Lanes score = scores.scoreOf(load(weights, row, columns), row, columns);
                     store(score, weights, row, columns);
                     // A NaN reaches the sum without being the largest.
                     return {select(score > Lanes(b, most[0]), score, Lanes(b, most[0]))};
                   })[0]);
        Lanes shift = orZero(largest), decay = softmaxWeight(worker.isa, earlier - shift);
        Lanes sum = sumOver(scores.numOthers(), [&](const Expr &row) {
          Lanes weight = softmaxWeight(worker.isa, load(weights, row, columns) - shift);
          store(scores.kept(weight, row, columns), weights, row, columns);
          return weight;
        });
        store(largest, running, 0, columns);
        store(load(running, 1, columns) * decay + sum, running, 1, columns);
        worker.forEach(valueSize, [&](const Expr &row) {
          store(load(output, row, columns) * decay, output, row, columns);
        });
      });
      scores.accumulate(scores.loadOthers(Role::Value), weights, Role::Value, output);
    });
    scores.forEachVector([&](const Expr &columns) {
      Lanes sum = load(running, 1, columns), reciprocal = select(sum.equals(0), 0, number(1) / sum);
      store(reciprocal * scores.keptFactor(), running, 1, columns);
      if (!scores.has(Role::Statistics))
        return;
      scores.storeOfQuery(orZero(load(running, 0, columns)), Role::Statistics, columns, 0);
      scores.storeOfQuery(reciprocal, Role::Statistics, columns, 1);
    });
    scores.storeOwn(output, Role::Output, [&](const Expr &columns, int64_t count) {
      return worker.load(running, side + columns, count);
    });
  }

  /// What backward knows of some neighbouring scores.
  struct Terms {
    Expr row, columns;
    Lanes weight;
    /// Of the weight, before dropout. Zero if it is not computed.
    Lanes gradient;
  };

  /// `others` and `ofValues` are the rows that meet `own` and `ownOfValues`. The second may be
  /// empty.
  void
  forEachTerm(Array others, Array ofValues,
              function_ref<void(const Expr &columns, function_ref<Terms(const Expr &row)>)> body) {
    scores.multiply(others, own, Role::Key, weights);
    if (ofValues.pointer)
      scores.multiply(ofValues, ownOfValues, Role::Value, gradients);
    scores.draw();
    scores.forEachVector([&](const Expr &columns) {
      auto statisticsAt = [&](const Expr &row) {
        return std::array{scores.loadOfQuery(Role::Statistics, row, columns, 0),
                          scores.loadOfQuery(Role::Statistics, row, columns, 1)};
      };
      auto shared = scores.ownsKeys ? std::nullopt : std::optional(statisticsAt(0));
      body(columns, [&](const Expr &row) {
        auto [largest, reciprocal] = shared ? *shared : statisticsAt(row);
        Lanes weight =
            softmaxWeight(worker.isa,
                          scores.scoreOf(load(weights, row, columns), row, columns) - largest) *
            reciprocal;
        Lanes gradient =
            ofValues.pointer
                ? scores.kept(load(gradients, row, columns) * scores.keptFactor(), row, columns)
                : number(0);
        return Terms{row, columns, weight, gradient};
      });
    });
  }

  void emitQuery() {
    Array delta = scores.allocate(1), totals = scores.allocate(std::max(headSize, valueSize));
    auto forEachVectorOfKeys = [&](auto body) {
      Array keys = scores.loadOthers(Role::Key);
      forEachTerm(keys, scores.loadOthers(Role::Value), body);
      return keys;
    };
    scores.loadOwn(Role::Query, own);
    scores.loadOwn(Role::OutputGradient, ownOfValues);
    if (scores.has(Role::Output)) {
      scores.loadOwn(Role::Output, totals);
      scores.forEachVector([&](const Expr &columns) {
        store(sumOver(valueSize,
                      [&](const Expr &row) {
                        return load(totals, row, columns) * load(ownOfValues, row, columns);
                      }),
              delta, 0, columns);
      });
    } else {
      scores.clear(delta, 1);
      scores.forEachSquare([&] {
        forEachVectorOfKeys([&](const Expr &columns, function_ref<Terms(const Expr &)> termsAt) {
          Lanes sum = sumOver(scores.numOthers(), [&](const Expr &row) {
            Terms terms = termsAt(row);
            return terms.weight * terms.gradient;
          });
          store(load(delta, 0, columns) + sum, delta, 0, columns);
        });
      });
    }
    scores.forEachVector([&](const Expr &columns) {
      scores.storeOfQuery(load(delta, 0, columns), Role::Delta, columns);
    });
    if (!scores.has(Role::QueryGradient))
      return;
    scores.clear(totals, headSize);
    scores.forEachSquare([&] {
      Array keys =
          forEachVectorOfKeys([&](const Expr &columns, function_ref<Terms(const Expr &)> termsAt) {
            Lanes mean = load(delta, 0, columns);
            worker.forEach(scores.numOthers(), [&](const Expr &row) {
              Terms terms = termsAt(row);
              store(scores.ofProduct(terms.weight * (terms.gradient - mean), row, columns),
                    gradients, row, columns);
            });
          });
      scores.accumulate(keys, gradients, Role::Key, totals);
    });
    storeScaled(totals, Role::QueryGradient, op.getScale().convertToDouble());
  }

  /// For a task that owns keys.
  Lanes gradientOfScores(const Terms &terms) {
    return terms.weight *
           (terms.gradient - scores.loadOfQuery(Role::Delta, terms.row, terms.columns));
  }

  void emitKeyValue(const Expr &keyHead) {
    Array ofKeys = scores.allocate(headSize), ofValues = scores.allocate(valueSize);
    Expr group = floorDiv(op.getHeads(), op.getKeyHeads());
    bool wantsKeys = scores.has(Role::KeyGradient);
    scores.head = keyHead * group;
    scores.loadOwn(Role::Key, own);
    scores.loadOwn(Role::Value, ownOfValues);
    scores.clear(ofKeys, headSize);
    scores.clear(ofValues, valueSize);
    worker.forEach(group, [&](const Expr &member) {
      scores.head = keyHead * group + member;
      scores.forEachSquare([&] {
        Array queries = scores.loadOthers(Role::Query),
              ofOutput = scores.loadOthers(Role::OutputGradient);
        forEachTerm(queries, wantsKeys ? ofOutput : Array(),
                    [&](const Expr &columns, function_ref<Terms(const Expr &)> termsAt) {
                      worker.forEach(scores.numOthers(), [&](const Expr &row) {
                        Terms terms = termsAt(row);
                        store(scores.kept(terms.weight, row, columns), weights, row, columns);
                        if (wantsKeys)
                          store(scores.ofProduct(gradientOfScores(terms), row, columns), gradients,
                                row, columns);
                      });
                    });
        if (scores.has(Role::ValueGradient))
          scores.accumulate(ofOutput, weights, Role::Value, ofValues);
        if (wantsKeys)
          scores.accumulate(queries, gradients, Role::Key, ofKeys);
      });
    });
    scores.head = keyHead * group;
    storeScaled(ofKeys, Role::KeyGradient, op.getScale().convertToDouble());
    storeScaled(ofValues, Role::ValueGradient, scores.keptFactor());
  }

  /// `summed` is how many batches and heads share the bias.
  void emitBias(const Index &at, ShapeRef summed) {
    Array totals = scores.allocate(side);
    scores.firstOther = at[3] * side;
    scores.clear(totals, side);
    worker.forEach(product(summed), [&](const Expr &number) {
      Index within = delinearize(number, summed);
      scores.batch = at[0] + within[0];
      scores.head = at[1] + within[1];
      worker.when(scores.isLive(), [&] {
        scores.loadOwn(Role::Key, own);
        scores.loadOwn(Role::Value, ownOfValues);
        Array queries = scores.loadOthers(Role::Query);
        forEachTerm(queries, scores.loadOthers(Role::OutputGradient),
                    [&](const Expr &columns, function_ref<Terms(const Expr &)> termsAt) {
                      worker.forEach(scores.numOthers(), [&](const Expr &row) {
                        store(load(totals, row, columns) + gradientOfScores(termsAt(row)), totals,
                              row, columns);
                      });
                    });
      });
    });
    scores.batch = at[0];
    scores.head = at[1];
    worker.forEach(scores.numOthers(), [&](const Expr &row) {
      scores.forEachVector([&](const Expr &columns) {
        scores.storeOfScores(load(totals, row, columns), Role::BiasGradient, row, columns);
      });
    });
  }

  Worker &worker;
  ImplicitLocOpBuilder &b;
  kernel::AttentionOp op;
  Scores scores;
  int64_t lanes, headSize, valueSize;
  /// The task's queries or keys, and its rows of the output's gradient or its values.
  Array own, ownOfValues;
  /// Of the square at hand. They hold products first.
  Array weights, gradients;
};

} // namespace

void emitAttention(Worker &worker, kernel::AttentionOp op) { AttentionEmitter(worker, op).emit(); }

} // namespace tcc::cpu
