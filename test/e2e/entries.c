/* Runs prefill and then decode on one model, and prints what decode returns.
 * Arguments: the two .pt2 files, and then six tokens, of which decode gets the last two. */
#include "llm.h"

#include <stdio.h>
#include <stdlib.h>

enum { PROMPT = 4, DRAFTS = 2, VOCABULARY = 11 };

static void must(tcc_status status) {
  if (status != TCC_OK) {
    fputs(tcc_last_error(), stderr);
    exit(1);
  }
}

int main(int count, char **words) {
  int64_t tokens[PROMPT + DRAFTS];
  float scores[DRAFTS * VOCABULARY];
  void *prompt, *drafts, *output;
  llm_model *model;
  if (count != 3 + PROMPT + DRAFTS)
    return 2;
  for (int i = 0; i < PROMPT + DRAFTS; ++i)
    tokens[i] = strtol(words[3 + i], NULL, 10);

  must(llm_create(NULL, &model));
  must(tcc_model_load_weights(llm_base(model), (const char *const *)words + 1, 2));
  must(llm_prefill_reserve(model, PROMPT));
  must(llm_decode_reserve(model, DRAFTS));
  tcc_device *device = tcc_model_device(llm_base(model));
  must(tcc_device_allocate(device, sizeof tokens, &prompt));
  must(tcc_device_allocate(device, sizeof tokens, &drafts));
  must(tcc_device_allocate(device, sizeof scores, &output));
  must(tcc_device_upload(device, prompt, tokens, PROMPT * sizeof *tokens, NULL));
  must(tcc_device_upload(device, drafts, tokens + PROMPT, DRAFTS * sizeof *tokens, NULL));

  must(llm_prefill(model, prompt, output, PROMPT, NULL));
  must(llm_decode(model, drafts, output, DRAFTS, NULL));
  must(llm_check(model, NULL));
  must(tcc_device_download(device, scores, output, sizeof scores, NULL));
  for (int i = 0; i < DRAFTS * VOCABULARY; ++i)
    printf("%.9g\n", scores[i]);
  llm_destroy(model);
  return 0;
}
