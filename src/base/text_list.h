/* Lists of texts, and lists that are written with commas between. */
#pragma once

#include "base/arena.h"

/* Start from {0}. It lives in an arena. */
typedef struct {
    const char **items;
    size_t count;
} text_list;

/* The next item that is not empty, without the spaces around it, or NULL at the end. `*list` moves
 * on, and may be NULL. */
const char *list_next(const char **list, size_t *length);
/* `word` may be NULL, which no list holds. */
bool list_holds(const char *word, const char *const *words, size_t count);
/* Both are false without memory. The first borrows `text`. */
bool text_list_add(text_list *texts, const char *text, arena *memory);
bool text_list_split(text_list *texts, const char *list, arena *memory);
