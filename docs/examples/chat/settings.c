#include "settings.h"

#include <stdlib.h>

Settings load_settings(const char *path) {
  json_t *file = read_json(path), *stop_tokens, *chat;
  int context, batch, greedy;
  json_error_t error;
  if (json_unpack_ex(file, &error, 0, "{s:i, s:i, s:b, s:o, s:o}", "context", &context, "batch",
                     &batch, "greedy", &greedy, "stop_tokens", &stop_tokens, "chat", &chat) != 0)
    die("%s: %s", path, error.text);
  if (batch != 1)
    die("%s: the model takes %d sequences at once; export it with --batch=1", path, batch);

  Settings settings = {.file = file,
                       .context = (size_t)context,
                       .is_greedy = greedy,
                       .has_chat = json_is_object(chat),
                       .first = json_text(member(chat, "first")),
                       .between = json_text(member(chat, "between")),
                       .after = json_text(member(chat, "after"))};
  for (size_t i = 0; i < json_array_size(stop_tokens); ++i)
    append_token(&settings.stop_tokens, json_integer_value(json_array_get(stop_tokens, i)));
  return settings;
}

void free_settings(Settings *settings) {
  free(settings->stop_tokens.ids);
  json_decref(settings->file);
}

bool is_stop_token(const Settings *settings, int64_t id) {
  for (size_t i = 0; i < settings->stop_tokens.count; ++i)
    if (settings->stop_tokens.ids[i] == id)
      return true;
  return false;
}
