#include "base/text_list.h"

#include <string.h>

#define SPACE " \t\r\n"

const char *list_next(const char **list, size_t *length)
{
    while (*list && **list) {
        const char *item = *list;
        *list += strcspn(item, ",");
        const char *end = *list;
        *list += **list != '\0';
        while (item < end && strchr(SPACE, *item))
            item++;
        while (item < end && strchr(SPACE, end[-1]))
            end--;
        *length = (size_t)(end - item);
        if (*length > 0)
            return item;
    }
    return NULL;
}

bool text_list_add(text_list *texts, const char *text, arena *memory)
{
    /* Its room is the next power of two. */
    if ((texts->count & (texts->count - 1)) == 0) {
        const char **items = arena_alloc(memory, texts->count * 2 + 1, sizeof *items);
        if (!items)
            return false;
        for (size_t i = 0; i < texts->count; i++)
            items[i] = texts->items[i];
        texts->items = items;
    }
    texts->items[texts->count++] = text;
    return true;
}

bool text_list_split(text_list *texts, const char *list, arena *memory)
{
    size_t length;
    for (const char *item; (item = list_next(&list, &length));) {
        const char *copy = arena_copy(memory, item, length);
        if (!copy || !text_list_add(texts, copy, memory))
            return false;
    }
    return true;
}

bool list_holds(const char *word, const char *const *words, size_t count)
{
    for (size_t i = 0; word && i < count; i++) {
        if (strcmp(word, words[i]) == 0)
            return true;
    }
    return false;
}
