#include "model/model.h"

#include <fnmatch.h>
#include <stdlib.h>

#include "base/numeric.h"
#include "model/builder/adapters.h"
#include "model/builder/bases.h"
#include "model/builder/embedder.h"
#include "model/family_table.h"
#include "model/generation.h"
#include "model/source/ollama.h"
#include "model/source/unread.h"

#define CACHE_PREFIX "models--"
#define FIRST_PART_SUFFIX "-00001-of-?????.gguf"

typedef struct {
    model model; /* First, so that the two have one address. */
    source files;
} opened_model;

/* ---- The name ---- */

/* From .../models--OWNER--REPO/..., as the Hugging Face cache lays it out. NULL for other paths. */
static char *name_from_cache(source *files, const char *path)
{
    const char *start = strstr(path, "/" CACHE_PREFIX);
    if (!start)
        return NULL;
    start += strlen("/" CACHE_PREFIX);
    char *name = arena_copy(&files->memory, start, strcspn(start, "/"));
    char *dashes = name ? strstr(name, "--") : NULL;
    if (dashes) {
        dashes[0] = '/';
        memmove(dashes + 1, dashes + 2, strlen(dashes + 1));
    }
    return name;
}

static char *name_from_file(source *files, const char *path)
{
    static const char *const suffixes[] = {FIRST_PART_SUFFIX, ".gguf"};
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    size_t length = strlen(name);
    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        size_t cut = strlen(suffixes[i]);
        if (length > cut && fnmatch(suffixes[i], name + length - cut, 0) == 0)
            return arena_copy(&files->memory, name, length - cut);
    }
    return arena_copy(&files->memory, name, length);
}

/* A folder is resolved, since it may be given as "."; a file is not, since a link's target may be
 * named by its hash. */
static const char *choose_name(source *files)
{
    char *resolved = files->is_gguf ? NULL : realpath(files->path, NULL);
    const char *path = resolved ? resolved : files->path;
    char *name = name_from_cache(files, path);
    if (!name)
        name = name_from_file(files, path);
    free(resolved);
    return source_need(files, name);
}

/* ---- Text ---- */

static void choose_templates(model *self, source *files, const char *replacement)
{
    self->chat_template = files->chat_template;
    self->tool_template = files->tool_template;
    if (replacement) {
        self->chat_template =
            source_need(files, arena_copy(&files->memory, replacement, strlen(replacement)));
        self->tool_template = NULL;
    }
    if (self->chat_template)
        tokenizer_find_markers(files->tokenizer, self->chat_template);
    if (self->tool_template)
        tokenizer_find_markers(files->tokenizer, self->tool_template);
}

/* Embeddings are padded to a round size, and GGUF fills the vocabulary to match with unused ids. */
static uint32_t count_usable_tokens(const model *self)
{
    bool has_logits = model_samples(self);
    uint32_t rows = has_logits ? (uint32_t)tower_result_width(&self->tower)
                               : self->tower.input.ops->embed.table->rows;
    uint32_t count = MIN(rows, tokenizer_size(self->tokenizer));
    while (count > 1 && tokenizer_kind(self->tokenizer, (baton_token)count - 1) == TOKEN_UNUSED)
        count--;
    return count;
}

/* ---- Adapters ---- */

static bool architecture_check(const adapter_file *adapter, const family *chosen,
                               baton_error *error)
{
    return !adapter->is_gguf || family_covers(chosen, adapter->base) ||
           error_set(
               error, BATON_ERROR_MODEL,
               "%s: is for another model: its architecture is \"%.80s\", but this model's is %s",
               adapter->path, adapter->base, chosen->name);
}

static bool adapters_open(model *self, source *files, const family *chosen,
                          const model_options *options)
{
    uint32_t count = options->adapter_count;
    if (count == 0)
        return true;
    adapter_file *adapters = arena_alloc(&files->memory, count, sizeof *adapters);
    digest *contents = arena_alloc(&files->memory, count, sizeof *contents);
    if (!adapters || !contents)
        return error_no_memory(files->error);
    self->adapters = adapters;
    self->tower.adapters = contents;
    size_t path_bytes = 0;
    for (uint32_t id = 0; id < count; id++) {
        self->tower.adapter_count++;
        if (!adapter_open(&adapters[id], options->adapter_paths[id], files->error) ||
            !architecture_check(&adapters[id], chosen, files->error))
            return false;
        contents[id] = adapters[id].content;
        path_bytes += strlen(adapters[id].path) + 1;
    }
    return path_bytes <= MODEL_ADAPTER_PATH_BYTES ||
           error_set(files->error, BATON_ERROR_UNSUPPORTED,
                     "the adapters' paths may have %d bytes in all", MODEL_ADAPTER_PATH_BYTES);
}

bool model_check_files(const model *self, baton_error *error)
{
    for (uint32_t id = 0; id < self->tower.adapter_count; id++) {
        if (!mapped_files_check(self->adapters[id].tensors->files, error))
            return false;
    }
    return mapped_files_check(self->files, error);
}

/* ---- Opening ---- */

static bool describe(model *self, source *files, const model_options *options)
{
    builder b;
    const family *chosen = family_choose(files);
    if (!chosen || !source_load(files) || !adapters_open(self, files, chosen, options) ||
        !builder_start(&b, files, self, options->quant))
        return false;
    b.mtp = options->mtp;
    for (size_t i = 0; files->is_gguf && i < files->tensors->count; i++)
        b.ignored[i] = ollama_is_companion(files->tensors->items[i].name);
    self->name = choose_name(files);
    self->family = chosen->name;
    self->format = files->is_gguf ? "gguf" : "safetensors";
    if (options->pooling != BATON_POOLING_AUTO)
        files->embedding.summary = (summary_kind)options->pooling;
    if (files->embedding.summary != SUMMARY_NONE)
        embedder_keep_precision(&b);
    chosen->build(&b);
    bases_apply(&b);
    if (!builder_finish(&b) || !unread_settings_check(files) || !builder_check_adapters(&b))
        return false;
    if (options->pooling != BATON_POOLING_AUTO && model_samples(self))
        return source_fail(files, BATON_ERROR_UNSUPPORTED, "baton cannot pool a %s model's output",
                           self->family);
    self->files = files->tensors->files;
    self->texts = files->texts;
    self->tokenizer = files->tokenizer;
    self->prompts = files->embedding.prompts;
    if (!model_samples(self) && files->embedding.max_tokens)
        self->trained_context = MIN(self->trained_context, files->embedding.max_tokens);
    self->vocabulary_size = count_usable_tokens(self);
    choose_templates(self, files, options->chat_template);
    return generation_read(self, files);
}

model *model_open(const model_options *options, baton_error *error)
{
    opened_model *opened = calloc(1, sizeof *opened);
    if (!opened) {
        error_no_memory(error);
        return NULL;
    }
    if (source_open_with(&opened->files, options->path, options->overrides, error) &&
        describe(&opened->model, &opened->files, options))
        return &opened->model;
    /* The JSON reader blames its caller's input, which here is the model. */
    if (error && error->status == BATON_ERROR_INVALID)
        error->status = BATON_ERROR_MODEL;
    model_close(&opened->model);
    return NULL;
}

bool model_check_folder(const char *path, baton_error *error)
{
    source files = {0};
    bool ok =
        source_open(&files, path, error) && family_choose(&files) && folder_source_check(&files);
    source_close(&files);
    return ok;
}

/* Zeros for weights and missing parts make a model seem damaged, but never one that baton does not
 * run, so only that counts. A later part has nothing to judge but its tensors' types. */
header_verdict model_check_header(const char *path, uint64_t whole_bytes, const char *name,
                                  baton_error *error)
{
    baton_error problem = {0};
    source files = {.is_gguf = true, .path = name, .error = &problem};
    bool is_read = gguf_open_header(&files.gguf, path, whole_bytes, &problem);
    bool is_projector =
        is_read && gguf_text_is(gguf_find(&files.gguf, "general.architecture"), 0, "clip");
    if (is_read && !is_projector && gguf_source_read(&files) && !files.is_adapter)
        describe(&(model){0}, &files, &(model_options){0});
    source_close(&files);
    if (problem.status != BATON_ERROR_UNSUPPORTED)
        return is_read ? HEADER_ACCEPTED : HEADER_INCOMPLETE;
    bool names_path = strncmp(problem.message, path, strlen(path)) == 0;
    error_set(error, problem.status, "%s%s", names_path ? name : "",
              problem.message + (names_path ? strlen(path) : 0));
    return HEADER_REFUSED;
}

void model_close(model *self)
{
    if (!self)
        return;
    for (uint32_t id = 0; id < self->tower.adapter_count; id++)
        adapter_close((adapter_file *)&self->adapters[id]);
    source_close(&((opened_model *)self)->files);
    free(self);
}
