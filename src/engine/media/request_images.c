/* From a caller's image files to a prompt's tokens, and to insets. Runs on the caller's thread. */
#include <stdlib.h>

#include "base/monitor.h"
#include "engine/engine.h"

/* An image as far as its header tells. */
typedef struct {
    image_file file;
    bitmap size;
    image_rules rules;
    image_layout layout;
} image_outline;

static bool outline_read(const baton_engine *engine, const baton_image *image,
                         baton_monitor monitor, image_outline *out, baton_error *error)
{
    const sight *eyes = &engine->sight;
    if (!eyes->source)
        return error_invalid(error, "images", "the model %s does not read images",
                             engine->info.name);
    out->file =
        (image_file){image->bytes, image->bytes ? image->length : 0, eyes->most_pixels, monitor};
    out->rules =
        image->low_detail ? layout_coarse_rules(&eyes->source->rules) : eyes->source->rules;
    return monitor_allows(monitor, 0, error) && bitmap_measure(&out->file, &out->size, error) &&
           layout_choose(&out->rules, &out->size, &out->layout, error);
}

baton_status baton_tokenize_image(const baton_engine *engine, const baton_image *image,
                                  baton_token **tokens, size_t *count, baton_error *error)
{
    baton_error cause = {0};
    image_outline outline;
    buffer text = {0};
    *tokens = NULL;
    *count = 0;
    bool ok = outline_read(engine, image, (baton_monitor){0}, &outline, &cause);
    if (ok)
        vision_spell(engine->sight.source, &outline.layout, &text);
    baton_text spelt = {buffer_string(&text), text.length, .parse_special = true};
    ok = ok && (!text.failed || error_no_memory(&cause)) &&
         baton_tokenize(engine, &spelt, tokens, count, &cause) == BATON_OK;
    buffer_free(&text);
    return status_report(ok, &cause, error);
}

/* A file that the gallery has in this scope has been checked before. */
static cached_image *picture_get(baton_engine *engine, const image_outline *image, digest scope,
                                 digest *name, baton_error *error)
{
    sight *eyes = &engine->sight;
    *name = digest_extend(eyes->identity, image->file.bytes, image->file.length);
    *name = digest_extend(*name, &image->rules, sizeof image->rules);
    digest key = digest_extend(scope, name, sizeof *name);
    pthread_mutex_lock(&engine->lock);
    bool known = image_cache_has(&eyes->pictures, key);
    pthread_mutex_unlock(&engine->lock);
    if (!monitor_allows(image->file.monitor, image->file.length, error) ||
        (!known && !image_check(&eyes->checker, &image->file, image->size, error)))
        return NULL;
    cached_image *item = cached_image_create(key, &image->file, &image->rules, image->layout,
                                             tower_result_width(&eyes->source->merger));
    pthread_mutex_lock(&engine->lock);
    item = item ? image_cache_hold(&eyes->pictures, item) : NULL;
    pthread_mutex_unlock(&engine->lock);
    if (!item)
        error_no_memory(error);
    return item;
}

static void picture_put(baton_engine *engine, cached_image *item)
{
    pthread_mutex_lock(&engine->lock);
    sight_review(engine);
    image_cache_release(&engine->sight.pictures, item);
    pthread_mutex_unlock(&engine->lock);
}

bool request_images_check(baton_engine *engine, const baton_image *image, baton_monitor monitor,
                          digest scope, baton_error *error)
{
    image_outline outline;
    digest name;
    cached_image *item = outline_read(engine, image, monitor, &outline, error)
                             ? picture_get(engine, &outline, scope, &name, error)
                             : NULL;
    if (item)
        picture_put(engine, item);
    return item != NULL;
}

static bool refuse_prompt(baton_error *error)
{
    return error_invalid(error, "prompt",
                         "the prompt must hold the tokens of each of its images, in order, with "
                         "text after them and no other image tokens");
}

/* A prompt as the scheduler is to see it. */
typedef struct {
    baton_token *tokens;
    size_t count;
    size_t at; /* The placeholders before this have their pieces. */
    given_run *insets;
    uint32_t inset_count;
} marked_prompt;

/* Gives each piece the next run of placeholders. The last token is never one. */
static bool insets_place(marked_prompt *prompt, const vision *source, cached_image *item,
                         baton_error *error)
{
    uint32_t rows = layout_piece_rows(&item->layout);
    for (uint32_t piece = 0; piece < item->layout.pieces; piece++) {
        while (prompt->at < prompt->count && prompt->tokens[prompt->at] != source->placeholder)
            prompt->at++;
        uint32_t position = (uint32_t)prompt->at;
        for (uint32_t row = 0; row < rows; row++) {
            if (prompt->at + 1 >= prompt->count ||
                prompt->tokens[prompt->at] != source->placeholder)
                return refuse_prompt(error);
            prompt->tokens[prompt->at++] = ~source->placeholder;
        }
        prompt->insets[prompt->inset_count++] =
            (given_run){position, rows, source->rows_form_grid ? item->layout.cells_across : 0,
                        &item->pieces[piece]};
    }
    return true;
}

static size_t placeholders_count(const marked_prompt *prompt, baton_token placeholder)
{
    size_t count = 0;
    for (size_t i = prompt->at; i < prompt->count; i++)
        count += prompt->tokens[i] == placeholder;
    return count;
}

bool request_images_add(request_images *images, baton_engine *engine, const image_list *files,
                        job_spec *spec, baton_error *error)
{
    if (files->count == 0)
        return true;
    if (!files->items || files->count > spec->prompt_count)
        return refuse_prompt(error);
    baton_token placeholder = engine->info.image_token;
    marked_prompt prompt = {.count = spec->prompt_count};
    prompt.tokens = (baton_token *)(void *)arena_copy(&images->memory, spec->prompt,
                                                      prompt.count * sizeof(baton_token));
    if (prompt.tokens)
        prompt.insets = arena_alloc(&images->memory, placeholders_count(&prompt, placeholder) + 1,
                                    sizeof(given_run));
    prefix_name *names = arena_alloc(&images->memory, files->count, sizeof *names);
    if (!prompt.insets || !names ||
        !array_reserve(&images->pictures, &images->picture_capacity,
                       images->picture_count + files->count, sizeof(cached_image *)))
        return error_no_memory(error);
    for (size_t i = 0; i < files->count; i++) {
        image_outline outline;
        cached_image *item =
            outline_read(engine, &files->items[i], files->monitor, &outline, error)
                ? picture_get(engine, &outline, files->scope, &names[i].name, error)
                : NULL;
        if (!item)
            return error_context(error, "image %zu of %zu", i + 1, files->count);
        images->pictures[images->picture_count++] = item;
        uint32_t first = prompt.inset_count;
        if (!insets_place(&prompt, engine->sight.source, item, error))
            return false;
        names[i].position = prompt.insets[first].position;
    }
    spec->prompt = prompt.tokens;
    spec->given = (given_runs){prompt.insets, prompt.inset_count};
    spec->given_names = (prefix_names){names, (uint32_t)files->count};
    return placeholders_count(&prompt, placeholder) == 0 || refuse_prompt(error);
}

void request_images_clear(request_images *images, baton_engine *engine)
{
    for (size_t i = 0; i < images->picture_count; i++)
        picture_put(engine, images->pictures[i]);
    free(images->pictures);
    arena_free(&images->memory);
}
