#include "model/source/source.h"

#include <fnmatch.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"

/* ---- Opening ---- */

/* A safetensors file has no settings of its own, so it stands for the folder that it is in. */
static bool use_enclosing_folder(source *files)
{
    const char *path = files->path, *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    files->path = slash ? arena_copy(&files->memory, path, (size_t)(slash - path)) : ".";
    if (!files->path)
        return error_no_memory(files->error);
    return strcmp(name, "model.safetensors") == 0 || fnmatch("model-*-of-*", name, 0) == 0 ||
           strcmp(name, "adapter_model.safetensors") == 0 ||
           error_set(files->error, BATON_ERROR_MODEL,
                     "%s: is not a model by itself; give a folder that holds config.json, "
                     "tokenizer.json and model.safetensors",
                     path);
}

static bool open_path(source *files, const char *path)
{
    files->path = arena_copy(&files->memory, path, strlen(path));
    if (!files->path)
        return error_no_memory(files->error);
    if (file_is_folder(path))
        return folder_source_open(files);
    if (file_exists(path) && fnmatch("*.safetensors", path, 0) == 0)
        return use_enclosing_folder(files) && folder_source_open(files);
    files->is_gguf = true;
    return gguf_source_open(files);
}

bool source_open_with(source *files, const char *path, const char *overrides, baton_error *error)
{
    *files = (source){.error = error, .overrides = overrides && *overrides ? overrides : NULL};
    if (!open_path(files, path))
        files->failed = true;
    else if (files->overrides && !files->is_gguf)
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "--override-kv is for GGUF files; change this model's config.json");
    return !files->failed;
}

bool source_open(source *files, const char *path, baton_error *error)
{
    return source_open_with(files, path, NULL, error);
}

bool source_load(source *files)
{
    if (!(files->is_gguf ? gguf_source_load(files) : folder_source_load(files)) ||
        !source_read_embedding_config(files))
        files->failed = true;
    return !files->failed;
}

void source_close(source *files)
{
    json_object_put(files->settings);
    json_object_put(files->unread);
    json_object_put(files->generation);
    tokenizer_close(files->tokenizer);
    gguf_close(&files->gguf);
    tensor_set_close(&files->safetensors);
    arena_free(&files->memory);
}

bool source_keep_template(source *files, const char **slot, const char *text, size_t length)
{
    if (*slot || length == 0)
        return true;
    if (memchr(text, 0, length))
        return error_set(files->error, BATON_ERROR_MODEL, "%s: its chat template is not text",
                         files->path);
    *slot = arena_copy(&files->memory, text, length);
    return *slot || error_no_memory(files->error);
}

static bool member_add(source *files, json_object *object, const char *key, json_object *value)
{
    if (object && json_object_object_add(object, key, value) == 0)
        return true;
    json_object_put(value);
    return source_need(files, NULL);
}

bool source_set(source *files, const char *key, json_object *value)
{
    return member_add(files, files->settings, key, value);
}

bool source_mark_unread(source *files, const char *key)
{
    if (!files->unread)
        files->unread = json_object_new_object();
    return member_add(files, files->unread, key,
                      json_object_get(json_member(files->settings, key)));
}

bool source_add_defaults(source *files, const char *json)
{
    json_object *defaults = source_need(files, json_tokener_parse(json));
    if (!defaults)
        return false;
    json_object_iter member;
    json_object_object_foreachC(defaults, member)
    {
        if (!json_object_object_get_ex(files->settings, member.key, NULL))
            source_set(files, member.key, json_object_get(member.val));
    }
    json_object_put(defaults);
    return !files->failed;
}

/* ---- Failing ---- */

bool source_fail(source *files, baton_status status, const char *format, ...)
{
    if (files->failed)
        return false;
    files->failed = true;
    char cause[sizeof files->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    return error_set(files->error, status, "%s: %s", files->settings_path, cause);
}

void *source_need(source *files, void *allocation)
{
    if (!allocation)
        source_fail(files, BATON_ERROR_MEMORY, "out of memory");
    return allocation;
}

/* ---- Settings ---- */

json_object *source_setting(const source *files, names key)
{
    const char *name = source_name(files, key);
    if (name && files->unread)
        json_object_object_del(files->unread, name);
    return name ? json_member(files->settings, name) : NULL;
}

static void refuse(source *files, names key, const char *wanted)
{
    json_object *value = source_setting(files, key);
    source_fail(files, BATON_ERROR_MODEL, "%s is %.80s, and must be %s", source_name(files, key),
                value ? json_object_to_json_string(value) : "missing", wanted);
}

bool number_in_range(const json_object *value, number_range range)
{
    if (!json_object_is_type(value, json_type_int) && !json_object_is_type(value, json_type_double))
        return false;
    double number = json_object_get_double(value);
    return number >= range.least && number <= range.most &&
           (!range.whole || number == floor(number));
}

bool setting_is_neutral(json_object *value, double neutral)
{
    switch (json_object_get_type(value)) {
    case json_type_array:
        for (size_t i = 0; i < json_object_array_length(value); i++) {
            if (!setting_is_neutral(json_object_array_get_idx(value, i), neutral))
                return false;
        }
        return true;
    case json_type_object:
        return json_object_object_length(value) == 0;
    case json_type_null:
    case json_type_string:
        return false;
    default:
        return json_object_get_double(value) == neutral;
    }
}

static double read_number(source *files, names key, double fallback, number_range range)
{
    json_object *value = source_setting(files, key);
    if (number_in_range(value, range))
        return json_object_get_double(value);
    if (!value && fallback >= range.least && fallback <= range.most)
        return fallback;
    char wanted[96];
    snprintf(wanted, sizeof wanted, "%s from %.10g to %.10g",
             range.whole ? "an integer" : "a number", range.least, range.most);
    refuse(files, key, wanted);
    return range.least;
}

uint32_t source_count(source *files, names key, uint32_t fallback, uint32_t least, uint32_t most)
{
    return (uint32_t)read_number(files, key, fallback, (number_range){least, most, true});
}

uint32_t source_layer_count(source *files, names key, uint32_t index, uint32_t fallback,
                            uint32_t least, uint32_t most)
{
    json_object *list = source_setting(files, key);
    if (!json_object_is_type(list, json_type_array))
        return source_count(files, key, fallback, least, most);
    json_object *value = json_object_array_get_idx(list, index);
    if (least == 0 && most == 1 && json_object_is_type(value, json_type_boolean))
        return json_object_get_boolean(value);
    if (number_in_range(value, (number_range){least, most, true}))
        return (uint32_t)json_object_get_int64(value);
    source_fail(files, BATON_ERROR_MODEL, "%s has no integer from %u to %u for layer %u",
                source_name(files, key), least, most, index);
    return least;
}

double source_number(source *files, names key, double fallback, double least, double most)
{
    return read_number(files, key, fallback, (number_range){least, most, false});
}

/* NULL when the setting is absent, or fails by being of another type. */
static json_object *read_typed(source *files, names key, json_type type, const char *wanted)
{
    json_object *value = source_setting(files, key);
    if (!value || json_object_is_type(value, type))
        return value;
    refuse(files, key, wanted);
    return NULL;
}

bool source_flag(source *files, names key, bool fallback)
{
    json_object *value = read_typed(files, key, json_type_boolean, "true or false");
    return value ? json_object_get_boolean(value) : fallback;
}

bool source_lists(source *files, names key, uint32_t index, bool fallback)
{
    json_object *list = read_typed(files, key, json_type_array, "a list");
    for (size_t i = 0; list && i < json_object_array_length(list); i++) {
        if (number_in_range(json_object_array_get_idx(list, i), (number_range){index, index, true}))
            return true;
    }
    return !list && fallback;
}

const char *source_string(source *files, names key, const char *fallback)
{
    json_object *value = read_typed(files, key, json_type_string, "a string");
    return value ? json_object_get_string(value) : fallback;
}

void source_expect(source *files, names key, double value, const char *feature)
{
    json_object *found = source_setting(files, key);
    if (found && json_object_get_double(found) != value)
        source_fail(files, BATON_ERROR_UNSUPPORTED, "%s is %.80s, and baton does not run %s",
                    source_name(files, key), json_object_to_json_string(found), feature);
}
