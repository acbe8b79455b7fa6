/* Shorthands over Jansson. A member that is absent, or whose object is NULL, counts as null. */
#ifndef JSON_H
#define JSON_H

#include "text.h"

#include <jansson.h>

/* Exits unless the file holds an object. */
json_t *read_json(const char *path);

/* NULL for null. */
json_t *member(const json_t *object, const char *key);
/* Empty for anything but a string. */
Text json_text(const json_t *value);
bool member_is(const json_t *object, const char *key, const char *string);
bool member_is_true(const json_t *object, const char *key);

/* A stage of tokenizer.json is null, one step, or a "Sequence" with a list of steps under `key`.
 * Gives NULL after the last. */
json_t *step_of(json_t *stage, const char *key, size_t index);
/* Exits, quoting the part of tokenizer.json that asks for what this tokenizer cannot do. */
void refuse(const char *what, const json_t *part) __attribute__((noreturn));
/* Exits unless `value` can be a token's id. */
int token_id(const json_t *value);

#endif
