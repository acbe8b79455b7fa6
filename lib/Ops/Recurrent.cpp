// LSTM, GRU and plain RNN. One matmul projects the inputs of all steps, which are then unrolled or
// run as a loop.
#include "Axes.h"
#include "Families.h"
#include "Pointwise.h"
#include "Random.h"
#include "Repeat.h"
#include "tcc/Ops/DeviceValues.h"
#include "tcc/Ops/Ensure.h"
#include "tcc/Ops/Loops.h"

namespace tcc::ops {
namespace {

enum class Kind : uint8_t { Lstm, Gru, Tanh, Relu };

/// A loop waits for the GPU in each trip and cannot be captured, but unrolled steps each add to the
/// compile time: 500 of a GRU took 100 s.
constexpr int64_t mostUnrolledSteps = 128;

/// Like `scan`, for a static length and one output.
Trip unroll(const Tensors &first, const Tensors &sequences, bool backwards, TripBody body) {
  int64_t steps = sequences.front().size(0).constantTerm();
  Tensors state = first, outputs(steps);
  for (int64_t i = 0; i < steps; ++i) {
    int64_t time = backwards ? steps - 1 - i : i;
    Trip trip = body(state, llvm::map_to_vector<4>(sequences, [&](Tensor sequence) {
                       return squeeze(slice(sequence, 0, time, 1), {0});
                     }));
    state = trip.state;
    outputs[time] = unsqueeze(trip.outputs[0], 0);
  }
  return {state, {concat(outputs, 0)}};
}

/// Like `scan`, for one output, and for a length and a batch size that may depend on data.
Trip scanPadded(const Tensors &first, const Tensors &sequences, bool backwards, TripBody body) {
  Trip all = scan(llvm::map_to_vector<4>(first, padToBounds),
                  llvm::map_to_vector<4>(sequences, padToBounds), backwards, body);
  for (auto [last, like] : llvm::zip_equal(all.state, first))
    last = cutTo(last, like.sizes());
  all.outputs[0] =
      cutTo(all.outputs[0], {sequences[0].size(0), first[0].size(0), first[0].size(1)});
  return all;
}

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
    // Adding before slicing gives both terms one gradient, which a loop then stacks only once.
    Tensor sums = fromInput + fromState;
    auto both = [&](int64_t index) { return gate(sums, index); };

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

  /// Takes and returns [steps, batch, features], and leaves the last state in `state`. Where
  /// `isPresent` is false, the state stays and the output is zero. It is null or [steps, batch, 1].
  Tensor run(Tensor sequence, Tensor isPresent, Tensors &state, bool backwards) const {
    Tensors sequences{project(sequence, inputWeight, inputBias)};
    if (isPresent)
      sequences.push_back(isPresent);
    auto advance = [&](const Tensors &before, const Tensors &elements) {
      Tensors after = step(elements[0], before);
      if (!isPresent)
        return Trip{after, {after[0]}};
      Tensor output = select(elements[1], after[0], 0);
      for (auto [next, old] : llvm::zip_equal(after, before))
        next = select(elements[1], next, old);
      return Trip{after, {output}};
    };
    Expr steps = sequence.size(0);
    bool isShort = steps.isConstant() && steps.constantTerm() <= mostUnrolledSteps;
    Trip all = (isShort ? unroll : scanPadded)(state, sequences, backwards, advance);
    state = all.state;
    return all.outputs[0];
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

/// Which steps of `x` belong to their sequence, or null if all do. `lengths` may be null.
Tensor presentSteps(Tensor x, Tensor lengths) {
  prim::Builder &b = x.builder();
  Shape sizes{x.size(0), x.size(1), 1};
  if (!lengths)
    return dependsOnData(x.size(0)) ? b.constant(1, DType::Bool, sizes) : Tensor();
  Tensor each = ensureSizes(convert(lengths, DType::I64), {x.size(1)});
  require(static_cast<bool>(each), "there must be a length for each of the ", x.size(1),
          " sequences");
  assertEverywhere((each > 0) & (each <= b.size(x.size(0), DType::I64)));
  return b.iota(sizes, 0) < unsqueeze(each, 1);
}

/// Returns the outputs, then each part of the last state.
Tensors runLayers(Kind kind, OpContext &ctx, Tensor input, const Tensors &first,
                  const Tensors &parameters, bool hasBiases, int64_t layers, double dropoutRate,
                  bool train, bool bidirectional, bool batchFirst, Tensor lengths = {}) {
  requireRank("the input", input, 3);
  requireState(kind, first, 3);
  Tensor x = batchFirst ? swapAxes(input, 0, 1) : input;
  require(ensureLess(x.builder(), 0, x.size(0)), "the sequence must have at least one step");
  require(layers > 0 && layers <= std::ssize(parameters), "there are no weights for ", layers,
          " layers");
  int64_t directions = bidirectional ? 2 : 1, cells = layers * directions;
  bool projects = first.front().size(2) != first.back().size(2);
  int64_t each = 2 + (hasBiases ? 2 : 0) + (projects ? 1 : 0);
  require(std::ssize(parameters) == cells * each, "expected ", cells * each,
          " weights and biases, not ", parameters.size());
  for (Tensor part : first)
    requireSizes("the hidden state", part, {cells, x.size(1), part.size(2)});

  Tensor isPresent = presentSteps(x, lengths);
  if (lengths) // A NaN in the padding would reach the weights' gradients.
    x = select(isPresent, x, 0);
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
      outputs.push_back(cell.run(x, isPresent, state, /*backwards=*/direction == 1));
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
  // tcc.export records this for a layer that is given a PackedSequence.
  ops.add("tcc::packed_" + name +
              "(Tensor input, Tensor lengths, Tensor[] hx, Tensor[] params, bool has_biases, "
              "int num_layers, float dropout, bool train, bool bidirectional) -> Tensor[]",
          [kind](OpContext &ctx, Tensor input, Tensor lengths, const Tensors &state,
                 const Tensors &parameters, bool hasBiases, int64_t layers, double dropoutRate,
                 bool train, bool bidirectional) {
            return runLayers(kind, ctx, input, state, parameters, hasBiases, layers, dropoutRate,
                             train, bidirectional,
                             /*batchFirst=*/false, lengths);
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
