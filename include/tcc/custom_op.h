/* What a compiled model passes to the C function that stands for a PyTorch custom op.
 *
 * The op my::scale is the function
 *
 *   int my_scale(const tcc_op_call *call);
 *
 * which you define and link. It queues its work on call->stream, writes every element of every
 * result, and returns 0. Any other value fails the model's call. Nothing in `call` outlives the
 * function, but the device memory stays valid for the work that it queued. */
#ifndef TCC_CUSTOM_OP_H
#define TCC_CUSTOM_OP_H

#include "tcc/runtime.h"

#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-*,readability-identifier-naming,performance-enum-size): this is C. */

typedef enum tcc_op_kind {
  TCC_OP_NONE = 0,
  TCC_OP_TENSOR = 1,
  TCC_OP_INT = 2, /* A bool too. */
  TCC_OP_FLOAT = 3,
  TCC_OP_STRING = 4 /* A dtype, device, layout or memory format too. */
} tcc_op_kind;

/* Later releases may append fields to these structs, so arrays hold pointers to them. */

/* Tensors are in device memory, dense, row-major and aligned to 16 bytes. An empty one may have any
 * address. No result overlaps an argument or another result. */
typedef struct tcc_op_argument {
  const char *name; /* As in the op's schema. Each element of a list has the list's name. */
  tcc_op_kind kind;
  tcc_dtype dtype;
  const void *data; /* Never write to it. */
  const int64_t *sizes;
  int64_t rank;
  int64_t elements;
  int64_t integer;
  double real; /* Also set for TCC_OP_INT. */
  const char *string;
} tcc_op_argument;

typedef struct tcc_op_result {
  tcc_dtype dtype;
  void *data;
  const int64_t *sizes;
  int64_t rank;
  int64_t elements;
} tcc_op_result;

typedef struct tcc_op_call {
  const tcc_op_argument *const *arguments; /* Those left at their defaults may be missing. */
  int64_t argument_count;
  const tcc_op_result *const *results;
  int64_t result_count;
  tcc_stream stream;
  tcc_device *device; /* The model's, whose context is current. Do not close it. */
} tcc_op_call;

/* The first argument of that name, or null if it was left at its default or is an empty list. */
static inline const tcc_op_argument *tcc_op_find(const tcc_op_call *call, const char *name) {
  for (int64_t i = 0; i < call->argument_count; ++i)
    if (strcmp(call->arguments[i]->name, name) == 0)
      return call->arguments[i];
  return NULL;
}

/* NOLINTEND(modernize-*,readability-identifier-naming,performance-enum-size) */

#ifdef __cplusplus
}
#endif

#endif
