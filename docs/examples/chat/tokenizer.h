/* Turns text into tokens and back, as a Hugging Face tokenizer.json says. README.md lists what it
 * supports. On anything else, and on text that is not UTF-8, it prints the reason and exits. */
#ifndef TOKENIZER_H
#define TOKENIZER_H

#include "text.h"
#include "tokens.h"

typedef struct Tokenizer Tokenizer;

Tokenizer *load_tokenizer(const char *path);
void free_tokenizer(Tokenizer *tokenizer);

/* Appends what starts a text that has no chat template, such as Llama's <s>. */
void encode_start(const Tokenizer *tokenizer, Tokens *tokens);
/* Appends the tokens of the three texts joined, since a word may span them. Only `before` and
 * `after` can give special tokens: in `message` their names are ordinary text. */
void encode(const Tokenizer *tokenizer, Text before, Text message, Text after, Tokens *tokens);

/* A token's bytes, which may start or end inside a character. Special and unknown ids have none.
 * The first of a text lacks the space that some tokenizers put before the first word. */
Text decode(const Tokenizer *tokenizer, int64_t id, bool is_first);

#endif
