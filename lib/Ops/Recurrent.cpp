// LSTM, GRU and plain RNN. The steps are unrolled; one matmul projects the inputs of them all.
#include "Axes.h"
#include "Families.h"
#include "Pointwise.h"
#include "Random.h"
#include "tcc/Formats/Limits.h"

namespace tcc::ops {
namespace {

enum class Kind : uint8_t { Lstm, Gru, Tanh, Relu };

/// `x` times the transpose of `weight`, plus a bias that may be null.
Tensor project(Tensor x, Tensor weight, Tensor bias = {}) {
  requireSameType(x, weight);
  requireRank("each weight", weight, 2);
  return matmul(x, swapAxes(weight, 0, 1), bias);
}

/// One direction of one layer.
struct Cell {
  /// The state is the hidden vector, and for an LSTM the cell's memory. `projected` is the input
  /// after `inputWeight` and `inputBias`.
  Tensors step(Tensor projected, const Tensors &state) const {
    DType dtype = projected.dtype();
    Expr width = state.back().size(-1);
    int64_t gates = kind == Kind::Lstm ? 4 : kind == Kind::Gru ? 3 : 1;
    Tensor fromInput = widenFloat(projected);
    Tensor fromState = widen(project(state[0], hiddenWeight, hiddenBias));
    for (Tensor part : {fromInput, fromState})
      requireSizes("the gates", part, {state.back().size(0), gates * width});
    auto gate = [&](Tensor all, int64_t index) { return slice(all, 1, index * width, width); };
    auto both = [&](int64_t index) { return gate(fromInput, index) + gate(fromState, index); };

    if (kind == Kind::Lstm) {
      Tensor added = sigmoid(both(0)) * tanh(both(2));
      Tensor memory = fma(sigmoid(both(1)), convert(state[1], added.dtype()), added);
      Tensor hidden = convert(sigmoid(both(3)) * tanh(memory), dtype);
      return {projection ? project(hidden, projection) : hidden, convert(memory, dtype)};
    }
    if (kind == Kind::Gru) {
      Tensor fresh = tanh(fma(sigmoid(both(0)), gate(fromState, 2), gate(fromInput, 2)));
      return {convert(fma(sigmoid(both(1)), widen(state[0]) - fresh, fresh), dtype)};
    }
    Tensor total = both(0);
    return {convert(kind == Kind::Tanh ? tanh(total) : select(total <= 0, 0, total), dtype)};
  }

  /// Takes and returns [steps, batch, features], and leaves the last state in `state`.
  Tensor run(Tensor sequence, Tensors &state, bool backwards) const {
    int64_t steps = sequence.size(0).constantTerm();
    require(steps <= limits::unrolled, steps, " steps are more than the limit of ",
            limits::unrolled);
    Tensor projected = project(sequence, inputWeight, inputBias);
    Tensors outputs(steps);
    for (int64_t i = 0; i < steps; ++i) {
      int64_t time = backwards ? steps - 1 - i : i;
      state = step(squeeze(slice(projected, 0, time, 1), {0}), state);
      outputs[time] = unsqueeze(state[0], 0);
    }
    return concat(outputs, 0);
  }

  Kind kind;
  Tensor inputWeight, hiddenWeight, inputBias, hiddenBias, projection;
};

void requireState(Kind kind, const Tensors &state, int64_t rank) {
  size_t parts = kind == Kind::Lstm ? 2 : 1;
  require(state.size() == parts, "hx must hold ", parts, " tensors");
  for (Tensor part : state)
    requireRank("the hidden state", part, rank);
}

/// Returns the outputs, then each part of the last state.
Tensors runLayers(Kind kind, OpContext &ctx, Tensor input, const Tensors &first,
                  const Tensors &parameters, bool hasBiases, int64_t layers, double dropoutRate,
                  bool train, bool bidirectional, bool batchFirst) {
  requireRank("the input", input, 3);
  requireState(kind, first, 3);
  Tensor x = batchFirst ? swapAxes(input, 0, 1) : input;
  require(x.size(0).isConstant(), "the steps are unrolled, so their number cannot be the dynamic ",
          "size ", x.size(0), "; export with a fixed sequence length");
  require(x.size(0) != 0, "the sequence must have at least one step");
  require(layers > 0 && layers <= std::ssize(parameters), "there are no weights for ", layers,
          " layers");
  int64_t directions = bidirectional ? 2 : 1, cells = layers * directions;
  bool projects = first.front().size(2) != first.back().size(2);
  int64_t each = 2 + (hasBiases ? 2 : 0) + (projects ? 1 : 0);
  require(std::ssize(parameters) == cells * each, "expected ", cells * each,
          " weights and biases, not ", parameters.size());
  for (Tensor part : first)
    requireSizes("the hidden state", part, {cells, x.size(1), part.size(2)});

  llvm::SmallVector<Tensors, 2> last(first.size());
  for (int64_t layer = 0; layer < layers; ++layer) {
    if (layer > 0 && train)
      x = dropout(ctx, x, dropoutRate);
    Tensors outputs;
    for (int64_t direction = 0; direction < directions; ++direction) {
      int64_t index = layer * directions + direction;
      auto own = llvm::ArrayRef(parameters).slice(index * each, each);
      Cell cell{kind,
                own[0],
                own[1],
                hasBiases ? own[2] : Tensor(),
                hasBiases ? own[3] : Tensor(),
                projects ? own.back() : Tensor()};
      Tensors state = llvm::map_to_vector<4>(
          first, [&](Tensor all) { return squeeze(slice(all, 0, index, 1), {0}); });
      outputs.push_back(cell.run(x, state, /*backwards=*/direction == 1));
      for (auto [parts, part] : llvm::zip_equal(last, state))
        parts.push_back(unsqueeze(part, 0));
    }
    x = concat(outputs, 2);
  }
  Tensors results{batchFirst ? swapAxes(x, 0, 1) : x};
  for (const Tensors &parts : last)
    results.push_back(concat(parts, 0));
  return results;
}

/// `State` is the type of `hx` in the schema: Tensor or Tensors.
template <typename State> void addKind(OpTable &ops, Kind kind, const std::string &name) {
  bool isLstm = kind == Kind::Lstm;
  std::string start = isLstm ? "(Tensor input, Tensor[] hx, " : "(Tensor input, Tensor hx, ";
  addEach(ops, {name + ".input"},
          start +
              "Tensor[] params, bool has_biases, int num_layers, float dropout, bool train, "
              "bool bidirectional, bool batch_first) -> " +
              (isLstm ? "(Tensor, Tensor, Tensor)" : "(Tensor, Tensor)"),
          [kind](OpContext &ctx, Tensor input, const State &state, const Tensors &parameters,
                 bool hasBiases, int64_t layers, double dropoutRate, bool train, bool bidirectional,
                 bool batchFirst) {
            return runLayers(kind, ctx, input, Tensors{state}, parameters, hasBiases, layers,
                             dropoutRate, train, bidirectional, batchFirst);
          });
  addEach(ops, {name + "_cell"},
          start + "Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None) -> " +
              (isLstm ? "(Tensor, Tensor)" : "Tensor"),
          [kind](Tensor input, const State &given, Tensor inputWeight, Tensor hiddenWeight,
                 Tensor inputBias, Tensor hiddenBias) {
            const Tensors &state{given};
            requireRank("the input", input, 2);
            requireState(kind, state, 2);
            Cell cell{kind, inputWeight, hiddenWeight, inputBias, hiddenBias, {}};
            return cell.step(project(input, inputWeight, inputBias), state);
          });
}

} // namespace

void addRecurrent(OpTable &ops) {
  addKind<Tensors>(ops, Kind::Lstm, "lstm");
  addKind<Tensor>(ops, Kind::Gru, "gru");
  addKind<Tensor>(ops, Kind::Tanh, "rnn_tanh");
  addKind<Tensor>(ops, Kind::Relu, "rnn_relu");
}

} // namespace tcc::ops
