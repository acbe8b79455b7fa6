#include "bpe.h"

#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

enum { NONE = -1 };

/* Ranks start at 1, and the lowest merges first. An empty slot has rank 0. */
typedef struct Merge {
  int left, right, merged, rank;
} Merge;

struct Bpe {
  const json_t *vocabulary;
  Merge *merges; /* A hash table, at most half full. */
  size_t slots;
  int unknown;
  bool byte_fallback, fuse_unknown, ignore_merges;
};

static int find_token(const Bpe *bpe, Text text) {
  const json_t *id = json_object_getn(bpe->vocabulary, text.bytes, text.size);
  return id ? token_id(id) : NONE;
}

/* The slot that holds this pair, or else the empty one that would. */
static Merge *find_merge(const Bpe *bpe, int left, int right) {
  const uint64_t hash = ((uint64_t)left << 32 | (uint32_t)right) * 0x9E3779B97F4A7C15u >> 32;
  for (size_t slot = hash % bpe->slots;; slot = (slot + 1) % bpe->slots) {
    Merge *merge = &bpe->merges[slot];
    if (!merge->rank || (merge->left == left && merge->right == right))
      return merge;
  }
}

static void add_merge(Bpe *bpe, const json_t *pair, int rank) {
  Text left = json_text(json_array_get(pair, 0)), right = json_text(json_array_get(pair, 1));
  const Text line = json_text(pair); /* Older files have "left right". */
  const size_t space = strcspn(line.bytes, " ");
  if (space < line.size) {
    left = slice(line, 0, space);
    right = slice(line, space + 1, line.size);
  }
  Buffer both = {0};
  append_text(&both, left);
  append_text(&both, right);
  const Merge merge = {find_token(bpe, left), find_token(bpe, right),
                       find_token(bpe, contents(both)), rank};
  free(both.bytes);
  if (merge.left == NONE || merge.right == NONE || merge.merged == NONE)
    refuse("merge of unknown tokens", pair);
  *find_merge(bpe, merge.left, merge.right) = merge;
}

Bpe *load_bpe(json_t *model) {
  const json_t *merges = member(model, "merges"), *unknown = member(model, "unk_token");
  if (!json_is_array(merges) || !json_is_object(member(model, "vocab")))
    refuse("type of model", member(model, "type"));
  const char *const options[] = {"dropout", "continuing_subword_prefix", "end_of_word_suffix"};
  for (size_t i = 0; i < sizeof options / sizeof *options; ++i) {
    const json_t *value = member(model, options[i]);
    if (json_text(value).size || json_number_value(value) != 0)
      refuse(options[i], value);
  }

  Bpe *bpe = reallocate(NULL, sizeof *bpe);
  *bpe = (Bpe){.vocabulary = member(model, "vocab"),
               .slots = 2 * json_array_size(merges) + 1,
               .byte_fallback = member_is_true(model, "byte_fallback"),
               .fuse_unknown = member_is_true(model, "fuse_unk"),
               .ignore_merges = member_is_true(model, "ignore_merges")};
  bpe->unknown = unknown ? find_token(bpe, json_text(unknown)) : NONE;
  bpe->merges = reallocate(NULL, bpe->slots * sizeof(Merge));
  memset(bpe->merges, 0, bpe->slots * sizeof(Merge));
  for (size_t i = 0; i < json_array_size(merges); ++i)
    add_merge(bpe, json_array_get(merges, i), (int)i + 1);
  return bpe;
}

void free_bpe(Bpe *bpe) {
  free(bpe->merges);
  free(bpe);
}

/* Appends a token such as <0xE2> for each byte, or nothing if the vocabulary lacks one. */
static bool append_bytes(const Bpe *bpe, Text character, Tokens *tokens) {
  for (size_t i = 0; i < character.size; ++i) {
    char name[sizeof "<0xFF>"];
    snprintf(name, sizeof name, "<0x%02X>", (unsigned char)character.bytes[i]);
    const int id = find_token(bpe, text_of(name));
    if (id == NONE) {
      tokens->count -= i;
      return false;
    }
    append_token(tokens, id);
  }
  return true;
}

/* As in Transformers, a character that no token can stand for is dropped. */
static void append_characters(const Bpe *bpe, Text word, Tokens *tokens) {
  bool after_unknown = false;
  for (size_t at = 0, size; at < word.size; at += size) {
    size = (size_t)utf8proc_utf8class[(unsigned char)word.bytes[at]];
    const Text character = slice(word, at, at + size);
    const int id = find_token(bpe, character);
    if (id != NONE)
      append_token(tokens, id);
    const bool known = id != NONE || (bpe->byte_fallback && append_bytes(bpe, character, tokens));
    if (!known && bpe->unknown != NONE && !(bpe->fuse_unknown && after_unknown))
      append_token(tokens, bpe->unknown);
    after_unknown = !known;
  }
}

/* A word's symbols form a linked list, and its pairs that could merge wait in a binary heap. */
typedef struct Symbol {
  int id; /* NONE once it has merged into the one before. */
  ptrdiff_t previous, next;
} Symbol;

typedef struct Candidate {
  const Merge *merge;
  ptrdiff_t left;
} Candidate;

typedef struct Heap {
  Candidate *items;
  size_t count;
} Heap;

static bool precedes(Candidate a, Candidate b) {
  return a.merge->rank != b.merge->rank ? a.merge->rank < b.merge->rank : a.left < b.left;
}

static void push(Heap *heap, Candidate candidate) {
  size_t hole = heap->count++;
  for (; hole && precedes(candidate, heap->items[(hole - 1) / 2]); hole = (hole - 1) / 2)
    heap->items[hole] = heap->items[(hole - 1) / 2];
  heap->items[hole] = candidate;
}

static Candidate pop(Heap *heap) {
  const Candidate first = heap->items[0], last = heap->items[--heap->count];
  size_t hole = 0;
  for (size_t child; (child = 2 * hole + 1) < heap->count; hole = child) {
    child += child + 1 < heap->count && precedes(heap->items[child + 1], heap->items[child]);
    if (!precedes(heap->items[child], last))
      break;
    heap->items[hole] = heap->items[child];
  }
  heap->items[hole] = last;
  return first;
}

static void offer_pair(const Bpe *bpe, const Symbol *symbols, ptrdiff_t left, Heap *heap) {
  if (left == NONE || symbols[left].next == NONE)
    return;
  const Merge *merge = find_merge(bpe, symbols[left].id, symbols[symbols[left].next].id);
  if (merge->rank)
    push(heap, (Candidate){merge, left});
}

/* Merges in place, and returns how many ids are left. */
static size_t merge_pairs(const Bpe *bpe, int64_t *ids, size_t count) {
  Symbol *symbols = reallocate(NULL, count * sizeof *symbols);
  /* Each of fewer than `count` merges takes one candidate and adds at most two. */
  Heap heap = {reallocate(NULL, 2 * count * sizeof(Candidate)), 0};
  const ptrdiff_t last = (ptrdiff_t)count - 1;
  for (ptrdiff_t i = last; i >= 0; --i) {
    symbols[i] = (Symbol){(int)ids[i], i > 0 ? i - 1 : NONE, i < last ? i + 1 : NONE};
    offer_pair(bpe, symbols, i, &heap);
  }

  while (heap.count) {
    const Candidate best = pop(&heap);
    Symbol *left = &symbols[best.left];
    if (left->id != best.merge->left || left->next == NONE ||
        symbols[left->next].id != best.merge->right)
      continue; /* An earlier merge took one of the two. */
    Symbol *right = &symbols[left->next];
    left->id = best.merge->merged;
    left->next = right->next;
    right->id = NONE;
    if (left->next != NONE)
      symbols[left->next].previous = best.left;
    offer_pair(bpe, symbols, left->previous, &heap);
    offer_pair(bpe, symbols, best.left, &heap);
  }

  count = 0;
  for (ptrdiff_t i = 0; i != NONE; i = symbols[i].next)
    ids[count++] = symbols[i].id;
  free(heap.items);
  free(symbols);
  return count;
}

void encode_word(const Bpe *bpe, Text word, Tokens *tokens) {
  const int whole = bpe->ignore_merges ? find_token(bpe, word) : NONE;
  if (whole != NONE) {
    append_token(tokens, whole);
    return;
  }
  const size_t first = tokens->count;
  append_characters(bpe, word, tokens);
  if (tokens->count - first > 1)
    tokens->count = first + merge_pairs(bpe, tokens->ids + first, tokens->count - first);
}
