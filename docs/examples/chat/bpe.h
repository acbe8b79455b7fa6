/* Byte-pair encoding of one word: the "model" of tokenizer.json. */
#ifndef BPE_H
#define BPE_H

#include "json.h"
#include "tokens.h"

typedef struct Bpe Bpe;

/* `model` must outlive the result. */
Bpe *load_bpe(json_t *model);
void free_bpe(Bpe *bpe);

/* `word` is valid UTF-8, in the vocabulary's own alphabet. n characters take O(n log n) time. */
void encode_word(const Bpe *bpe, Text word, Tokens *tokens);

#endif
