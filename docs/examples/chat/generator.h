/* Runs the compiled model: a prefill for each prompt, then a decode for each further token. */
#ifndef GENERATOR_H
#define GENERATOR_H

#include "settings.h"

/* A greedy export ignores these. */
typedef struct Sampling {
  float temperature, top_p;
  int64_t top_k;
  uint64_t seed;
} Sampling;

typedef struct Generator Generator;

/* Loads the weights from the current folder. `settings` must outlive the result. */
Generator *open_generator(const Settings *settings, Sampling sampling);
void close_generator(Generator *generator);

/* Writes the prompt to the cache from position `start`, and waits for the first token of an answer
 * of at most `limit`. Prompt and answer, but for its last token, must fit in the cache. */
void start_answer(Generator *generator, size_t start, const Tokens *prompt, size_t limit);
/* Returns false after a stop token, or after `limit` tokens. */
bool next_token(Generator *generator, int64_t *out_id);

#endif
