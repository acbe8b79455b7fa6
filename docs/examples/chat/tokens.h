/* A list of token ids that grows. */
#ifndef TOKENS_H
#define TOKENS_H

#include "example.h"

/* It starts as {0}. Its owner frees `ids`. */
typedef struct Tokens {
  int64_t *ids;
  size_t count, capacity;
} Tokens;

static inline void append_token(Tokens *tokens, int64_t id) {
  if (tokens->count == tokens->capacity) {
    tokens->capacity = 2 * tokens->capacity + 64;
    tokens->ids = reallocate(tokens->ids, tokens->capacity * sizeof *tokens->ids);
  }
  tokens->ids[tokens->count++] = id;
}

#endif
