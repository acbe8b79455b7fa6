/* Chats with a language model, or has it continue a text. See README.md. */
#define _POSIX_C_SOURCE 200809L

#include "flags.h"
#include "generator.h"
#include "printer.h"
#include "tokenizer.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

typedef struct Chat {
  const Settings *settings;
  const Tokenizer *tokenizer;
  Generator *generator;
  size_t limit; /* On the tokens of an answer. */
  bool prints_ids;

  size_t cached;  /* The positions of the cache that hold the conversation. */
  Tokens pending; /* What belongs to the conversation, but is not in the cache yet. */
} Chat;

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void add_message(Chat *chat, Text message) {
  const Settings *settings = chat->settings;
  if (!settings->has_chat) { /* Each text is continued on its own. */
    chat->cached = chat->pending.count = 0;
    encode_start(chat->tokenizer, &chat->pending);
  }
  encode(chat->tokenizer, chat->cached ? settings->between : settings->first, message,
         settings->after, &chat->pending);
  if (!chat->pending.count)
    die("the text gives no tokens");
  if (chat->cached + chat->pending.count > settings->context)
    die("the cache is full: this takes %zu tokens, and %zu of %zu positions are free; "
        "export with a larger --context",
        chat->pending.count, settings->context - chat->cached, settings->context);
}

/* Returns the number of tokens, of which there is at least one. */
static size_t print_answer(const Chat *chat, int64_t *out_last) {
  Printer printer = {0};
  size_t count = 0;
  for (; next_token(chat->generator, out_last); ++count) {
    const bool starts_text = count == 0 && chat->settings->has_chat;
    if (chat->prints_ids)
      printf("%s%" PRId64, count ? " " : "", *out_last);
    else if (!is_stop_token(chat->settings, *out_last))
      print_bytes(&printer, decode(chat->tokenizer, *out_last, starts_text));
    fflush(stdout);
  }
  finish_printing(&printer);
  putchar('\n');
  fflush(stdout);
  return count;
}

static void answer(Chat *chat, Text message) {
  add_message(chat, message);
  const size_t context = chat->settings->context, prompt = chat->pending.count;
  /* An answer's last token is never fed back, so it needs no position. */
  const size_t room = context - chat->cached - prompt + 1;

  const double began = seconds();
  start_answer(chat->generator, chat->cached, &chat->pending,
               room < chat->limit ? room : chat->limit);
  const double prefilled = seconds();
  int64_t last;
  const size_t count = print_answer(chat, &last);
  fprintf(stderr, "[prefill: %zu tokens, %.1f a second; decode: %zu tokens, %.1f a second]\n",
          prompt, (double)prompt / (prefilled - began), count - 1,
          (double)(count - 1) / (seconds() - prefilled));

  chat->cached += prompt + count - 1;
  chat->pending.count = 0;
  if (is_stop_token(chat->settings, last)) /* The template ends the answer before the next turn. */
    return;
  if (count < chat->limit)
    die("the cache is full, at %zu positions; export with a larger --context", context);
  append_token(&chat->pending, last);
}

static void answer_each_line(Chat *chat) {
  const bool is_terminal = isatty(STDIN_FILENO);
  char *line = NULL;
  size_t capacity = 0;
  for (;;) {
    if (is_terminal)
      fputs("> ", stderr);
    ssize_t size = getline(&line, &capacity, stdin);
    if (size < 0)
      break;
    while (size > 0 && (line[size - 1] == '\n' || line[size - 1] == '\r'))
      --size;
    if (size > 0)
      answer(chat, (Text){line, (size_t)size});
  }
  if (is_terminal)
    fputc('\n', stderr);
  free(line);
}

int main(int argc, char **argv) {
  const char *folder = ".", *prompt = "", *print = "text";
  long limit = 512, top_k = 50, seed = 0;
  double temperature = 0.7, top_p = 0.9;
  const Flag flags[] = {
      {"--model", "the folder of the export", .text = &folder},
      {"--prompt", "the one message to answer; without it, each line of input", .text = &prompt},
      {"--tokens", "the most tokens in an answer", .count = &limit},
      {"--temperature", "divides the logits; 0 takes the likeliest token", .number = &temperature},
      {"--top-k", "draws from this many tokens; 0 for all", .count = &top_k},
      {"--top-p", "draws from the likeliest tokens that add up to this", .number = &top_p},
      {"--seed", "where the random numbers start", .count = &seed},
      {"--print", "text or ids", .text = &print},
      {0},
  };
  parse_flags(argc, argv, flags);
  if (limit < 1)
    die("--tokens must be at least 1");
  if (top_p > 1)
    die("--top-p must be at most 1");
  if (strcmp(print, "text") != 0 && strcmp(print, "ids") != 0)
    die("--print must be text or ids");
  if (chdir(folder) != 0)
    die("%s: %s", folder, strerror(errno));

  Settings settings = load_settings("text.json");
  Tokenizer *tokenizer = load_tokenizer("tokenizer.json");
  const Sampling sampling = {(float)temperature, (float)top_p, top_k, (uint64_t)seed};
  Chat chat = {.settings = &settings,
               .tokenizer = tokenizer,
               .generator = open_generator(&settings, sampling),
               .limit = (size_t)limit,
               .prints_ids = strcmp(print, "ids") == 0};
  if (*prompt)
    answer(&chat, text_of(prompt));
  else
    answer_each_line(&chat);

  free(chat.pending.ids);
  close_generator(chat.generator);
  free_tokenizer(tokenizer);
  free_settings(&settings);
  return 0;
}
