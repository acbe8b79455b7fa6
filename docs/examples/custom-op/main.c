/* Runs a model with a custom op, forward and backward. quantize.c defines the op. */
#include "example.h"
#include "quantizer.h"

#include <stdio.h>

int main(void) {
  tcc_device *device = open_device();
  tcc_options options = TCC_OPTIONS_INIT;
  options.device = device;
  quantizer_model *model;
  check(quantizer_create(&options, &model));

  const float host_x[4] = {-0.9f, -0.2f, 0.1f, 0.4f}, one = 1;
  float *x = on_device(device, host_x, sizeof host_x);
  float *loss = on_device(device, NULL, sizeof(float));
  float *loss_gradient = on_device(device, &one, sizeof one);
  float *x_gradient = on_device(device, NULL, sizeof host_x);
  void *saved = on_device(device, NULL, QUANTIZER_SAVED_BYTES);

  check(quantizer_forward(model, x, loss, saved, NULL));
  check(quantizer_backward(model, x, loss_gradient, x_gradient, saved, NULL));

  float host_loss, g[4];
  check(tcc_device_download(device, &host_loss, loss, sizeof host_loss, NULL));
  check(tcc_device_download(device, g, x_gradient, sizeof g, NULL));
  printf("loss: %g\ngradient: %g %g %g %g\n", host_loss, g[0], g[1], g[2], g[3]);

  quantizer_destroy(model);
  tcc_device_close(device);
  return 0;
}
