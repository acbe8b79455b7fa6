/* How a vocabulary spells text. A byte-level one, as GPT-2's, has a printable character for each
 * byte. One from SentencePiece, as Llama 2's, has a mark for the space, and tokens like <0x0A>. */
#ifndef ALPHABET_H
#define ALPHABET_H

#include "text.h"

#define SPACE_MARK "\xE2\x96\x81" /* U+2581 */

/* Each appends to `out`. */
void spell_bytes(Text text, Buffer *out);
void spell_spaces(Text text, Buffer *out);
void read_byte_level_token(Text token, Buffer *out);
void read_sentencepiece_token(Text token, Buffer *out);

#endif
