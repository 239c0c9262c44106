/* Sleeping until a word changes, which may be in memory that processes share. */
#pragma once

#include <stdatomic.h>

/* Returns at once unless the word is `expected`, and may always return early. */
void futex_wait(atomic_uint *word, unsigned expected, double longest_ms);
void futex_wake_all(atomic_uint *word);
