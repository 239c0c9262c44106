/* Reading a source's embedding config. */
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/numeric.h"
#include "format/safetensors.h"
#include "model/source/source.h"

#define MAX_WIDTH (1 << 24)

static const char *module_file(source *files, const char *folder, const char *name)
{
    char *path =
        arena_printf(&files->memory, "%s/%s%s%s", files->path, folder, *folder ? "/" : "", name);
    return source_need(files, path) ? path : "";
}

typedef bool config_reader(source *files, const json_object *config, const char *folder);

/* An absent file is a failure only if it is in a module's folder. */
static bool read_config(source *files, const char *folder, const char *name, config_reader *read)
{
    const char *path = module_file(files, folder, name);
    if (!*folder && !file_exists(path))
        return !files->failed;
    json_object *config = json_read_object(path, files->error);
    bool ok = config && (read(files, config, folder) || error_context(files->error, "%s", path));
    json_object_put(config);
    return ok;
}

static bool member_is_true(const json_object *config, const char *key)
{
    return json_object_get_boolean(json_member(config, key));
}

/* Classes are named with their Python package in front. */
static bool class_is(const char *qualified, const char *name)
{
    const char *dot = strrchr(qualified, '.');
    return strcmp(dot ? dot + 1 : qualified, name) == 0;
}

/* ---- Modules ---- */

/* Older versions have a flag for each mode, and newer ones name it. */
static bool read_pooling(source *files, const json_object *config, const char *folder)
{
    (void)folder;
    static const struct {
        const char *name;
        const char *flag;
        summary_kind kind;
    } modes[] = {
        {"mean", "pooling_mode_mean_tokens", SUMMARY_MEAN},
        {"cls", "pooling_mode_cls_token", SUMMARY_FIRST},
        {"lasttoken", "pooling_mode_lasttoken", SUMMARY_LAST},
        {"max", "pooling_mode_max_tokens", SUMMARY_MAX},
        {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", SUMMARY_NONE},
        {"weightedmean", "pooling_mode_weightedmean_tokens", SUMMARY_NONE},
    };
    const char *name = json_member_string(config, "pooling_mode");
    size_t chosen = 0;
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        if (name ? strcmp(name, modes[i].name) == 0 : member_is_true(config, modes[i].flag)) {
            files->embedding.summary = modes[i].kind;
            chosen++;
        }
    }
    if (chosen != 1 || files->embedding.summary == SUMMARY_NONE)
        return error_set(files->error, BATON_ERROR_UNSUPPORTED,
                         "baton pools by exactly one of mean, cls, lasttoken and max");
    input_prompts *prompts = &files->embedding.prompts;
    prompts->are_left_out =
        json_member(config, "include_prompt") && !member_is_true(config, "include_prompt");
    return !prompts->usual || !prompts->are_left_out ||
           error_set(files->error, BATON_ERROR_UNSUPPORTED,
                     "include_prompt is false, and baton pools over the prompt too");
}

static bool read_dense(source *files, const json_object *config, const char *folder)
{
    static const struct {
        const char *name;
        activation_kind kind;
    } functions[] = {{"Identity", ACTIVATION_NONE}, {"Tanh", ACTIVATION_TANH},
                     {"ReLU", ACTIVATION_RELU},     {"GELU", ACTIVATION_GELU},
                     {"SiLU", ACTIVATION_SILU},     {"Sigmoid", ACTIVATION_SIGMOID}};
    const char *function = json_member_string(config, "activation_function");
    size_t found = 0;
    while (found < COUNT_OF(functions) &&
           !class_is(function ? function : "Tanh", functions[found].name))
        found++;
    if (found == COUNT_OF(functions))
        return error_set(files->error, BATON_ERROR_UNSUPPORTED,
                         "activation_function is %.80s, which baton does not run", function);
    if (member_is_true(config, "use_residual"))
        return error_set(files->error, BATON_ERROR_UNSUPPORTED, "use_residual is not supported");
    json_object *width = json_member(config, "out_features");
    if (!number_in_range(width, (number_range){1, MAX_WIDTH, true}))
        return error_set(files->error, BATON_ERROR_MODEL,
                         "out_features must be a positive integer");
    const char *name = arena_printf(&files->memory, "%s/linear", folder);
    files->embedding.dense[files->embedding.dense_count++] = (dense_module){
        .name = name,
        .width = (uint32_t)json_object_get_int(width),
        .has_bias = !json_member(config, "bias") || member_is_true(config, "bias"),
        .activation = functions[found].kind,
    };
    return name || error_no_memory(files->error);
}

static bool add_dense(source *files, const char *folder)
{
    const char *prefix = source_need(files, arena_printf(&files->memory, "%s/", folder));
    return prefix && read_config(files, folder, "config.json", read_dense) &&
           safetensors_add(&files->safetensors, module_file(files, folder, "model.safetensors"),
                           prefix, files->error);
}

static bool read_answers(source *files, const json_object *config, const char *folder)
{
    (void)folder;
    json_object *yes = json_member(config, "true_token_id");
    json_object *no = json_member(config, "false_token_id");
    number_range ids = {0, INT32_MAX, true};
    if (!number_in_range(yes, ids) || (no && !number_in_range(no, ids)))
        return error_set(files->error, BATON_ERROR_MODEL,
                         "true_token_id and false_token_id must be token ids");
    files->embedding.summary = SUMMARY_RANK;
    files->embedding.answers =
        (answer_tokens){true, json_object_get_int(yes), no ? json_object_get_int(no) : TOKEN_NONE};
    return true;
}

/* They must come in this order: the model, pooling, dense layers, normalising. A decoder that
 * reranks has only its answers after the model. */
static bool read_module(source *files, const json_object *module, size_t index, const char *path)
{
    embedding_config *config = &files->embedding;
    const char *type = json_member_string(module, "type");
    const char *folder = json_member_string(module, "path");
    if (!type || !folder || strchr(folder, '/') || folder[0] == '.')
        return error_set(files->error, BATON_ERROR_MODEL,
                         "%s: module %zu needs a type, and a path in the same folder", path, index);
    bool pooled = config->summary != SUMMARY_NONE && config->summary != SUMMARY_RANK;
    if (class_is(type, "Transformer") && index == 0 && !*folder)
        return true;
    if (class_is(type, "Pooling") && index == 1 && *folder)
        return read_config(files, folder, "config.json", read_pooling);
    if (class_is(type, "LogitScore") && index == 1 && *folder)
        return read_config(files, folder, "config.json", read_answers);
    if (class_is(type, "Dense") && pooled && *folder && !config->normalises &&
        config->dense_count < MAX_DENSE_MODULES)
        return add_dense(files, folder);
    if (class_is(type, "Normalize") && pooled) {
        config->normalises = true;
        return true;
    }
    return error_set(files->error, BATON_ERROR_UNSUPPORTED,
                     "%s: module %zu is a %.120s; baton runs a Transformer, then Pooling, Dense "
                     "and Normalize, or LogitScore",
                     path, index, type);
}

static bool read_modules(source *files, const char *path)
{
    buffer text = {0};
    json_object *modules = NULL;
    bool ok = file_read(path, &text, files->error) &&
              (json_parse(buffer_string(&text), text.length, &modules, files->error) ||
               error_context(files->error, "%s", path)) &&
              (json_object_is_type(modules, json_type_array) ||
               error_set(files->error, BATON_ERROR_MODEL, "%s: must hold an array", path));
    for (size_t i = 0; ok && i < json_object_array_length(modules); i++)
        ok = read_module(files, json_object_array_get_idx(modules, i), i, path);
    json_object_put(modules);
    buffer_free(&text);
    return ok;
}

/* ---- Settings ---- */

/* A tokenizer with no limit gives 1e30. */
static void read_limit(source *files, const json_object *config, const char *key)
{
    json_object *limit = json_member(config, key);
    if (number_in_range(limit, (number_range){1, INT32_MAX, true}))
        files->embedding.max_tokens = (uint32_t)json_object_get_int(limit);
}

static bool read_tokenizer_limit(source *files, const json_object *config, const char *folder)
{
    (void)folder;
    read_limit(files, config, "model_max_length");
    return true;
}

static bool read_transformer(source *files, const json_object *config, const char *folder)
{
    (void)folder;
    read_limit(files, config, "max_seq_length");
    return !member_is_true(config, "do_lower_case") ||
           tokenizer_add_lowercasing(files->tokenizer, files->error);
}

static void read_score_function(source *files, const json_object *config, const char *key)
{
    const char *function = json_member_string(config, key);
    if (function)
        files->embedding.squashes = !class_is(function, "Identity");
}

static const char *string_keep(source *files, const char *string)
{
    return arena_copy(&files->memory, string, strlen(string));
}

static bool read_prompts(source *files, json_object *table, const char *usual_name)
{
    input_prompts *prompts = &files->embedding.prompts;
    if (!json_object_is_type(table, json_type_object) || json_object_object_length(table) == 0)
        return true;
    baton_input_prompt *named =
        arena_alloc(&files->memory, (size_t)json_object_object_length(table), sizeof *named);
    if (!named)
        return error_no_memory(files->error);
    prompts->named = named;
    json_object_iter at;
    json_object_object_foreachC(table, at)
    {
        const char *name = at.key;
        json_object *value = at.val;
        if (!json_object_is_type(value, json_type_string))
            continue;
        baton_input_prompt prompt = {string_keep(files, name),
                                     string_keep(files, json_object_get_string(value))};
        if (!prompt.name || !prompt.text)
            return error_no_memory(files->error);
        named[prompts->named_count++] = prompt;
        if (usual_name && strcmp(name, usual_name) == 0 && *prompt.text)
            prompts->usual = prompt.text;
    }
    return true;
}

static bool read_package_settings(source *files, const json_object *config, const char *folder)
{
    (void)folder;
    read_score_function(files, config, "activation_fn");
    return read_prompts(files, json_member(config, "prompts"),
                        json_member_string(config, "default_prompt_name"));
}

/* They have no activation. The first two names are llama.cpp's, and the others Ollama's. */
static void find_dense_tensors(source *files)
{
    static const char *const stems[MAX_DENSE_MODULES] = {"dense_2", "dense_3", "dense.0",
                                                         "dense.1"};
    embedding_config *config = &files->embedding;
    for (size_t i = 0; i < COUNT_OF(stems); i++) {
        char name[32];
        snprintf(name, sizeof name, "%s.weight", stems[i]);
        const tensor *found = tensor_set_find(files->tensors, name);
        if (found)
            config->dense[config->dense_count++] = (dense_module){
                .name = stems[i], .width = (uint32_t)MAX(1, MIN(found->shape[1], MAX_WIDTH))};
    }
}

bool source_read_embedding_config(source *files)
{
    embedding_config *config = &files->embedding;
    config->squashes = true;
    if (files->is_gguf) {
        config->normalises = source_flag(files, NAMES(NULL, "normalize_embeddings"), true);
        config->summary = source_count(files, NAMES(NULL, "pooling_type"), 0, 0, SUMMARY_RANK);
        find_dense_tensors(files);
        return !files->failed;
    }
    read_score_function(files, files->settings, "sbert_ce_default_activation_function");
    read_score_function(files, json_member(files->settings, "sentence_transformers"),
                        "activation_fn");
    const char *modules = module_file(files, "", "modules.json");
    config->normalises = !file_exists(modules);
    return !file_exists(modules) ||
           (read_config(files, "", "config_sentence_transformers.json", read_package_settings) &&
            read_config(files, "", "tokenizer_config.json", read_tokenizer_limit) &&
            read_config(files, "", "sentence_bert_config.json", read_transformer) &&
            read_modules(files, modules));
}
