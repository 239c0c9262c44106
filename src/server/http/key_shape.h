/* Tells a key that has no quotes from what people write around keys: names, remarks, rules,
 * placeholders and lists. Taken for a key, those could be guessed, or would lock its owner out. */
#pragma once

#include <stddef.h>

/* Each gives NULL, or what is wrong. A file takes the shapes that key generators make. */
const char *key_fault_in_file(const char *key, size_t length);
/* A flag or a variable takes passwords too. */
const char *key_fault_in_list(const char *key, size_t length);
