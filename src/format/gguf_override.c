/* Metadata that the user gives in place of a file's own, spelt as llama.cpp's --override-kv. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text_list.h"
#include "format/gguf.h"

static bool is_typed(const char *text, const char *type, const char **rest)
{
    size_t length = strlen(type);
    *rest = text + strcspn(text, ":") + (strchr(text, ':') != NULL);
    return strncmp(text, type, length) == 0 && text[length] == ':';
}

typedef union {
    int64_t integer;
    double number;
    bool flag;
    slice string;
} scalar;

/* `text` is TYPE:VALUE. */
static bool scalar_parse(const char *text, scalar *held, gguf_value *value)
{
    const char *rest;
    char *end;
    errno = 0;
    if (is_typed(text, "int", &rest)) {
        value->type = GGUF_I64;
        held->integer = strtoll(rest, &end, 10);
        return end > rest && !*end && errno == 0;
    }
    if (is_typed(text, "float", &rest)) {
        value->type = GGUF_F64;
        held->number = (float)strtod(rest, &end); /* As a file would hold it. */
        return end > rest && !*end && isfinite(held->number);
    }
    if (is_typed(text, "bool", &rest)) {
        value->type = GGUF_BOOL;
        held->flag = strcmp(rest, "true") == 0;
        return held->flag || strcmp(rest, "false") == 0;
    }
    bool is_string = is_typed(text, "str", &rest);
    value->type = GGUF_STRING;
    held->string = slice_of_string(rest);
    value->strings = &held->string;
    return is_string;
}

/* Types that a reader takes for one another are of one kind. */
static gguf_type kind_of(gguf_type type)
{
    if (type == GGUF_F32 || type == GGUF_F64)
        return GGUF_F64;
    return type == GGUF_BOOL || type == GGUF_STRING || type == GGUF_ARRAY ? type : GGUF_I64;
}

static bool value_put(gguf_file *file, const gguf_value *value, baton_error *error)
{
    const gguf_value *old = gguf_find(file, value->key);
    if (old && kind_of(old->type) != value->type)
        return error_invalid(error, "override-kv", "%s has another type in the file", value->key);
    gguf_value *values = arena_alloc(&file->tensors.memory, file->value_count + 1, sizeof *values);
    if (!values)
        return error_no_memory(error);
    size_t before = 0;
    while (before < file->value_count && strcmp(file->values[before].key, value->key) < 0)
        before++;
    size_t after = file->value_count - before - (old != NULL);
    memcpy(values, file->values, before * sizeof *values);
    values[before] = *value;
    memcpy(values + before + 1, file->values + file->value_count - after, after * sizeof *values);
    file->values = values;
    file->value_count = before + 1 + after;
    return true;
}

bool gguf_override(gguf_file *file, const char *overrides, baton_error *error)
{
    size_t length;
    for (const char *item; (item = list_next(&overrides, &length));) {
        char *key = arena_copy(&file->tensors.memory, item, length);
        scalar *held = arena_alloc(&file->tensors.memory, 1, sizeof *held);
        if (!key || !held)
            return error_no_memory(error);
        char *sign = strchr(key, '=');
        gguf_value value = {.key = key, .count = 1, .data = (const uint8_t *)held};
        if (!sign || sign == key || !scalar_parse(sign + 1, held, &value))
            return error_invalid(error, "override-kv",
                                 "'%.200s' is not KEY=TYPE:VALUE, with the type int, float, bool "
                                 "or str",
                                 key);
        *sign = '\0';
        if (!value_put(file, &value, error))
            return false;
    }
    return true;
}
