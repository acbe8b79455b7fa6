#include "words.h"

#include "alphabet.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>
#include <utf8proc.h>

enum { MAX_PATTERNS = 8 };

/* Which texts get a space mark in front. */
typedef enum Prefix { NO_TEXT, EVERY_TEXT, UNMARKED_TEXT, UNMARKED_FIRST_TEXT } Prefix;

/* The steps apply in the order of these fields, so loading refuses any other order. */
struct Splitter {
  bool composes; /* To Unicode's NFC. */
  Prefix prefix;
  bool marks_spaces;
  pcre2_code *patterns[MAX_PATTERNS]; /* Each cuts the pieces of the last around its matches. */
  size_t pattern_count;
  bool spells_bytes;
};

/* What the "ByteLevel" step has built in. */
static const char gpt2_pattern[] =
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";

static bool add_pattern(Splitter *splitter, const char *pattern) {
  if (splitter->pattern_count == MAX_PATTERNS)
    return false;
  /* PCRE2's \s also takes U+180E, which Unicode and Transformers do not count as a space. */
  Buffer exact = {0};
  for (size_t size; *pattern; pattern += size) {
    size = pattern[0] == '\\' && pattern[1] ? 2 : 1;
    if (size == 2 && (pattern[1] == 's' || pattern[1] == 'S'))
      append_text(&exact, text_of(pattern[1] == 's' ? "\\p{White_Space}" : "\\P{White_Space}"));
    else
      append_text(&exact, (Text){pattern, size});
  }
  int error;
  size_t offset;
  pcre2_code *code = pcre2_compile((PCRE2_SPTR)exact.bytes, exact.size,
                                   PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &offset, NULL);
  free(exact.bytes);
  splitter->patterns[splitter->pattern_count++] = code;
  return code != NULL;
}

/* This and the next return false for a step that is not supported, or not at this place. */
static bool add_normalizer(Splitter *splitter, const json_t *step) {
  if (splitter->marks_spaces)
    return false;
  if (member_is(step, "type", "NFC")) {
    splitter->composes = true;
    return true;
  }
  if (member_is(step, "type", "Prepend") && splitter->prefix == NO_TEXT) {
    splitter->prefix = EVERY_TEXT;
    return member_is(step, "prepend", SPACE_MARK);
  }
  splitter->marks_spaces = true;
  return member_is(step, "type", "Replace") && member_is(member(step, "pattern"), "String", " ") &&
         member_is(step, "content", SPACE_MARK);
}

static bool add_pre_tokenizer(Splitter *splitter, const json_t *step) {
  if (splitter->spells_bytes)
    return false;
  if (member_is(step, "type", "ByteLevel")) {
    splitter->spells_bytes = true;
    return !member_is_true(step, "add_prefix_space") &&
           (json_is_false(member(step, "use_regex")) || add_pattern(splitter, gpt2_pattern));
  }
  if (member_is(step, "type", "Digits"))
    return add_pattern(splitter, member_is_true(step, "individual_digits") ? "\\p{N}" : "\\p{N}+");
  if (member_is(step, "type", "Split")) {
    const Text pattern = json_text(member(member(step, "pattern"), "Regex"));
    return pattern.size && member_is(step, "behavior", "Isolated") &&
           !member_is_true(step, "invert") && add_pattern(splitter, pattern.bytes);
  }
  if (!member_is(step, "type", "Metaspace") || !member_is(step, "replacement", SPACE_MARK) ||
      splitter->prefix != NO_TEXT || splitter->pattern_count)
    return false;
  splitter->marks_spaces = true;
  if (!member_is(step, "prepend_scheme", "never") &&
      !json_is_false(member(step, "add_prefix_space")))
    splitter->prefix =
        member_is(step, "prepend_scheme", "first") ? UNMARKED_FIRST_TEXT : UNMARKED_TEXT;
  return json_is_false(member(step, "split")) ||
         add_pattern(splitter, SPACE_MARK "[^" SPACE_MARK "]*");
}

Splitter *load_splitter(json_t *normalizer, json_t *pre_tokenizer) {
  Splitter *splitter = reallocate(NULL, sizeof *splitter);
  *splitter = (Splitter){0};
  const json_t *step;
  for (size_t i = 0; (step = step_of(normalizer, "normalizers", i)); ++i)
    if (!add_normalizer(splitter, step))
      refuse("normalizer", step);
  for (size_t i = 0; (step = step_of(pre_tokenizer, "pretokenizers", i)); ++i)
    if (!add_pre_tokenizer(splitter, step))
      refuse("pre-tokenizer", step);
  return splitter;
}

void free_splitter(Splitter *splitter) {
  for (size_t i = 0; i < splitter->pattern_count; ++i)
    pcre2_code_free(splitter->patterns[i]);
  free(splitter);
}

/* What the cutting of one text needs at every depth. */
typedef struct Cutting {
  const Splitter *splitter;
  const Bpe *bpe;
  pcre2_match_data *match;
  Buffer word;
  Tokens *tokens;
} Cutting;

static void finish_word(Cutting *cutting, Text word) {
  if (cutting->splitter->spells_bytes) {
    cutting->word.size = 0;
    spell_bytes(word, &cutting->word);
    word = contents(cutting->word);
  }
  encode_word(cutting->bpe, word, cutting->tokens);
}

static void cut(Cutting *cutting, Text text, size_t depth) {
  if (text.size && depth == cutting->splitter->pattern_count) {
    finish_word(cutting, text);
    return;
  }
  for (size_t at = 0; at < text.size;) {
    /* Checking the UTF-8 again at every word would take quadratic time. */
    const int status =
        pcre2_match(cutting->splitter->patterns[depth], (PCRE2_SPTR)text.bytes, text.size, at,
                    PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, cutting->match, NULL);
    if (status < 0 && status != PCRE2_ERROR_NOMATCH)
      die("cannot split the text into words: PCRE2 gave error %d", status);
    const size_t *found = pcre2_get_ovector_pointer(cutting->match);
    const size_t from = status < 0 ? text.size : found[0], to = status < 0 ? text.size : found[1];
    cut(cutting, slice(text, at, from), depth + 1);
    cut(cutting, slice(text, from, to), depth + 1);
    at = to;
  }
}

static bool needs_prefix(Prefix prefix, Text text, bool is_first) {
  if (prefix == NO_TEXT || prefix == EVERY_TEXT)
    return prefix == EVERY_TEXT;
  const bool is_marked = text.bytes[0] == ' ' || has_at(text, 0, text_of(SPACE_MARK));
  return !is_marked && (is_first || prefix == UNMARKED_TEXT);
}

void encode_words(const Splitter *splitter, const Bpe *bpe, Text text, bool is_first,
                  Tokens *tokens) {
  if (!text.size)
    return;
  uint8_t *composed = NULL;
  if (splitter->composes) {
    const ptrdiff_t size = utf8proc_map((const uint8_t *)text.bytes, (ptrdiff_t)text.size,
                                        &composed, UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    if (size < 0)
      die("cannot normalize the text: %s", utf8proc_errmsg(size));
    text = (Text){(const char *)composed, (size_t)size};
  }
  Buffer normal = {0};
  if (needs_prefix(splitter->prefix, text, is_first))
    append_text(&normal, text_of(SPACE_MARK));
  if (splitter->marks_spaces)
    spell_spaces(text, &normal);
  else
    append_text(&normal, text);

  Cutting cutting = {splitter, bpe, pcre2_match_data_create(1, NULL), {0}, tokens};
  cut(&cutting, contents(normal), 0);
  pcre2_match_data_free(cutting.match);
  free(cutting.word.bytes);
  free(normal.bytes);
  free(composed);
}
