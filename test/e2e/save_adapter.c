/* save_adapter FOLDER WEIGHTS...: loads a model's weights, and saves its adapter. */
#include "model.h"

#include <stdio.h>

int main(int argc, char **argv) {
  model_model *model = NULL;
  int failed = argc < 3 || model_create(NULL, &model) != TCC_OK ||
               tcc_model_load_weights(model_base(model), (const char *const *)argv + 2, argc - 2) !=
                   TCC_OK ||
               tcc_model_save_adapter(model_base(model), argv[1]) != TCC_OK;
  if (failed)
    fprintf(stderr, "%s\n", tcc_last_error());
  model_destroy(model);
  return failed;
}
