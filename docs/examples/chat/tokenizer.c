#include "tokenizer.h"

#include "alphabet.h"
#include "words.h"

#include <stdlib.h>
#include <utf8proc.h>

/* A token that is found in the text before that is cut into words. */
typedef struct AddedToken {
  Text text;
  int id;
  bool is_special, takes_spaces_after;
} AddedToken;

typedef struct Span {
  size_t from, to;
} Span;

struct Tokenizer {
  json_t *file;
  Splitter *splitter;
  Bpe *bpe;
  Tokens start;
  AddedToken *added;
  size_t added_count;
  bool starts_added[256];

  bool is_byte_level, strips_space;
  Buffer decoded;
  Span *spans; /* Where each id's bytes are in `decoded`. */
  size_t span_count;
};

static void load_decoder(Tokenizer *tokenizer, json_t *decoder) {
  tokenizer->is_byte_level = member_is(decoder, "type", "ByteLevel");
  if (tokenizer->is_byte_level)
    return;
  const json_t *replace = step_of(decoder, "decoders", 0), *strip = step_of(decoder, "decoders", 3);
  tokenizer->strips_space = member_is(strip, "type", "Strip") && member_is(strip, "content", " ") &&
                            json_integer_value(member(strip, "start")) == 1 &&
                            json_integer_value(member(strip, "stop")) == 0;
  if (!member_is(member(replace, "pattern"), "String", SPACE_MARK) ||
      !member_is(replace, "content", " ") ||
      !member_is(step_of(decoder, "decoders", 1), "type", "ByteFallback") ||
      !member_is(step_of(decoder, "decoders", 2), "type", "Fuse") ||
      step_of(decoder, "decoders", tokenizer->strips_space ? 4 : 3))
    refuse("decoder", decoder);
}

static void set_spelling(Tokenizer *tokenizer, int id, Text token) {
  if ((size_t)id >= tokenizer->span_count) {
    const size_t old = tokenizer->span_count, count = 2 * (size_t)id + 1;
    tokenizer->spans = reallocate(tokenizer->spans, count * sizeof(Span));
    memset(tokenizer->spans + old, 0, (count - old) * sizeof(Span));
    tokenizer->span_count = count;
  }
  const size_t from = tokenizer->decoded.size;
  if (tokenizer->is_byte_level)
    read_byte_level_token(token, &tokenizer->decoded);
  else
    read_sentencepiece_token(token, &tokenizer->decoded);
  tokenizer->spans[id] = (Span){from, tokenizer->decoded.size};
}

static void load_added_tokens(Tokenizer *tokenizer, const json_t *list, const json_t *normalizer) {
  /* Added tokens are looked for in the text as it was given, which a space mark would change. */
  const bool is_rewritten = normalizer && !tokenizer->is_byte_level;
  tokenizer->added_count = json_array_size(list);
  tokenizer->added = reallocate(NULL, (tokenizer->added_count + 1) * sizeof(AddedToken));
  for (size_t i = 0; i < tokenizer->added_count; ++i) {
    const json_t *entry = json_array_get(list, i);
    const AddedToken token = {json_text(member(entry, "content")), token_id(member(entry, "id")),
                              member_is_true(entry, "special"), member_is_true(entry, "rstrip")};
    if (!token.text.size || member_is_true(entry, "lstrip") ||
        member_is_true(entry, "single_word") ||
        (is_rewritten && member_is_true(entry, "normalized")))
      refuse("added token", entry);
    tokenizer->added[i] = token;
    tokenizer->starts_added[(unsigned char)token.text.bytes[0]] = true;
    set_spelling(tokenizer, token.id, token.is_special ? text_of("") : token.text);
  }
}

/* Tokens that a template puts after the text are left out, because the model is to continue it. */
static void load_start(Tokenizer *tokenizer, const json_t *step) {
  if (member_is(step, "type", "ByteLevel")) /* It changes only offsets. */
    return;
  if (!member_is(step, "type", "TemplateProcessing"))
    refuse("post-processor", step);
  const json_t *pieces = member(step, "single"), *special;
  for (size_t i = 0; (special = member(json_array_get(pieces, i), "SpecialToken")); ++i) {
    const char *name = json_text(member(special, "id")).bytes;
    const json_t *ids = member(member(member(step, "special_tokens"), name), "ids");
    for (size_t j = 0; j < json_array_size(ids); ++j)
      append_token(&tokenizer->start, token_id(json_array_get(ids, j)));
  }
}

Tokenizer *load_tokenizer(const char *path) {
  Tokenizer *tokenizer = reallocate(NULL, sizeof *tokenizer);
  *tokenizer = (Tokenizer){.file = read_json(path)};
  const json_t *file = tokenizer->file, *step;
  tokenizer->bpe = load_bpe(member(file, "model"));
  tokenizer->splitter = load_splitter(member(file, "normalizer"), member(file, "pre_tokenizer"));
  for (size_t i = 0; (step = step_of(member(file, "post_processor"), "processors", i)); ++i)
    load_start(tokenizer, step);

  load_decoder(tokenizer, member(file, "decoder"));
  json_t *vocabulary = member(member(file, "model"), "vocab"), *id;
  const char *token;
  json_object_foreach(vocabulary, token, id) {
    set_spelling(tokenizer, token_id(id), text_of(token));
  }
  load_added_tokens(tokenizer, member(file, "added_tokens"), member(file, "normalizer"));
  return tokenizer;
}

void free_tokenizer(Tokenizer *tokenizer) {
  free(tokenizer->spans);
  free(tokenizer->decoded.bytes);
  free(tokenizer->added);
  free(tokenizer->start.ids);
  free_bpe(tokenizer->bpe);
  free_splitter(tokenizer->splitter);
  json_decref(tokenizer->file);
  free(tokenizer);
}

void encode_start(const Tokenizer *tokenizer, Tokens *tokens) {
  for (size_t i = 0; i < tokenizer->start.count; ++i)
    append_token(tokens, tokenizer->start.ids[i]);
}

/* Returns the character at `*at`, and moves past it. */
static int32_t next_character(Text text, size_t *at) {
  int32_t character;
  const ptrdiff_t size =
      utf8proc_iterate((const uint8_t *)text.bytes + *at, (ptrdiff_t)(text.size - *at), &character);
  if (size < 0)
    die("the text is not UTF-8, at byte %zu", *at);
  *at += (size_t)size;
  return character;
}

static size_t skip_spaces(Text text, size_t at) {
  for (size_t next = at; at < text.size; at = next) {
    const int32_t character = next_character(text, &next);
    const utf8proc_category_t category = utf8proc_category(character);
    if (!(character >= '\t' && character <= '\r') && character != 0x85 &&
        !(category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP))
      break;
  }
  return at;
}

/* The longest that starts at `at`, or NULL. A special one must lie outside the message. */
static const AddedToken *find_added(const Tokenizer *tokenizer, Text text, size_t at,
                                    Span message) {
  if (!tokenizer->starts_added[(unsigned char)text.bytes[at]])
    return NULL;
  const AddedToken *longest = NULL;
  for (size_t i = 0; i < tokenizer->added_count; ++i) {
    const AddedToken *token = &tokenizer->added[i];
    if (token->is_special && at < message.to && at + token->text.size > message.from)
      continue;
    if (has_at(text, at, token->text) && (!longest || token->text.size > longest->text.size))
      longest = token;
  }
  return longest;
}

void encode(const Tokenizer *tokenizer, Text before, Text message, Text after, Tokens *tokens) {
  for (size_t at = 0; at < message.size;) /* What follows relies on valid UTF-8. */
    next_character(message, &at);
  Buffer joined = {0};
  append_text(&joined, before);
  append_text(&joined, message);
  append_text(&joined, after);
  const Text text = contents(joined);

  size_t done = 0;
  for (size_t at = 0; at < text.size;) {
    const AddedToken *token =
        find_added(tokenizer, text, at, (Span){before.size, before.size + message.size});
    if (!token) {
      ++at;
      continue;
    }
    encode_words(tokenizer->splitter, tokenizer->bpe, slice(text, done, at), done == 0, tokens);
    append_token(tokens, token->id);
    at += token->text.size;
    done = at = token->takes_spaces_after ? skip_spaces(text, at) : at;
  }
  encode_words(tokenizer->splitter, tokenizer->bpe, slice(text, done, text.size), done == 0,
               tokens);
  free(joined.bytes);
}

Text decode(const Tokenizer *tokenizer, int64_t id, bool is_first) {
  const Span span = (uint64_t)id < tokenizer->span_count ? tokenizer->spans[id] : (Span){0, 0};
  if (span.from == span.to)
    return text_of("");
  const Text all = contents(tokenizer->decoded);
  const bool skips = is_first && tokenizer->strips_space && all.bytes[span.from] == ' ';
  return slice(all, span.from + skips, span.to);
}
