#include "json.h"

json_t *read_json(const char *path) {
  json_error_t error;
  json_t *root = json_load_file(path, 0, &error);
  if (!root && error.line < 0)
    die("%s", error.text);
  if (!root)
    die("%s:%d: %s", path, error.line, error.text);
  if (!json_is_object(root))
    die("%s: not a JSON object", path);
  return root;
}

json_t *member(const json_t *object, const char *key) {
  json_t *value = json_object_get(object, key);
  return json_is_null(value) ? NULL : value;
}

Text json_text(const json_t *value) {
  return text_of(json_is_string(value) ? json_string_value(value) : "");
}

bool member_is(const json_t *object, const char *key, const char *string) {
  return strcmp(json_text(member(object, key)).bytes, string) == 0;
}

bool member_is_true(const json_t *object, const char *key) {
  return json_is_true(member(object, key));
}

json_t *step_of(json_t *stage, const char *key, size_t index) {
  if (member_is(stage, "type", "Sequence"))
    return json_array_get(member(stage, key), index);
  return index == 0 ? stage : NULL;
}

void refuse(const char *what, const json_t *part) {
  const char *quoted = json_dumps(part, JSON_ENCODE_ANY);
  die("tokenizer.json: this %s is not supported: %.300s", what, quoted ? quoted : "null");
}

int token_id(const json_t *value) {
  /* Tables are indexed by id, so a wild one must not size them. */
  const json_int_t id = json_integer_value(value), limit = 1 << 24;
  if (!json_is_integer(value) || id < 0 || id >= limit)
    refuse("token id", value);
  return (int)id;
}
