#include "hub/model_files.h"

#include <fnmatch.h>
#include <string.h>

#include "base/file.h"
#include "hub/disk.h"
#include "hub/quants.h"

const char *const model_files_companions[] = {
    TOKENIZER_FILE,
    TOKENIZER_CONFIG_FILE,
    VOCABULARY_FILE,
    "added_tokens.json",
    "special_tokens_map.json",
    GENERATION_CONFIG_FILE,
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
    PREPROCESSOR_FILE,
    PROCESSOR_FILE,
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    MODULES_FILE,
    "hadamard_packing.json",
    NULL,
};

bool model_files_is_module(const char *path)
{
    return fnmatch("[0-9]*_*/" CONFIG_FILE, path, FNM_PATHNAME) == 0 ||
           fnmatch("[0-9]*_*/" WEIGHTS_FILE, path, FNM_PATHNAME) == 0;
}

bool model_files_is_setting(const char *path)
{
    for (const char *const *companion = model_files_companions; *companion; companion++) {
        if (strcmp(path, *companion) == 0)
            return true;
    }
    return strcmp(path, CONFIG_FILE) == 0 || model_files_is_module(path);
}

weight_files weight_files_open(const char *snapshot, const char *gguf)
{
    weight_files weights = {.gguf = gguf};
    char path[PATH_MAX];
    if (gguf || !path_format(path, NULL, "%s/" INDEX_FILE, snapshot))
        return weights;
    json_object *index = json_read_object(path, NULL), *map = json_member(index, "weight_map");
    if (json_object_is_type(map, json_type_object) && (weights.shards = json_object_new_object())) {
        json_object_iter item;
        json_object_object_foreachC(map, item)
        {
            const char *shard = json_object_get_string(item.val);
            if (shard && fnmatch("*.safetensors", shard, 0) == 0)
                json_object_object_add(weights.shards, shard, NULL);
        }
    }
    json_object_put(index);
    return weights;
}

/* Not model.fp16.safetensors or its shards, which are another model. */
static bool is_usual_shard(const char *path)
{
    return fnmatch("model-[0-9]*-of-*[0-9].safetensors", path, FNM_PATHNAME) == 0;
}

bool weight_files_include(const weight_files *weights, const char *path)
{
    if (weights->gguf)
        return quants_is_part_of(weights->gguf, path);
    return strcmp(path, WEIGHTS_FILE) == 0 || strcmp(path, INDEX_FILE) == 0 ||
           (weights->shards ? json_object_object_get_ex(weights->shards, path, NULL)
                            : is_usual_shard(path));
}

static bool is_in(const char *snapshot, const char *file)
{
    char path[PATH_MAX];
    return path_format(path, NULL, "%s/%s", snapshot, file) && file_exists(path);
}

static bool parts_are_in(const char *snapshot, const char *first)
{
    buffer file = {0};
    bool all = true;
    for (uint32_t part = 1; all && part <= quants_part_count(first); part++) {
        buffer_truncate(&file, 0);
        quants_part_path(first, part, &file);
        all = !file.failed && is_in(snapshot, file.bytes);
    }
    buffer_free(&file);
    return all;
}

bool weight_files_are_in(const weight_files *weights, const char *snapshot)
{
    if (weights->gguf)
        return parts_are_in(snapshot, weights->gguf);
    bool all = weights->shards;
    if (all) {
        json_object_iter shard;
        json_object_object_foreachC(weights->shards, shard)
        {
            all = all && is_in(snapshot, shard.key);
        }
    }
    return all || is_in(snapshot, WEIGHTS_FILE);
}

void weight_files_close(weight_files *weights)
{
    json_object_put(weights->shards);
}
