/* A GGUF file as a source. Its metadata becomes JSON settings, like those of a config.json. */
#include <fnmatch.h>
#include <limits.h>
#include <string.h>

#include "base/log.h"
#include "base/numeric.h"
#include "base/text_list.h"
#include "model/source/ollama.h"

/* Room for a value a layer. Longer arrays are vocabularies and the like. */
#define MAX_SETTING_ELEMENTS 4096

/* Files in this format that are not language models. */
static const struct {
    const char *key;
    const char *value;
    const char *problem;
} companions[] = {
    {"general.type", "imatrix", "is an importance matrix, not a model"},
    {"general.architecture", "clip",
     "is a vision projector (mmproj), not a language model; give it with --mmproj, beside its "
     "model"},
};

/* Keys that change the maths, though they lie outside the architecture's. */
static const char *const extensions[] = {"*hadamard.*", "xielu.*"};

/* NULL for an element that JSON cannot hold. */
static json_object *element_to_json(const gguf_value *value, size_t index)
{
    int64_t integer;
    double number;
    bool flag;
    slice text;
    if (gguf_integer(value, index, &integer))
        return json_object_new_int64(integer);
    if (gguf_number(value, index, &number))
        return json_object_new_double(number);
    if (gguf_bool(value, index, &flag))
        return json_object_new_boolean(flag);
    if (gguf_text(value, index, &text) && text.length < INT_MAX)
        return json_object_new_string_len(text.bytes, (int)text.length);
    return NULL;
}

static json_object *value_to_json(const gguf_value *value)
{
    if (!value->is_array)
        return element_to_json(value, 0);
    json_object *array = json_object_new_array_ext((int)value->count + 1);
    for (size_t i = 0; array && i < value->count; i++)
        json_object_array_add(array, element_to_json(value, i));
    return array;
}

static const char *without_prefix(const char *key, slice prefix)
{
    bool has_prefix = strlen(key) > prefix.length &&
                      memcmp(key, prefix.bytes, prefix.length) == 0 && key[prefix.length] == '.';
    return has_prefix ? key + prefix.length + 1 : key;
}

static bool is_extension(const char *key)
{
    for (size_t i = 0; i < COUNT_OF(extensions); i++) {
        if (fnmatch(extensions[i], key, 0) == 0)
            return true;
    }
    return false;
}

/* A setting's usual name wins over its alias. */
static bool read_setting(source *files, const gguf_value *value, slice architecture)
{
    const char *name = without_prefix(value->key, architecture);
    bool bears_on_maths = name != value->key || is_extension(name);
    const char *usual = ollama_usual_key(name);
    if (usual != name && json_member(files->settings, usual))
        return true;
    name = usual;
    return (value->count > MAX_SETTING_ELEMENTS || source_set(files, name, value_to_json(value))) &&
           (!bears_on_maths || source_mark_unread(files, name));
}

static bool read_settings(source *files)
{
    const gguf_file *file = &files->gguf;
    slice architecture = {"", 0};
    gguf_text(gguf_find(file, "general.architecture"), 0, &architecture);
    files->settings = json_object_new_object();
    if (!files->settings)
        return error_no_memory(files->error);
    files->generation = json_object_get(files->settings);
    for (const gguf_value *value = file->values; value < file->values + file->value_count; value++)
        if (!read_setting(files, value, architecture))
            return false;
    return true;
}

/* Scripts keep overrides from the models that they once ran, and llama-server starts with them. */
static bool apply_overrides(source *files)
{
    const char *list = files->overrides;
    if (!list)
        return true;
    if (!gguf_override(&files->gguf, list, files->error))
        return false;
    files->texts = digest_extend(digest_start("overrides"), list, strlen(list));
    slice architecture = {"", 0};
    gguf_text(gguf_find(&files->gguf, "general.architecture"), 0, &architecture);
    size_t length;
    for (const char *item; (item = list_next(&list, &length));) {
        if (without_prefix(item, architecture) == item && fnmatch("general.*", item, 0) != 0 &&
            fnmatch("tokenizer.*", item, 0) != 0)
            log_line(LOG_WARNING, "--override-kv %.*s has no effect on a %.*s model", (int)length,
                     item, (int)MIN(architecture.length, 64), architecture.bytes);
    }
    return true;
}

bool gguf_source_open(source *files)
{
    return gguf_open(&files->gguf, files->path, files->error) && gguf_source_read(files);
}

bool gguf_source_read(source *files)
{
    files->generation_path = files->settings_path = files->path;
    if (!apply_overrides(files) || !read_settings(files))
        return false;
    const char *type = json_member_string(files->settings, "general.type");
    files->is_adapter = type && strcmp(type, "adapter") == 0;
    if (files->is_adapter)
        return true;
    for (size_t i = 0; i < COUNT_OF(companions); i++) {
        const char *value = json_member_string(files->settings, companions[i].key);
        if (value && strcmp(value, companions[i].value) == 0)
            return source_fail(files, BATON_ERROR_UNSUPPORTED, "%s", companions[i].problem);
    }
    if (files->gguf.tensors.count == 0 && !files->gguf.zeros)
        return source_fail(files, BATON_ERROR_MODEL, "holds no tensors, so it is not a model");
    files->architecture = json_member_string(files->settings, "general.architecture");
    if (!files->architecture)
        return source_fail(files, BATON_ERROR_MODEL, "has no general.architecture");
    return ollama_translate(files);
}

bool projector_source_open(source *files, const char *path, baton_error *error)
{
    *files = (source){.is_gguf = true, .tensors = &files->gguf.tensors, .error = error};
    files->settings_path = files->path = arena_copy(&files->memory, path, strlen(path));
    if (!files->path)
        return error_no_memory(error);
    if (!gguf_open(&files->gguf, path, error) || !read_settings(files))
        return false;
    files->architecture = json_member_string(files->settings, "projector_type");
    if (!files->architecture)
        files->architecture = json_member_string(files->settings, "vision.projector_type");
    return files->architecture ||
           source_fail(files, BATON_ERROR_MODEL, "is not a vision projector (mmproj)");
}

static bool read_template(source *files, const char *key, const char **slot)
{
    slice text = {0};
    gguf_text(gguf_find(&files->gguf, key), 0, &text);
    return source_keep_template(files, slot, text.bytes, text.length);
}

bool gguf_source_load(source *files)
{
    files->tensors = &files->gguf.tensors;
    files->tokenizer = tokenizer_open_gguf(&files->gguf, files->error);
    if (!files->tokenizer)
        return error_context(files->error, "%s", files->path);
    return read_template(files, "tokenizer.chat_template", &files->chat_template) &&
           read_template(files, "tokenizer.chat_template.tool_use", &files->tool_template);
}
