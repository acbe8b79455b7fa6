/* Writes bytes to stdout as they come, but only as whole characters of UTF-8. What can be no
 * character becomes U+FFFD. */
#ifndef PRINTER_H
#define PRINTER_H

#include "text.h"

/* The start of a character whose other bytes have not come yet. It starts as {0}. */
typedef struct Printer {
  unsigned char held[4];
  size_t count;
} Printer;

void print_bytes(Printer *printer, Text text);
/* Gives up on an unfinished character. */
void finish_printing(Printer *printer);

#endif
