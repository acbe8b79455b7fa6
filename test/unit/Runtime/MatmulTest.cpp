#include "Harness.h"
#include "tcc/Support/Convert.h"

#include <catch2/catch.hpp>

#include <random>

using namespace tcc;
using namespace tcc::test;

namespace {

std::vector<char> encode(const std::vector<double> &values, DType type) {
  std::string bytes = bytesOf(values), scratch;
  return valuesOf<char>(
      denseAs(type, {TensorLayout::dense(DType::F64, {std::ssize(values)}), bytes}, scratch));
}

/// A batch of matrices at a random offset, with random padding. The values are small integers, so
/// that products are exact in every type.
struct Operand {
  Operand(std::mt19937 &random, int64_t port, int64_t batch, int64_t rows, int64_t columns) {
    auto below = [&](int limit) { return static_cast<int64_t>(random() % limit); };
    matrix.transposed = below(2);
    if (matrix.transposed)
      std::swap(rows, columns);
    matrix.offset = below(4);
    matrix.leadingDimension = columns + below(3);
    matrix.batchStride = below(2) * (rows * matrix.leadingDimension + below(2));
    values.resize(4 + batch * (rows * matrix.leadingDimension + 1));
    for (double &value : values)
      value = static_cast<double>(below(7) - 3);
    matrix.buffer = inPort(port, 0);
  }

  double at(int64_t batch, int64_t row, int64_t column) const {
    if (matrix.transposed)
      std::swap(row, column);
    return values.at(matrix.offset + batch * matrix.batchStride + row * matrix.leadingDimension +
                     column);
  }

  abi::Matrix matrix{};
  std::vector<double> values;
};

} // namespace

TEST_CASE("matrix products are right for any layout, type and addend") {
  using enum DType;
  auto [input, output] = GENERATE(
      table<DType, DType>({{F32, F32}, {F64, F64}, {F16, F16}, {BF16, BF16}, {BF16, F32}}));
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): tests repeat
  for (int trial = 0; trial < 32; ++trial) {
    auto draw = [&](int least, int most) {
      return static_cast<int64_t>(least + random() % (most - least + 1));
    };
    int64_t batch = draw(1, 3), m = draw(1, 4), n = 2 * draw(1, 3), k = draw(0, 5);
    if (trial == 31 && input == F32) { // More matrices than one call of cuBLASLt takes.
      batch = 65540;
      m = k = 1;
      n = 2;
    }
    Operand a(random, 0, batch, m, k), b(random, 1, batch, k, n);
    if (batch > 3)
      a.matrix.batchStride = b.matrix.batchStride = 1;
    // The epilogue needs an aligned bias, so one that starts at element 2 may take the other path.
    bool hasBias = trial % 4 >= 2, accumulates = trial % 4 == 1;
    int64_t biasStart = trial % 4 == 2 ? 2 : 0, width = byteWidth(output);
    std::vector<double> bias = {9, 8, 7, 6, 5, 4, 3, 2}, before, expected;
    for (int64_t element = 0; element < batch * m * n; ++element) {
      int64_t matrix = element / (m * n), row = element / n % m, column = element % n;
      before.push_back(static_cast<double>(draw(1, 9)));
      expected.push_back(hasBias ? bias[biasStart + column] : 0);
      if (accumulates)
        expected.back() = before.back();
      for (int64_t i = 0; i < k; ++i)
        expected.back() += a.at(matrix, row, i) * b.at(matrix, i, column);
    }

    Tables t;
    auto port = [&](tcc_role role, DType type, const std::vector<double> &values) {
      return t.port(role, "", static_cast<tcc_dtype>(type), {std::ssize(values)});
    };
    t.program.ports = t.keep<abi::Port>(
        {port(TCC_ROLE_INPUT, input, a.values), port(TCC_ROLE_INPUT, input, b.values),
         port(TCC_ROLE_INPUT, output, bias), port(TCC_ROLE_OUTPUT, output, expected)});
    abi::Buffer d = inPort(3, batch * m * n * width);
    abi::Buffer addend{hasBias ? abi::Space::Port : abi::Space::Null, 2, biasStart * width,
                       n * width};
    t.program.launches = t.keep<abi::Launch>(
        {{FillRows, batch * m, n * width / 4, t.keep<abi::Buffer>({addend, d}), {}}});
    t.program.matmuls =
        t.keep<abi::Matmul>({{static_cast<int64_t>(input), static_cast<int64_t>(output), 0, batch,
                              m, n, k, a.matrix, b.matrix, d, addend, 0, accumulates}});
    t.program.entries =
        t.keep<abi::Entry>({{"forward", t.keep<abi::Argument>({{0, 0}, {1, 0}, {2, 0}, {3, 1}}),
                             t.keep<abi::Step>({{abi::StepKind::Matmul, 0}})}});

    CAPTURE(nameOf(input), nameOf(output), trial, batch, m, n, k);
    Harness h(t);
    void *result = h.put(encode(before, output));
    succeed(h.call(0,
                   {h.put(encode(a.values, input)), h.put(encode(b.values, input)),
                    h.put(encode(bias, output)), result},
                   0, nullptr));
    CHECK((h.get<char>(result, d.bytes) == encode(expected, output)));
  }
}

TEST_CASE("joined products stay right when the caller moves one of their weights") {
  // Two products of x, [1, 2], with weights of [2, 2], into the two rows of the output.
  Tables t;
  t.program.ports = t.keep<abi::Port>({t.port(TCC_ROLE_INPUT, "x", TCC_F32, {2}),
                                       t.port(TCC_ROLE_OUTPUT, "y", TCC_F32, {2, 2}),
                                       t.port(TCC_ROLE_PARAMETER, "second", TCC_F32, {2, 2}),
                                       t.port(TCC_ROLE_PARAMETER, "first", TCC_F32, {2, 2})});
  auto projection = [](int64_t weight, int64_t row) {
    return abi::Matmul{.inputType = TCC_F32,
                       .outputType = TCC_F32,
                       .batch = 1,
                       .m = 1,
                       .n = 2,
                       .k = 2,
                       .a = {inPort(0, 8), 0, 2},
                       .b = {inPort(weight, 16), 0, 2},
                       .d = {abi::Space::Port, 1, 8 * row, 8},
                       .joined = row};
  };
  t.program.matmuls = t.keep<abi::Matmul>({projection(3, 0), projection(2, 1)});
  t.program.entries = t.keep<abi::Entry>(
      {{"forward", t.keep<abi::Argument>({{0, 0}, {1, 1}}),
        t.keep<abi::Step>({{abi::StepKind::Matmul, 0}, {abi::StepKind::Matmul, 1}})}});

  Harness h(t);
  succeed(h.load({h.folder.save("weights.safetensors", {tensor("first", {2, 2}, {1, 2, 3, 4}),
                                                        tensor("second", {2, 2}, {5, 6, 7, 8})})}));
  void *x = h.put(Floats{1, 10}), *y = h.allocate(16);
  succeed(h.call(0, {x, y}, 0, nullptr));
  CHECK(h.get(y, 4) == Floats{31, 42, 75, 86});

  succeed(tcc_model_bind_state(h.model, "first", h.put(Floats{0, 1, 1, 0}), 16, 1));
  succeed(h.call(0, {x, y}, 0, nullptr));
  CHECK(h.get(y, 4) == Floats{10, 1, 75, 86});
}
