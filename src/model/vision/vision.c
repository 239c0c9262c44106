/* Finds a model's vision tower, in its own files or in an mmproj file, as a source of its own. */
#include <fnmatch.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/log.h"
#include "base/numeric.h"
#include "format/safetensors.h"
#include "model/vision/encoder.h"
#include "model/vision/ollama.h"
#include "model/vision/projector.h"

#define MAX_PATCH 64

static const vision_kind *const kinds[] = {&smolvlm_vision, &qwen_vision, &gemma3_vision,
                                           &gemma4_vision, &gemma4_unified_vision};

typedef struct {
    vision vision; /* First, so that the two have one address. */
    const vision_kind *kind;
    source files;
} opened_vision;

/* ---- Settings ---- */

static void lift(source *files, json_object *object)
{
    if (!json_object_is_type(object, json_type_object))
        return;
    json_object_iter member;
    json_object_object_foreachC(object, member) if (member.val)
        source_set(files, member.key, json_object_get(member.val));
}

/* `key` names the member that holds the image processor's settings, or is NULL for all. */
static void lift_processor(source *files, const char *name, const char *key)
{
    char *path = source_need(files, arena_printf(&files->memory, "%s/%s", files->path, name));
    if (!path || !file_exists(path))
        return;
    json_object *whole = json_read_object(path, files->error);
    json_object *settings = key ? json_member(whole, key) : whole;
    files->failed |= !whole;
    lift(files, settings);
    lift(files, json_member(settings, "size"));
    json_object_put(whole);
}

/* Replaces the language model's settings by the vision tower's and its processor's. */
static bool folder_load(source *files)
{
    static const char *const of_the_whole[] = {"scale_factor", "mm_tokens_per_image"};
    json_object *whole = files->settings, *own = json_member(whole, "vision_config");
    files->settings = source_need(files, json_object_new_object());
    if (files->settings) {
        for (size_t i = 0; i < COUNT_OF(of_the_whole); i++)
            source_set(files, of_the_whole[i],
                       json_object_get(json_member(whole, of_the_whole[i])));
        lift(files, own);
        lift(files, json_member(own, "rope_parameters"));
        lift_processor(files, "preprocessor_config.json", NULL);
        lift_processor(files, "processor_config.json", "image_processor");
    }
    json_object_put(whole);
    files->tensors = &files->safetensors;
    return !files->failed && safetensors_open(&files->safetensors, files->path, files->error);
}

static void read_channels(source *files, names key, double least, float *values)
{
    json_object *list = source_setting(files, key);
    bool is_list = json_object_is_type(list, json_type_array);
    for (size_t i = 0; i < BITMAP_CHANNELS; i++) {
        json_object *value = is_list ? json_object_array_get_idx(list, i) : list;
        values[i] = list ? (float)json_object_get_double(value) : 0.5F;
        if (list && !number_in_range(value, (number_range){least, 1000, false}))
            source_fail(files, BATON_ERROR_MODEL, "%s must be three numbers from %g to 1000",
                        source_name(files, key), least);
    }
}

static void check_processing(source *files, const vision_kind *kind)
{
    static const char *const steps[] = {"do_resize", "do_rescale"};
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        source_expect(files, NAMES(steps[i], NULL), true, "images without that step");
    source_expect(files, NAMES("do_normalize", NULL), kind->normalises, "that for this model");
    source_expect(files, NAMES("rescale_factor", NULL), 1 / 255.0, "another scale than 1/255");
    source_expect(files, NAMES("resample", NULL), kind->resample, "another filter for this model");
    source_expect(files, NAMES(NULL, "use_silu"), false, "SiLU in a vision tower");
}

/* By a config's model_type, an mmproj file's type, or a GGUF model's architecture. */
static const vision_kind *kind_find(const source *files, bool is_projector)
{
    for (size_t i = 0; files->architecture && i < COUNT_OF(kinds); i++) {
        for (size_t type = 0; type < COUNT_OF(kinds[i]->model_types); type++) {
            const char *pattern = is_projector     ? kinds[i]->projector_type
                                  : files->is_gguf ? kinds[i]->architectures
                                                   : kinds[i]->model_types[type];
            if (pattern && fnmatch(pattern, files->architecture, 0) == 0)
                return kinds[i];
        }
    }
    return NULL;
}

/* ---- Opening ---- */

static bool has_sectioned_rope(const tower *language)
{
    for (uint32_t i = 0; i < language->layer_count; i++) {
        op_list list = language->layers[i].ops;
        for (const op *item = list.ops; item < list.ops + list.count; item++) {
            if (op_rope(item) && op_rope(item)->axes)
                return true;
        }
    }
    return false;
}

/* See group_place. */
static bool has_long_groups(const tower *language)
{
    for (uint32_t i = 0; i < language->layer_count; i++) {
        op_list list = language->layers[i].ops;
        for (const op *item = list.ops; item < list.ops + list.count; item++) {
            if (item->kind == OP_SELECT && item->select.output.ratio > SPAN_HISTORY + 1)
                return true;
        }
    }
    return false;
}

static baton_token find_token(source *files, const model *language, const char *spelling)
{
    baton_token token = tokenizer_find(language->tokenizer, spelling, strlen(spelling));
    if ((uint32_t)token >= language->vocabulary_size)
        source_fail(files, BATON_ERROR_MODEL, "needs the token %s, which %s does not have",
                    spelling, language->name);
    return token;
}

static bool describe(opened_vision *self, const vision_options *options, const model *language)
{
    source *files = &self->files;
    vision *target = &self->vision;
    model draft = {.family = "vision tower"};
    vision_builder v = {.target = target,
                        .most_rows = options->most_rows,
                        .language_parts = 1 + language->tower.more_given_parts,
                        .language_width = (uint32_t)tower_embedding_width(&language->tower)};
    v.language_width = source_count(files, NAMES(NULL, "vision.projection_dim"), v.language_width,
                                    1, BUILDER_MAX_WIDTH);
    if (v.language_width != tower_embedding_width(&language->tower) ||
        language->tower.feed == FEED_ENCODER_FIRST || language->purpose == BATON_PURPOSE_RERANK)
        return source_fail(files, BATON_ERROR_MODEL, "is the projector of another model than %s",
                           language->name);
    if (has_long_groups(&language->tower))
        return source_fail(
            files, BATON_ERROR_UNSUPPORTED,
            "its indexer pools more than %d positions, and baton gives no images to those",
            SPAN_HISTORY + 1);
    target->text = self->kind->text;
    target->marker = find_token(files, language, self->kind->marker);
    target->placeholder = find_token(files, language, self->kind->placeholder);
    target->rules.patch =
        source_count(files, NAMES("patch_size", "vision.patch_size"), 16, 1, MAX_PATCH);
    read_channels(files, NAMES("image_mean", "vision.image_mean"), -1000, target->rules.means);
    read_channels(files, NAMES("image_std", "vision.image_std"), 1e-3, target->rules.deviations);
    check_processing(files, self->kind);
    baton_quant quant = options->quant > BATON_QUANT_NONE ? BATON_QUANT_Q8_0 : BATON_QUANT_NONE;
    if (!builder_start(&v.builder, files, &draft, quant))
        return false;
    self->kind->build(&v);
    target->files = files->tensors->files;
    if (target->rows_form_grid != has_sectioned_rope(&language->tower) ||
        1 + target->tap_count != v.language_parts)
        source_fail(files, BATON_ERROR_MODEL, "is the projector of another family than %s",
                    language->family);
    return files->is_gguf ? builder_finish(&v.builder) : !files->failed;
}

static bool open_projector(opened_vision *self, const vision_options *options,
                           const model *language, baton_error *error)
{
    source *files = &self->files;
    if (!projector_source_open(files, options->projector_path, error))
        return false;
    self->kind = kind_find(files, true);
    return self->kind ? describe(self, options, language)
                      : source_fail(files, BATON_ERROR_UNSUPPORTED,
                                    "its projector is \"%.80s\", and baton runs those of SmolVLM "
                                    "(idefics3), Qwen3-VL and Qwen3.5 (qwen3vl_merger), and Gemma "
                                    "(gemma3, gemma4v, gemma4uv)",
                                    files->architecture);
}

static bool open_own(opened_vision *self, const vision_options *options, const model *language)
{
    source *files = &self->files;
    baton_error error = {0};
    if (!source_open(files, options->model_path, &error))
        return false;
    self->kind = kind_find(files, false);
    if (!self->kind || (!files->is_gguf && !json_member(files->settings, "vision_config")))
        return false;
    if ((files->is_gguf ? ollama_keep_vision(files) : folder_load(files)) &&
        describe(self, options, language))
        return true;
    if (error.status != BATON_OK)
        log_line(LOG_WARNING, "%s will read no images: %s", language->name, error.message);
    return false;
}

bool vision_open(const vision_options *options, const model *language, vision **opened,
                 baton_error *error)
{
    *opened = NULL;
    opened_vision *self = calloc(1, sizeof *self);
    if (!self)
        return error_no_memory(error);
    if (options->projector_path ? open_projector(self, options, language, error)
                                : open_own(self, options, language))
        *opened = &self->vision;
    else
        vision_close(&self->vision);
    return *opened || !options->projector_path;
}

void vision_close(vision *self)
{
    if (self)
        source_close(&((opened_vision *)self)->files);
    free(self);
}

static bool has_token(const gguf_file *file, const char *spelling)
{
    const gguf_value *tokens = gguf_find(file, "tokenizer.ggml.tokens");
    for (size_t i = 0; tokens && i < tokens->count; i++) {
        if (gguf_text_is(tokens, i, spelling))
            return true;
    }
    return false;
}

bool vision_suits_file(const char *path)
{
    source files;
    baton_error error;
    bool opened = source_open(&files, path, &error) && files.is_gguf && !files.is_adapter;
    bool suits = false;
    for (size_t i = 0; opened && i < COUNT_OF(kinds); i++)
        suits |= fnmatch(kinds[i]->architectures, files.architecture, 0) == 0 &&
                 has_token(&files.gguf, kinds[i]->telltale);
    source_close(&files);
    return suits;
}

void vision_spell(const vision *self, const image_layout *layout, buffer *out)
{
    ((const opened_vision *)self)->kind->spell(layout, out);
}

digest vision_identify(const vision *self)
{
    const source *files = &((const opened_vision *)self)->files;
    digest name = digest_extend(digest_start("vision 1"), &self->rules, sizeof self->rules);
    buffer shape = {0};
    tower_describe(&self->body, &shape);
    tower_describe(&self->merger, &shape);
    for (uint32_t i = 0; i < self->tap_count; i++)
        buffer_printf(&shape, "tap %u", self->taps[i].end_layer);
    name = digest_extend(name, buffer_string(&shape), shape.length);
    buffer_free(&shape);
    /* A folder's weights are in the language model's files, which the disk cache hashes. */
    for (size_t i = 0; files->is_gguf && i < files->tensors->count; i++) {
        const tensor *item = &files->tensors->items[i];
        size_t count = item->shape[0] * item->shape[1] * item->shape[2] * item->shape[3];
        name = digest_extend(name, item->data, type_bytes(item->type, count));
    }
    return name;
}
