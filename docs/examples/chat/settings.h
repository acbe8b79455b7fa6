/* What the export says about the model, in text.json. */
#ifndef SETTINGS_H
#define SETTINGS_H

#include "json.h"
#include "tokens.h"

typedef struct Settings {
  json_t *file;
  size_t context; /* The positions in the cache. */
  bool is_greedy, has_chat;
  Tokens stop_tokens;
  /* The chat template's text before the first message, before a later one, and after each. */
  Text first, between, after;
} Settings;

Settings load_settings(const char *path);
void free_settings(Settings *settings);
bool is_stop_token(const Settings *settings, int64_t id);

#endif
