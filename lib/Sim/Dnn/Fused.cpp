#include "Dnn/Fused.h"

#include "Blas/Elements.h"

#include <algorithm>
#include <numeric>
#include <random>

namespace tcc::sim::dnn {
namespace {

using Row = std::vector<float>;

float dot(const Row &x, const Row &y) {
  return std::inner_product(x.begin(), x.end(), y.begin(), 0.0F);
}

void addTo(Row &sum, float factor, const Row &row) {
  std::ranges::transform(sum, row, sum.begin(),
                         [&](float total, float x) { return total + factor * x; });
}

/// Reads and writes a tensor along its last dimension.
struct Rows {
  int64_t offsetOf(const Numbers &index) const {
    return std::inner_product(index.begin(), index.end(), tensor.strides.begin(), int64_t{0});
  }

  Row at(const Numbers &index) const {
    Row row(tensor.sizes.back());
    for (int64_t column = 0, first = offsetOf(index); column < std::ssize(row); ++column)
      row[column] =
          blas::load<float>(tensor.storedType(), memory, first + column * tensor.strides.back());
    return row;
  }

  void set(const Numbers &index, const Row &row) const {
    for (int64_t column = 0, first = offsetOf(index); column < std::ssize(row); ++column)
      blas::store(tensor.storedType(), memory, first + column * tensor.strides.back(), row[column]);
  }

  const Tensor &tensor;
  std::byte *memory;
};

/// The heads of the query that share one head of keys.
class HeadGroup {
public:
  HeadGroup(const Fused &operation, const FusedOperands &operands, int64_t batch, int64_t group)
      : operation(operation), operands(operands), batch(batch) {
    for (int64_t key = 0; key < operation.tensors[Fused::K].sizes[2]; ++key) {
      keys.push_back(rows(Fused::K).at({batch, group, key}));
      values.push_back(rows(Fused::V).at({batch, group, key}));
      keyGradients.emplace_back(keys.back().size());
      valueGradients.emplace_back(values.back().size());
    }
  }

  void forward(int64_t head, int64_t query) const {
    Row scores = scoresOf(head, query), output(values.front().size());
    float most = std::ranges::max(scores), sum = 0;
    for (float score : scores)
      sum += std::exp(score - most);
    for (size_t key = 0; key < keys.size(); ++key)
      addTo(output, std::exp(scores[key] - most) / sum, values[key]);
    rows(Fused::O).set({batch, head, query}, output);
    if (operation.tensors.size() > Fused::Statistics)
      rows(Fused::Statistics).set({batch, head, query}, {most + std::log(sum)});
  }

  void backward(int64_t head, int64_t query) {
    Numbers place = {batch, head, query};
    Row scores = scoresOf(head, query), own = rows(Fused::Q).at(place),
        gradient = rows(Fused::DO).at(place), result(own.size());
    float logSumExp = rows(Fused::Statistics).at(place).front(),
          delta = dot(gradient, rows(Fused::O).at(place));
    for (size_t key = 0; key < keys.size(); ++key) {
      float weight = std::exp(scores[key] - logSumExp);
      float ofProduct = weight * (dot(gradient, values[key]) - delta) * operands.scale;
      addTo(valueGradients[key], weight, gradient);
      addTo(keyGradients[key], ofProduct, own);
      addTo(result, ofProduct, keys[key]);
    }
    if (!operands.addsInOrder)
      addTo(result, std::uniform_real_distribution(-kDisorder, kDisorder)(disorder), Row(result));
    rows(Fused::DQ).set(place, result);
  }

  void storeGradients(int64_t group) const {
    for (int64_t key = 0; key < std::ssize(keys); ++key) {
      rows(Fused::DK).set({batch, group, key}, keyGradients[key]);
      rows(Fused::DV).set({batch, group, key}, valueGradients[key]);
    }
  }

private:
  /// Far more than another order of a sum would cause, so that even a small test sees it.
  static constexpr float kDisorder = 1e-3F;

  Rows rows(size_t tensor) const { return {operation.tensors[tensor], operands.memory[tensor]}; }

  Row scoresOf(int64_t head, int64_t query) const {
    Row own = rows(Fused::Q).at({batch, head, query}), scores(keys.size());
    for (int64_t key = 0; key < std::ssize(keys); ++key)
      scores[key] = operation.mask && key > query ? operands.hiddenScore
                                                  : operands.scale * dot(own, keys[key]);
    return scores;
  }

  const Fused &operation;
  const FusedOperands &operands;
  int64_t batch;
  std::vector<Row> keys, values, keyGradients, valueGradients;
  std::minstd_rand disorder{std::random_device()()};
};

void attend(const Fused &operation, const FusedOperands &operands) {
  const Numbers &query = operation.tensors[Fused::Q].sizes;
  int64_t groups = operation.tensors[Fused::K].sizes[1], perGroup = query[1] / groups;
  bool isForward = operation.routine == Fused::Attention;
  for (int64_t batch = 0; batch < query[0]; ++batch)
    for (int64_t group = 0; group < groups; ++group) {
      HeadGroup heads(operation, operands, batch, group);
      for (int64_t head = group * perGroup; head < (group + 1) * perGroup; ++head)
        for (int64_t row = 0; row < query[2]; ++row)
          isForward ? heads.forward(head, row) : heads.backward(head, row);
      if (!isForward)
        heads.storeGradients(group);
    }
}

void multiplyGroups(const Fused &operation, const FusedOperands &operands) {
  auto rows = [&](size_t tensor) {
    return Rows{operation.tensors[tensor], operands.memory[tensor]};
  };
  const Numbers &weights = operation.tensors[Fused::Weights].sizes;
  int64_t end = operation.tensors[Fused::Tokens].sizes[1];
  for (int64_t group = weights[0] - 1; group >= 0; --group) {
    int64_t start = blas::loadAs<int32_t>(operands.memory[Fused::Starts], group);
    if (start < 0 || start > end || (group == 0 && start > 0))
      fault(CUDA_ERROR_ILLEGAL_ADDRESS, "the first rows of a grouped matmul must rise from 0");
    std::vector<Row> matrix;
    matrix.reserve(weights[1]);
    for (int64_t term = 0; term < weights[1]; ++term)
      matrix.push_back(rows(Fused::Weights).at({group, term}));
    for (; end > start; --end) {
      Row token = rows(Fused::Tokens).at({0, end - 1}), sum(weights[2]);
      for (size_t term = 0; term < token.size(); ++term)
        addTo(sum, token[term], matrix[term]);
      rows(Fused::Output).set({0, end - 1}, sum);
    }
  }
}

void requireTensor(const Tensor &tensor, const Numbers &sizes, cudnnDataType_t type) {
  demand(tensor.sizes == sizes && tensor.type == type, kBad, "the tensor with id ", tensor.id,
         " has the wrong sizes or type");
  if (type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_INT32)
    return demand(tensor.isPacked(/*channelsLast=*/false), kUnsupported, "the tensor with id ",
                  tensor.id, " must be dense");
  demand(std::ranges::count(tensor.strides, 1) == 1 &&
             std::ranges::all_of(tensor.strides,
                                 [](int64_t stride) { return stride == 1 || stride % 8 == 0; }),
         kUnsupported, "the rows of the tensor with id ", tensor.id,
         " are not aligned to 16 bytes");
}

} // namespace

void Fused::validate() const {
  cudnnDataType_t type = tensors.front().type;
  demand(type == CUDNN_DATA_HALF || type == CUDNN_DATA_BFLOAT16, kUnsupported,
         "a fused routine needs f16 or bf16");
  for (const Tensor &tensor : tensors)
    demand(tensor.sizes.size() == (routine == GroupedMatmul ? 3 : 4) &&
               tensor.place == Tensor::Device,
           kBad, "the tensor with id ", tensor.id, " has the wrong rank, or is not on the device");
  if (routine == GroupedMatmul) {
    int64_t rows = tensors[Tokens].sizes[1];
    const Numbers &weights = tensors[Weights].sizes;
    requireTensor(tensors[Tokens], {1, rows, weights[1]}, type);
    requireTensor(tensors[Weights], weights, type);
    requireTensor(tensors[Starts], {weights[0], 1, 1}, CUDNN_DATA_INT32);
    return requireTensor(tensors[Output], {1, rows, weights[2]}, type);
  }

  const Numbers &q = tensors[Q].sizes, &v = tensors[V].sizes;
  Numbers k = {q[0], v[1], v[2], q[3]}, o = {q[0], q[1], q[2], v[3]};
  demand(v[0] == q[0] && q[1] % v[1] == 0, kBad,
         "the values do not fit the query's batch and heads");
  std::array<Numbers, 9> sizes = {q, k, v, o, Numbers{q[0], q[1], q[2], 1}, o, q, k, v};
  for (size_t number = 0; number < tensors.size(); ++number) {
    requireTensor(tensors[number], sizes.at(number),
                  number == Statistics ? CUDNN_DATA_FLOAT : type);
    demand(tensors[number].strides[3] == 1, kUnsupported, "attention needs contiguous rows");
  }
  auto requireScalar = [](const Tensor &tensor) {
    requireTensor(tensor, {1, 1, 1, 1}, CUDNN_DATA_FLOAT);
    demand(tensor.place == Tensor::Host, kUnsupported, "the simulator takes scalars only by value");
  };
  if (scale)
    requireScalar(*scale);
  if (!mask)
    return;
  requireScalar(mask->hidden);
  for (const Tensor *scores : {&mask->scores, &mask->masked}) {
    requireTensor(*scores, {q[0], q[1], q[2], v[2]}, CUDNN_DATA_FLOAT);
    demand(scores->place == Tensor::Virtual, kBad, "the scores must be virtual");
  }
}

bool Fused::writes(size_t tensor) const {
  static_assert(static_cast<int>(Output) == O);
  return tensor >= (routine == AttentionBackward ? DQ : O);
}

uint64_t Fused::flops() const {
  if (routine == GroupedMatmul)
    return 2 * tensors[Tokens].elementCount() * tensors[Weights].sizes[2];
  uint64_t forward = 2 * (tensors[Q].elementCount() + tensors[O].elementCount()) *
                     tensors[K].sizes[2] / (mask ? 2 : 1);
  return routine == Attention ? forward : forward * 5 / 2;
}

int64_t Fused::workspaceBytes() const {
  return 256 + (routine == AttentionBackward
                    ? 4 * (tensors[Q].elementCount() + tensors[Statistics].elementCount())
                    : 0);
}

void compute(const Fused &operation, const FusedOperands &operands) {
  (operation.routine == Fused::GroupedMatmul ? multiplyGroups : attend)(operation, operands);
}

} // namespace tcc::sim::dnn
