#include "alphabet.h"

#include <stdio.h>
#include <utf8proc.h>

/* Printable bytes stand for themselves. The 68 others, in order, take the characters from 256. */
static int character_of(int byte) {
  if (byte <= ' ')
    return 256 + byte;
  if (byte >= 0x7F && byte <= 0xA0)
    return 289 + byte - 0x7F;
  return byte == 0xAD ? 323 : byte;
}

/* -1 for a character outside the alphabet. */
static int byte_of(int character) {
  if (character < 256)
    return character_of(character) == character ? character : -1;
  if (character < 289)
    return character - 256;
  if (character < 323)
    return character - 289 + 0x7F;
  return character == 323 ? 0xAD : -1;
}

static void append_byte(Buffer *out, int byte) { append_text(out, (Text){&(char){(char)byte}, 1}); }

void spell_bytes(Text text, Buffer *out) {
  for (size_t i = 0; i < text.size; ++i) {
    uint8_t encoded[4];
    const ptrdiff_t size = utf8proc_encode_char(character_of((uint8_t)text.bytes[i]), encoded);
    append_text(out, (Text){(const char *)encoded, (size_t)size});
  }
}

void spell_spaces(Text text, Buffer *out) {
  for (size_t i = 0; i < text.size; ++i)
    append_text(out, text.bytes[i] == ' ' ? text_of(SPACE_MARK) : slice(text, i, i + 1));
}

void read_byte_level_token(Text token, Buffer *out) {
  const size_t start = out->size;
  for (size_t at = 0; at < token.size;) {
    int32_t character;
    at += (size_t)utf8proc_iterate((const uint8_t *)token.bytes + at, -1, &character);
    if (byte_of(character) < 0) { /* The token is not spelled, but plain text. */
      out->size = start;
      append_text(out, token);
      return;
    }
    append_byte(out, byte_of(character));
  }
}

void read_sentencepiece_token(Text token, Buffer *out) {
  unsigned byte;
  int end = 0;
  if (token.size == 6 && sscanf(token.bytes, "<0x%2X>%n", &byte, &end) == 1 && end == 6) {
    append_byte(out, (int)byte);
    return;
  }
  const Text mark = text_of(SPACE_MARK);
  for (size_t at = 0; at < token.size;) {
    const bool is_space = has_at(token, at, mark);
    append_byte(out, is_space ? ' ' : token.bytes[at]);
    at += is_space ? mark.size : 1;
  }
}
