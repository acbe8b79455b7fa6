/* Cuts text into the words that BPE encodes: the "normalizer" and the "pre_tokenizer" of
 * tokenizer.json. */
#ifndef WORDS_H
#define WORDS_H

#include "bpe.h"

typedef struct Splitter Splitter;

Splitter *load_splitter(json_t *normalizer, json_t *pre_tokenizer);
void free_splitter(Splitter *splitter);

/* `text` is valid UTF-8, and lies between added tokens. `is_first`: nothing comes before it. */
void encode_words(const Splitter *splitter, const Bpe *bpe, Text text, bool is_first,
                  Tokens *tokens);

#endif
