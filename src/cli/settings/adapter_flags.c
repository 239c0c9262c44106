#include "cli/settings/adapter_flags.h"

#include <math.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/json_reader.h"
#include "cli/settings/model_path.h"

static bool is_number(const char *text)
{
    char *end;
    (void)strtod(text, &end);
    return *text && !*end && !text[strspn(text, "0123456789.eE+-")];
}

bool adapter_flags_take_more(const char *spelling, char ***arguments, cli_settings *settings,
                             baton_error *error)
{
    text_list *words = &settings->adapter_words;
    if (strcmp(spelling, "--lora-scaled") == 0 && words->count > 0 && **arguments &&
        is_number(**arguments)) {
        const char **last = &words->items[words->count - 1];
        *last = arena_printf(&settings->memory, "%s:%s", *last, *(*arguments)++);
        return *last || error_no_memory(error);
    }
    while (strcmp(spelling, "--lora-modules") == 0 && **arguments && (**arguments)[0] != '-' &&
           strpbrk(**arguments, "={")) {
        if (!text_list_add(words, *(*arguments)++, &settings->memory))
            return error_no_memory(error);
    }
    return true;
}

/* vLLM's {"name": NAME, "path": PATH} */
static bool json_add(const char *text, text_list *items, arena *memory, baton_error *error)
{
    json_object *object = NULL;
    json_parse(text, strlen(text), &object, &(baton_error){0});
    const char *name = json_member_string(object, "name");
    const char *path = json_member_string(object, "path");
    const char *item = name && path ? arena_printf(memory, "%s=%s", name, path) : NULL;
    json_object_put(object);
    if (!name || !path)
        return error_invalid(error, "lora", "'%.200s' is no JSON with a name and a path", text);
    return (item && text_list_add(items, item, memory)) || error_no_memory(error);
}

static bool items_split(cli_settings *settings, text_list *items, baton_error *error)
{
    arena *memory = &settings->memory;
    for (size_t i = 0; i < settings->adapter_words.count; i++) {
        const char *word = settings->adapter_words.items[i];
        bool ok = word[0] == '{'
                      ? json_add(word, items, memory, error)
                      : (file_exists(model_in_word(word)) ? text_list_add(items, word, memory)
                                                          : text_list_split(items, word, memory)) ||
                            error_no_memory(error);
        if (!ok)
            return false;
    }
    return items->count <= BATON_MAX_ADAPTERS ||
           error_invalid(error, "lora", "a model can have at most %d adapters", BATON_MAX_ADAPTERS);
}

static bool item_read(const char *item, listed_adapter *adapter, const char **path, arena *memory,
                      baton_error *error)
{
    const char *start = model_in_word(item);
    const char *colon = strrchr(start, ':');
    bool is_scaled = colon && is_number(colon + 1) && !file_exists(start);
    double scale = is_scaled ? strtod(colon + 1, NULL) : 1;
    if (!(fabs(scale) <= BATON_MAX_ADAPTER_SCALE))
        return error_invalid(error, "lora", "a scale must be from -%d to %d",
                             BATON_MAX_ADAPTER_SCALE, BATON_MAX_ADAPTER_SCALE);
    size_t length = is_scaled ? (size_t)(colon - start) : strlen(start);
    if (length == 0)
        return error_invalid(error, "lora", "'%.200s' has no path", item);
    *path = arena_copy(memory, start, length);
    adapter->scale = (float)scale;
    adapter->name = start > item ? arena_copy(memory, item, (size_t)(start - item - 1)) : NULL;
    /* Where the files lie is not a client's business. */
    size_t end = length;
    while (end > 1 && start[end - 1] == '/')
        end--;
    size_t first = *path && file_exists(*path) ? end : 0;
    while (first > 0 && start[first - 1] != '/')
        first--;
    adapter->label = arena_copy(memory, start + first, end - first);
    return (*path && adapter->label && (adapter->name || start == item)) || error_no_memory(error);
}

bool adapter_flags_settle(cli_settings *settings, baton_error *error)
{
    text_list items = {0};
    if (!items_split(settings, &items, error))
        return false;
    listed_adapter *adapters = arena_alloc(&settings->memory, items.count + 1, sizeof *adapters);
    if (!adapters)
        return error_no_memory(error);
    for (size_t id = 0; id < items.count; id++) {
        if (!item_read(items.items[id], &adapters[id], &items.items[id], &settings->memory, error))
            return false;
        adapters[id].starts_off = settings->adapters_start_off;
        if (adapter_list_find((adapter_list){adapters, id}, adapters[id].name))
            return error_invalid(error, "lora", "two adapters are named '%.200s'",
                                 adapters[id].name);
    }
    settings->adapters = adapters;
    settings->engine.adapter_paths = items.items;
    settings->engine.adapter_count = items.count;
    return true;
}
