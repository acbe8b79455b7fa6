/* demo::quantize and its backward. They compute on the host, so that the example needs only a C
 * compiler. A real op launches a kernel on call->stream, and returns without waiting. */
#include "example.h"
#include "quantizer.h"

#include <math.h>
#include <stdlib.h>

static float *download(const tcc_op_call *call, const tcc_op_argument *tensor) {
  size_t bytes = tensor->elements * sizeof(float);
  float *values = reallocate(NULL, bytes + 1);
  check(tcc_device_download(call->device, values, tensor->data, bytes, call->stream));
  return values;
}

static int finish(const tcc_op_call *call, float *values) {
  const tcc_op_result *result = call->results[0];
  tcc_status status = tcc_device_upload(call->device, result->data, values,
                                        result->elements * sizeof(float), call->stream);
  free(values);
  return status;
}

int demo_quantize(const tcc_op_call *call) {
  const tcc_op_argument *x = tcc_op_find(call, "x");
  if (x->dtype != TCC_F32)
    return 1;
  float step = (float)tcc_op_find(call, "step")->real;
  float *values = download(call, x);
  for (int64_t i = 0; i < x->elements; ++i)
    values[i] = rintf(fminf(fmaxf(values[i], -1), 1) / step) * step;
  return finish(call, values);
}

int demo_quantize_backward(const tcc_op_call *call) {
  float *x = download(call, tcc_op_find(call, "x"));
  float *gradient = download(call, tcc_op_find(call, "grad.output.0"));
  for (int64_t i = 0; i < call->results[0]->elements; ++i)
    gradient[i] = fabsf(x[i]) <= 1 ? gradient[i] : 0;
  free(x);
  return finish(call, gradient);
}
