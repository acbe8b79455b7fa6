/* What every example needs. On a failure these functions print the reason and exit. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <tcc/runtime.h>

void die(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));
void check(tcc_status status);

/* realloc, for `bytes` above 0. */
void *reallocate(void *memory, size_t bytes);

/* This rank's GPU if there is one, else the simulator, unless TCC_DEVICE chooses. Prints which. */
tcc_device *open_device(void);

/* Device memory that holds `values`, if there are any. Closing the device frees it. */
void *on_device(tcc_device *device, const void *values, size_t bytes);

/* The extent along `axis` that the model's input `name` was exported with. */
size_t input_size(const tcc_program *program, const char *name, int axis);

#endif
