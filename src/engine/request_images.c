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
static picture *picture_get(baton_engine *engine, const image_outline *image, digest scope,
                            digest *name, baton_error *error)
{
    sight *eyes = &engine->sight;
    *name = digest_extend(eyes->identity, image->file.bytes, image->file.length);
    *name = digest_extend(*name, &image->rules, sizeof image->rules);
    digest key = digest_extend(scope, name, sizeof *name);
    pthread_mutex_lock(&engine->lock);
    bool known = gallery_has(&eyes->pictures, key);
    pthread_mutex_unlock(&engine->lock);
    if (!monitor_allows(image->file.monitor, image->file.length, error) ||
        (!known && !image_check(&eyes->checker, &image->file, image->size, error)))
        return NULL;
    picture *item = picture_create(key, &image->file, &image->rules, image->layout,
                                   tower_result_width(&eyes->source->merger));
    pthread_mutex_lock(&engine->lock);
    item = item ? gallery_hold(&eyes->pictures, item) : NULL;
    pthread_mutex_unlock(&engine->lock);
    if (!item)
        error_no_memory(error);
    return item;
}

static void picture_put(baton_engine *engine, picture *item)
{
    pthread_mutex_lock(&engine->lock);
    sight_review(engine);
    gallery_release(&engine->sight.pictures, item);
    pthread_mutex_unlock(&engine->lock);
}

bool request_images_check(baton_engine *engine, const baton_image *image, baton_monitor monitor,
                          digest scope, baton_error *error)
{
    image_outline outline;
    digest name;
    picture *item = outline_read(engine, image, monitor, &outline, error)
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

/* Gives each piece the next run of placeholders from `*at` on. The last token is never one. */
static bool insets_place(request_images *images, baton_engine *engine, picture *item, size_t *at,
                         size_t prompt_count, baton_error *error)
{
    const vision *source = engine->sight.source;
    uint32_t rows = layout_piece_rows(&item->layout);
    bool ok = true;
    for (uint32_t piece = 0; ok && piece < item->layout.pieces; piece++) {
        while (*at < prompt_count && images->tokens[*at] != source->placeholder)
            ++*at;
        images->insets[images->inset_count++] =
            (job_inset){(uint32_t)*at, rows, source->rows_form_grid ? item->layout.cells_across : 0,
                        &item->pieces[piece]};
        for (uint32_t row = 0; ok && row < rows; row++) {
            ok = (*at + 1 < prompt_count && images->tokens[*at] == source->placeholder) ||
                 refuse_prompt(error);
            if (ok)
                images->tokens[(*at)++] = ~source->placeholder;
        }
    }
    return ok;
}

bool request_images_build(request_images *images, baton_engine *engine, const baton_params *params,
                          digest scope, baton_error *error)
{
    if (params->image_count == 0)
        return true;
    if (!params->images || params->image_count > params->prompt_count)
        return refuse_prompt(error);
    if (params->prompt_logprobs)
        return error_invalid(error, "echo", "a prompt with images has no logprobs");
    size_t count = params->prompt_count, at = 0, capacity = 0;
    images->pictures = calloc(params->image_count, sizeof(picture *));
    images->names = calloc(params->image_count, sizeof *images->names);
    images->tokens = calloc(count, sizeof *images->tokens);
    if (!images->pictures || !images->names || !images->tokens)
        return error_no_memory(error);
    memcpy(images->tokens, params->prompt, count * sizeof *images->tokens);
    for (size_t i = 0; i < params->image_count; i++) {
        image_outline outline;
        picture *item = outline_read(engine, &params->images[i], params->monitor, &outline, error)
                            ? picture_get(engine, &outline, scope, &images->names[i].name, error)
                            : NULL;
        if (!item)
            return error_context(error, "image %zu of %zu", i + 1, params->image_count);
        images->pictures[images->picture_count++] = item;
        if (!array_reserve(&images->insets, &capacity, images->inset_count + item->layout.pieces,
                           sizeof *images->insets))
            return error_no_memory(error);
        uint32_t first = images->inset_count;
        if (!insets_place(images, engine, item, &at, count, error))
            return false;
        images->names[i].position = images->insets[first].position;
    }
    while (at < count && images->tokens[at] != engine->sight.source->placeholder)
        at++;
    return at == count || refuse_prompt(error);
}

void request_images_clear(request_images *images, baton_engine *engine)
{
    for (size_t i = 0; i < images->picture_count; i++)
        picture_put(engine, images->pictures[i]);
    free(images->pictures);
    free(images->names);
    free(images->insets);
    free(images->tokens);
}
