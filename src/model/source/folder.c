/* A Hugging Face folder as a source, as transformers 4 or 5 saves it. */
#include <dirent.h>
#include <fnmatch.h>
#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/numeric.h"
#include "base/os/pages.h"
#include "format/safetensors.h"
#include "model/source/source.h"

/* Without memory, the source fails and the path is one that does not exist. */
static const char *path_in(source *files, const char *name)
{
    char *path = source_need(files, arena_printf(&files->memory, "%s/%s", files->path, name));
    return path ? path : "";
}

/* An absent file gives NULL and is no failure. */
static bool read_optional(source *files, const char *name, json_object **object)
{
    const char *path = path_in(files, name);
    *object = NULL;
    if (!file_exists(path))
        return true;
    *object = json_read_object(path, files->error);
    return *object;
}

/* ---- Settings ---- */

static bool explain_missing_config(source *files)
{
    DIR *folder = opendir(files->path);
    const struct dirent *entry = folder ? readdir(folder) : NULL;
    while (entry && fnmatch("*.gguf", entry->d_name, 0) != 0)
        entry = readdir(folder);
    if (entry)
        error_set(files->error, BATON_ERROR_MODEL,
                  "%s: has no config.json; for GGUF, give a file in it, such as %s", files->path,
                  entry->d_name);
    else
        error_set(files->error, BATON_ERROR_MODEL,
                  "%s: has no config.json, which a folder of safetensors needs", files->path);
    if (folder)
        closedir(folder);
    return false;
}

/* Brings one of the objects of RoPE settings to the top level. It may hold them once for each type
 * of layer, and those of the full layers are then taken. */
static bool lift_rope_object(source *files, const char *key)
{
    json_object *object = json_member(files->settings, key);
    json_object *full = json_member(object, "full_attention");
    json_object *sliding = json_member(object, "sliding_attention");
    if (full || sliding)
        object = full ? full : sliding;
    if (!object)
        return true;
    if (!json_object_is_type(object, json_type_object))
        return source_fail(files, BATON_ERROR_MODEL, "its RoPE settings are not an object");
    if (json_member(object, "type")) /* The older spelling replaces the newer one too. */
        json_object_object_del(files->settings, "rope_type");
    json_object_get(object); /* One of its own members may replace it. */
    json_object_iter member;
    json_object_object_foreachC(object, member) if (member.val)
        source_set(files, member.key, json_object_get(member.val));
    json_object_put(object);
    return !files->failed;
}

/* transformers 4 has the base at the top level and the rest in rope_scaling; 5 has all in
 * rope_parameters. Model cards tell users to add a rope_scaling, which must not lose the base. */
static bool lift_rope_settings(source *files)
{
    return lift_rope_object(files, "rope_parameters") && lift_rope_object(files, "rope_scaling");
}

/* A model that also reads images or sound keeps its language model's settings apart. */
static bool lift_text_settings(source *files)
{
    static const char *const of_the_whole[] = {"model_type", "architectures", "eos_token_id",
                                               "tie_word_embeddings", "text_config"};
    json_object *text = json_member(files->settings, "text_config");
    if (!text)
        return true;
    if (!json_object_is_type(text, json_type_object))
        return source_fail(files, BATON_ERROR_MODEL, "its text_config is not an object");
    json_object_iter member;
    json_object_object_foreachC(text, member)
    {
        bool stays = false;
        for (size_t i = 0; i < COUNT_OF(of_the_whole); i++)
            stays |= strcmp(member.key, of_the_whole[i]) == 0;
        if (!stays || !json_member(files->settings, member.key))
            source_set(files, member.key, json_object_get(member.val));
    }
    return !files->failed;
}

bool folder_source_open(source *files)
{
    files->settings_path = files->path;
    const char *config = path_in(files, "config.json");
    files->is_adapter = file_exists(path_in(files, "adapter_config.json"));
    if (files->is_adapter)
        return true;
    if (!file_exists(config))
        return !files->failed && explain_missing_config(files);
    files->settings_path = config;
    files->settings = json_read_object(config, files->error);
    /* Older models keep their generation settings in config.json. */
    const char *generation = path_in(files, "generation_config.json");
    files->generation_path = file_exists(generation) ? generation : config;
    files->generation =
        files->settings ? json_read_object(files->generation_path, files->error) : NULL;
    if (!files->generation)
        return false;
    const char *type = json_member_string(files->settings, "model_type");
    if (!type)
        return source_fail(files, BATON_ERROR_MODEL, "has no model_type");
    files->architecture = source_need(files, arena_copy(&files->memory, type, strlen(type)));
    return !files->failed && lift_text_settings(files);
}

/* ---- Text ---- */

/* eos_token_id is one id or a list of them. One beyond the vocabulary, such as -1, never comes. */
static bool add_end_tokens(source *files, const json_object *config, const char *path)
{
    json_object *ids = json_member(config, "eos_token_id");
    bool is_list = json_object_is_type(ids, json_type_array);
    size_t count = is_list ? json_object_array_length(ids) : ids != NULL;
    for (size_t i = 0; i < count; i++) {
        json_object *id = is_list ? json_object_array_get_idx(ids, i) : ids;
        if (id && !number_in_range(id, (number_range){-INFINITY, INFINITY, true}))
            return error_set(files->error, BATON_ERROR_MODEL,
                             "%s: eos_token_id holds %.40s, which is no token id", path,
                             json_object_to_json_string(id));
        tokenizer_add_end_token(files->tokenizer, id ? json_object_get_int64(id) : TOKEN_NONE);
    }
    return true;
}

static bool read_template_file(source *files, const char *name, const char **slot)
{
    const char *path = path_in(files, name);
    buffer text = {0};
    bool ok = !file_exists(path) || (file_read_text(path, &text, files->error) &&
                                     source_keep_template(files, slot, text.bytes, text.length));
    buffer_free(&text);
    return ok;
}

static bool keep_json_template(source *files, const char **slot, json_object *text)
{
    return source_keep_template(files, slot, json_object_get_string(text),
                                (size_t)json_object_get_string_len(text));
}

/* chat_template is a string, or a list of {name, template}. */
static bool keep_json_templates(source *files, json_object *templates)
{
    if (!json_object_is_type(templates, json_type_array))
        return keep_json_template(files, &files->chat_template, templates);
    for (size_t i = 0; i < json_object_array_length(templates); i++) {
        json_object *entry = json_object_array_get_idx(templates, i);
        const char *name = json_member_string(entry, "name");
        const char **slot = !name                           ? NULL
                            : strcmp(name, "default") == 0  ? &files->chat_template
                            : strcmp(name, "tool_use") == 0 ? &files->tool_template
                                                            : NULL;
        if (slot && !keep_json_template(files, slot, json_member(entry, "template")))
            return false;
    }
    return true;
}

static bool read_template_key(source *files, const char *name)
{
    json_object *config;
    bool ok = read_optional(files, name, &config) &&
              keep_json_templates(files, json_member(config, "chat_template"));
    json_object_put(config);
    return ok;
}

/* In transformers' order: the first place that has a template is the only one read. */
static bool read_templates(source *files)
{
    return read_template_file(files, "chat_template.jinja", &files->chat_template) &&
           read_template_file(files, "additional_chat_templates/tool_use.jinja",
                              &files->tool_template) &&
           (files->chat_template || read_template_key(files, "tokenizer_config.json")) &&
           (files->chat_template || read_template_key(files, "chat_template.json"));
}

static bool mark_all_unread(source *files)
{
    json_object_iter member;
    json_object_object_foreachC(files->settings, member) source_mark_unread(files, member.key);
    return !files->failed;
}

/* Templates are left out, since an option may replace them. The last two files count only without
 * a tokenizer.json. */
static bool hash_texts(source *files)
{
    static const char *const texts[] = {
        "config.json",           "generation_config.json",  "tokenizer.json",
        "tokenizer_config.json", "special_tokens_map.json", "vocab.txt",
        "added_tokens.json"};
    size_t count = COUNT_OF(texts) - (file_exists(path_in(files, "tokenizer.json")) ? 2 : 0);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        const char *path = path_in(files, texts[i]);
        buffer text = {0};
        ok = !file_exists(path) || file_read(path, &text, files->error);
        XXH128_hash_t hash = XXH3_128bits(text.bytes, text.length);
        files->texts = digest_extend(files->texts, &hash, sizeof hash);
        buffer_free(&text);
    }
    return ok;
}

bool folder_source_load(source *files)
{
    files->tensors = &files->safetensors;
    if (!folder_source_check(files) || !lift_rope_settings(files) || !mark_all_unread(files) ||
        !safetensors_open(&files->safetensors, files->path, files->error))
        return false;
    files->tokenizer = tokenizer_open_folder(files->path, files->error);
    if (!files->tokenizer || !hash_texts(files))
        return false;
    pages_trim_heap();
    return add_end_tokens(files, files->settings, files->settings_path) &&
           add_end_tokens(files, files->generation, files->generation_path) &&
           read_templates(files);
}
