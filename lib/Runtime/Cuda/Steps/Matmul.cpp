// A matmul through cuBLASLt: each shortcut first, and then its fallback.
#include "Cuda/Blas.h"
#include "Cuda/BlasDescriptors.h"
#include "Resources.h"
#include "Step.h"
#include "Steps/Launch.h"
#include "Tuning.h"

namespace tcc::runtime {
namespace {

Blas::Matmul resolve(const abi::Matmul &matmul, const Frame &frame) {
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
          .geluInput = frame.addressOf(matmul.geluInput),
          .aScale = frame.addressOf(matmul.aScale),
          .bScale = frame.addressOf(matmul.bScale),
          .workspace = frame.scratchBytes ? frame.scratch : 0,
          .workspaceBytes = frame.scratchBytes};
}

bool isEmpty(const MatmulShape &shape) { return shape.batch * shape.m * shape.n == 0; }

struct MatmulSession {
  explicit MatmulSession(Resources &resources)
      : blas(CudaDevice::of(*resources.device), resources.shortcuts),
        isTuned(resources.shared<Tuning>().holdsFor(CublasLt::title, blas.libraryVersion())) {}

  Blas blas;
  bool isTuned;
  /// The records that the latest call of the library ran, from the first to past the last.
  std::pair<int64_t, int64_t> done;
};

class MatmulStep : public Step {
public:
  explicit MatmulStep(const StepSite &site)
      : site(site), record(site.program.matmuls[site.index]) {}

  const char *name() const override { return "matmul"; }
  std::vector<abi::Buffer> buffers() const override {
    return {record.a.buffer, record.b.buffer, record.c,      record.d,        record.bias,
            record.sums,     record.aScale,   record.bScale, record.geluInput};
  }
  bool isBatchedWithPrevious() const override { return record.joined != 0; }
  bool allowsTf32() const override { return record.allowTf32 != 0; }

  void load(Resources &resources) override {
    device = resources.device.get();
    launcher = &resources.shared<KernelLauncher>();
    session = &resources.shared<MatmulSession>();
    const abi::Table<abi::Matmul> &all = site.program.matmuls;
    for (int64_t next = site.index + 1; next < all.count && all[next].joined; ++next)
      ++followers;
  }

  void run(const Frame &frame) override {
    auto &[first, end] = session->done;
    if (first < site.index && site.index < end)
      return;
    first = end = site.index;
    end += runBatch(frame);
    if (end == first)
      runAlone(frame);
  }

private:
  int64_t offer() const { return session->isTuned ? site.record.offer : 0; }

  /// Runs this projection and its followers as one batch. Returns how many it ran: 0, or 2 or more.
  int64_t runBatch(const Frame &frame) const {
    if (followers == 0)
      return 0;
    const abi::Table<abi::Matmul> &all = site.program.matmuls;
    Blas::Matmul batch = resolve(record, frame);
    batch.offer = offer();
    int64_t weightStep = frame.sizes(record.b.buffer.bytes);
    int64_t biasStep = frame.sizes(record.bias.bytes);
    auto resultStep = static_cast<int64_t>(frame.addressOf(all[site.index + 1].d) - batch.d);
    int64_t count = 1;
    for (; count <= followers; ++count) { // The caller may have put the parameters elsewhere.
      Blas::Matmul next = resolve(all[site.index + count], frame);
      if (next.b != batch.b + count * weightStep || next.bias != batch.bias + count * biasStep)
        break;
    }
    MatmulShape &shape = batch.shape;
    if (count == 1 || isEmpty(shape) || shape.k == 0)
      return 0;
    batch.joined = true;
    shape.batch = count;
    shape.a.batchStride = 0;
    shape.b.batchStride = weightStep / byteWidth(shape.inputType);
    shape.biasStride = biasStep / byteWidth(shape.outputType);
    shape.d.batchStride = resultStep / byteWidth(shape.outputType);
    return session->blas.multiply(batch, frame.stream) ? count : 0;
  }

  void runAlone(const Frame &frame) const {
    Blas::Matmul matmul = resolve(record, frame);
    matmul.offer = offer();
    const MatmulShape &shape = matmul.shape;
    auto attempt = [&] { return shape.k > 0 && session->blas.multiply(matmul, frame.stream); };
    if (isEmpty(shape) || attempt())
      return;

    bool hasEpilogue = record.epilogue != abi::Epilogue::None;
    matmul.epilogue = abi::Epilogue::None;
    matmul.sums = 0;
    if (!hasEpilogue || !attempt()) { // Either there are no terms, or no algorithm adds the bias.
      if (matmul.bias)
        launcher->launch(site.program.launches[record.fillWithBias], site.id, frame);
      else if (!matmul.c)
        device->fill(matmul.d, 0, shape.batch * shape.d.batchStride * byteWidth(shape.outputType),
                     frame.stream);
      else if (matmul.c != matmul.d)
        device->copy(matmul.d, matmul.c, frame.sizes(record.d.bytes), frame.stream);
      matmul.bias = 0;
      matmul.c = matmul.d;
      attempt();
    }
    if (record.epilogue == abi::Epilogue::Gelu && matmul.geluInput)
      device->copy(matmul.geluInput, matmul.d, frame.sizes(record.d.bytes), frame.stream);
    if (hasEpilogue)
      launcher->launch(site.program.launches[record.finish], site.id, frame);
  }

  StepSite site;
  abi::Matmul record;
  int64_t followers = 0; ///< The batched projections that come right after it.
  const Device *device = nullptr;
  KernelLauncher *launcher = nullptr;
  MatmulSession *session = nullptr;
};

} // namespace

template <> std::unique_ptr<Step> makeStep<abi::StepKind::Matmul>(const StepSite &site) {
  return std::make_unique<MatmulStep>(site);
}

} // namespace tcc::runtime
