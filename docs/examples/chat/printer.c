#include "printer.h"

#include <stdio.h>

static const char replacement[] = "\xEF\xBF\xBD";

/* 0 for a byte that starts no character. */
static size_t character_size(unsigned char first) {
  if (first < 0xC2)
    return first < 0x80;
  return first < 0xE0 ? 2 : first < 0xF0 ? 3 : first < 0xF5 ? 4 : 0;
}

static bool continues(const Printer *printer, unsigned char byte) {
  /* A second byte's range rules out overlong forms, surrogates, and values above U+10FFFF. */
  const unsigned char first = printer->count == 1 ? printer->held[0] : 0;
  const int least = first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80;
  const int most = first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF;
  return byte >= least && byte <= most;
}

void print_bytes(Printer *printer, Text text) {
  for (size_t i = 0; i < text.size; ++i) {
    const unsigned char byte = (unsigned char)text.bytes[i];
    if (!continues(printer, byte))
      finish_printing(printer);
    printer->held[printer->count++] = byte;
    const size_t size = character_size(printer->held[0]);
    if (size == 0) {
      finish_printing(printer);
    } else if (size == printer->count) {
      fwrite(printer->held, 1, size, stdout);
      printer->count = 0;
    }
  }
}

void finish_printing(Printer *printer) {
  if (printer->count)
    fputs(replacement, stdout);
  printer->count = 0;
}
