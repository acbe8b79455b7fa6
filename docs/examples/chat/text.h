/* Runs of bytes, which may include zeros. */
#ifndef TEXT_H
#define TEXT_H

#include "example.h"

#include <stdbool.h>
#include <string.h>

/* Bytes that belong to something else. */
typedef struct Text {
  const char *bytes;
  size_t size;
} Text;

/* It starts as {0}. Its owner frees `bytes`. */
typedef struct Buffer {
  char *bytes;
  size_t size, capacity;
} Buffer;

static inline Text text_of(const char *string) { return (Text){string, strlen(string)}; }
static inline Text contents(Buffer buffer) { return (Text){buffer.bytes, buffer.size}; }
static inline Text slice(Text text, size_t from, size_t to) {
  return (Text){text.bytes + from, to - from};
}

static inline bool has_at(Text text, size_t at, Text part) {
  return part.size <= text.size - at && memcmp(text.bytes + at, part.bytes, part.size) == 0;
}

static inline void append_text(Buffer *buffer, Text text) {
  if (buffer->size + text.size >= buffer->capacity) {
    buffer->capacity = 2 * (buffer->size + text.size) + 64;
    buffer->bytes = reallocate(buffer->bytes, buffer->capacity);
  }
  if (text.size)
    memcpy(buffer->bytes + buffer->size, text.bytes, text.size);
  buffer->size += text.size;
}

#endif
