/* The ops of test_custom_ops.py, computed on the host. */
#include <tcc/custom_op.h>

enum { MOST = 256 };
#define EACH(tensor) for (int64_t i = 0; i < (tensor)->elements; ++i)

static int get(const tcc_op_call *call, const tcc_op_argument *tensor, float *values) {
  if (!tensor || tensor->kind != TCC_OP_TENSOR || tensor->dtype != TCC_F32 ||
      tensor->elements > MOST)
    return 1;
  return tcc_device_download(call->device, values, tensor->data, 4 * tensor->elements,
                             call->stream);
}

static int get_named(const tcc_op_call *call, const char *name, float *values) {
  return get(call, tcc_op_find(call, name), values);
}

static int put(const tcc_op_call *call, int index, const float *values) {
  const tcc_op_result *result = call->results[index];
  return tcc_device_upload(call->device, result->data, values, 4 * result->elements, call->stream);
}

static float scale_of(const tcc_op_call *call) {
  const tcc_op_argument *scale = tcc_op_find(call, "scale");
  return scale ? (float)scale->real : 3;
}

int test_pair(const tcc_op_call *call) {
  float a[MOST], b[MOST], product[MOST], sum[MOST];
  if (get_named(call, "a", a) || get_named(call, "b", b))
    return 1;
  EACH(call->results[0]) {
    product[i] = scale_of(call) * a[i] * b[i];
    sum[i] = a[i] + b[i];
  }
  return put(call, 0, product) || put(call, 1, sum);
}

/* Its arguments have other names when a joint graph calls it as an op of its own. */
static int pair_gradients(const tcc_op_call *call, const char *first, const char *second) {
  float a[MOST], b[MOST], g[MOST], h[MOST], of_a[MOST], of_b[MOST];
  if (get_named(call, "a", a) || get_named(call, "b", b) || get_named(call, first, g) ||
      get_named(call, second, h))
    return 1;
  EACH(call->results[0]) {
    of_a[i] = scale_of(call) * g[i] * b[i] + 7 * h[i];
    of_b[i] = scale_of(call) * g[i] * a[i] - h[i];
  }
  return put(call, 0, of_a) || put(call, 1, of_b);
}

int test_pair_backward(const tcc_op_call *call) {
  return pair_gradients(call, "grad.output.0", "grad.output.1");
}

int test_pair_gradients(const tcc_op_call *call) { return pair_gradients(call, "g", "h"); }

/* Each call has another factor, as if it drew one. The second result is that factor. */
int test_noisy(const tcc_op_call *call) {
  static float calls;
  float x[MOST], factor[MOST];
  if (get_named(call, "x", x))
    return 1;
  ++calls;
  EACH(call->results[0]) x[i] *= factor[i] = calls;
  return put(call, 0, x) || put(call, 1, factor);
}

int test_noisy_backward(const tcc_op_call *call) {
  float g[MOST], factor[MOST];
  if (get_named(call, "grad.output.0", g) || get_named(call, "output.1", factor))
    return 1;
  EACH(call->results[0]) g[i] *= factor[i];
  return put(call, 0, g);
}

/* One number for each argument. */
int test_describe(const tcc_op_call *call) {
  float values[MOST];
  if (call->argument_count != call->results[0]->elements)
    return 2;
  EACH(call->results[0]) {
    const tcc_op_argument *argument = call->arguments[i];
    values[i] = argument->kind == TCC_OP_TENSOR   ? (float)argument->sizes[argument->rank - 1]
                : argument->kind == TCC_OP_INT    ? (float)argument->integer
                : argument->kind == TCC_OP_FLOAT  ? (float)argument->real
                : argument->kind == TCC_OP_STRING ? (float)strlen(argument->string)
                                                  : -1;
  }
  return put(call, 0, values);
}

int test_tally(const tcc_op_call *call) {
  float x[MOST], total[MOST];
  if (call->result_count != 2 || get_named(call, "x", x) || get_named(call, "total", total))
    return 42;
  EACH(call->results[0]) x[i] *= total[i] += x[i];
  return put(call, 0, x) || put(call, 1, total);
}

int test_clear(const tcc_op_call *call) {
  const float zeros[MOST] = {0};
  return put(call, 0, zeros);
}
