/* API keys, as people write them in flags and files. Only their hashes are kept, so that comparing
 * takes the same time whatever is offered. No error quotes a key. */
#pragma once

#include "base/digest.h"
#include "base/error.h"

/* Start from {0}. */
typedef struct {
    digest *hashes;
    size_t count;
    size_t capacity;
} key_set;

/* Each adds at least one key or fails, since whoever gave the flag meant to close the server. A
 * NULL list or path adds none. */
bool key_set_add_list(key_set *keys, const char *list, const char *flag, baton_error *error);
bool key_set_add_file(key_set *keys, const char *path, const char *flag, baton_error *error);
void key_set_free(key_set *keys);

/* Without the blanks around it. */
digest key_hash(const char *key, size_t length);
bool key_set_has(const key_set *keys, digest hash);
/* A key that was given twice is one. */
bool key_set_has_several(const key_set *keys);
