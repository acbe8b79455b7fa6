// The steps that are matrix products: each shortcut first, and then what stands in for it.
#include "Executor.h"

namespace tcc::runtime {
namespace {

Blas::Product productOf(const abi::Program &program, const abi::Matmul &matmul,
                        const Frame &frame) {
  const Sizes &sizes = frame.sizes;
  auto inputType = static_cast<DType>(matmul.inputType);
  auto layoutOf = [&](const abi::Matrix &matrix) {
    return MatrixLayout{sizes(matrix.leadingDimension), sizes(matrix.batchStride),
                        matrix.transposed != 0};
  };
  auto startOf = [&](const abi::Matrix &matrix) {
    return frame.addressOf(matrix.buffer) + sizes(matrix.offset) * byteWidth(inputType);
  };
  int64_t rowStride = sizes(matmul.rowStride ? matmul.rowStride : matmul.n);
  size_t scratchBytes = sizes(program.libraryWorkspaceBytes);
  return {.shape = {.inputType = inputType,
                    .outputType = static_cast<DType>(matmul.outputType),
                    .allowTf32 = matmul.allowTf32 != 0,
                    .batch = sizes(matmul.batch),
                    .m = sizes(matmul.m),
                    .n = sizes(matmul.n),
                    .k = sizes(matmul.k),
                    .a = layoutOf(matmul.a),
                    .b = layoutOf(matmul.b),
                    .d = {rowStride, sizes(matmul.m) * rowStride, false},
                    .biasStride = 0,
                    .typeOfB = matmul.typeOfB ? static_cast<DType>(matmul.typeOfB) : inputType,
                    .isScaled = matmul.aScale.space != abi::Space::Null,
                    .fastAccumulation = matmul.fastAccumulation != 0},
          .split = matmul.split,
          .epilogue = matmul.epilogue,
          .joined = false,
          .a = startOf(matmul.a),
          .b = startOf(matmul.b),
          .c = frame.addressOf(matmul.accumulate ? matmul.d : matmul.c),
          .d = frame.addressOf(matmul.d),
          .bias = frame.addressOf(matmul.bias),
          .sums = frame.addressOf(matmul.sums),
          .aScale = frame.addressOf(matmul.aScale),
          .bScale = frame.addressOf(matmul.bScale),
          .workspace = scratchBytes ? frame.workspace + sizes(program.libraryWorkspaceOffset) : 0,
          .workspaceBytes = scratchBytes};
}

bool isEmpty(const ProductShape &shape) { return shape.batch * shape.m * shape.n == 0; }

} // namespace

void Executor::multiply(int64_t index, uint32_t launchId, const Frame &frame) {
  if (multiplied.first < index && index < multiplied.second)
    return;
  multiplied = {index, index + multiplyJoined(index, frame)};
  if (multiplied.second == index)
    multiplyAlone(program.matmuls[index], launchId, frame);
}

int64_t Executor::multiplyJoined(int64_t first, const Frame &frame) {
  auto isJoined = [&](int64_t index) {
    return index < program.matmuls.count && program.matmuls[index].joined;
  };
  if (!isJoined(first + 1))
    return 0;
  abi::Matmul matmul = program.matmuls[first];
  Blas::Product batch = productOf(program, matmul, frame);
  int64_t weightStep = frame.sizes(matmul.b.buffer.bytes);
  int64_t biasStep = frame.sizes(matmul.bias.bytes);
  auto resultStep = static_cast<int64_t>(frame.addressOf(program.matmuls[first + 1].d) - batch.d);
  int64_t count = 1;
  for (; isJoined(first + count); ++count) { // The caller may have put the parameters elsewhere.
    Blas::Product next = productOf(program, program.matmuls[first + count], frame);
    if (next.b != batch.b + count * weightStep || next.bias != batch.bias + count * biasStep)
      break;
  }
  ProductShape &shape = batch.shape;
  if (count == 1 || isEmpty(shape) || shape.k == 0)
    return 0;
  batch.joined = true;
  shape.batch = count;
  shape.a.batchStride = 0;
  shape.b.batchStride = weightStep / byteWidth(shape.inputType);
  shape.biasStride = biasStep / byteWidth(shape.outputType);
  shape.d.batchStride = resultStep / byteWidth(shape.outputType);
  return blas.value().multiply(batch, frame.stream) ? count : 0;
}

void Executor::multiplyAlone(const abi::Matmul &matmul, uint32_t launchId, const Frame &frame) {
  Blas::Product product = productOf(program, matmul, frame);
  const ProductShape &shape = product.shape;
  auto attempt = [&] { return shape.k > 0 && blas.value().multiply(product, frame.stream); };
  if (isEmpty(shape) || attempt())
    return;

  bool hasEpilogue = matmul.epilogue != abi::Epilogue::None;
  product.epilogue = abi::Epilogue::None;
  product.sums = 0;
  if (!hasEpilogue || !attempt()) { // Either there are no terms, or no algorithm adds the bias.
    if (product.bias)
      launch(program.launches[matmul.fillWithBias], launchId, frame);
    else if (!product.c)
      device.zero(product.d, shape.batch * shape.d.batchStride * byteWidth(shape.outputType),
                  frame.stream);
    else if (product.c != product.d)
      copy({matmul.d, matmul.c}, frame);
    product.bias = 0;
    product.c = product.d;
    attempt();
  }
  if (hasEpilogue)
    launch(program.launches[matmul.finish], launchId, frame);
}

} // namespace tcc::runtime
