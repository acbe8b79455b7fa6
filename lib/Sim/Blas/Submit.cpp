#include "Blas/Matmul.h"

#include <cstring>

namespace tcc::sim::blas {

void submitMatmul(Device &device, const Problem &problem, const Algorithm &algorithm,
                  Arguments arguments) {
  if (!device.stream(arguments.stream).capture)
    return device.submit(arguments.stream,
                         [&](Stream &) { runMatmul(device, problem, algorithm, arguments); });

  Arguments trial = arguments;
  trial.onlyCheck = true;
  runMatmul(device, problem, algorithm, trial);

  bool areOnHost = problem.operation.pointerMode != CUBLASLT_POINTER_MODE_DEVICE;
  uint64_t alpha = 0, beta = 0;
  if (areOnHost) {
    std::memcpy(&alpha, arguments.alpha, bytesOf(problem.operation.scaleType));
    std::memcpy(&beta, arguments.beta, bytesOf(problem.operation.scaleType));
  }
  device.submit(arguments.stream, [=, &device](Stream &stream) {
    Arguments frozen = arguments;
    frozen.stream = reinterpret_cast<CUstream>(&stream);
    if (areOnHost) {
      frozen.alpha = &alpha;
      frozen.beta = &beta;
    }
    runMatmul(device, problem, algorithm, frozen);
  });
}

} // namespace tcc::sim::blas
