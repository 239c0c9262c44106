/* From a caller's image files to a prompt's tokens, and to insets. Runs on the caller's thread. */
#include <stdlib.h>

#include "engine/engine.h"

static image_file file_of(const sight *eyes, const baton_image *image)
{
    return (image_file){image->bytes, image->bytes ? image->length : 0, eyes->most_pixels};
}

static bool layout_read(const baton_engine *engine, const baton_image *image, image_layout *layout,
                        baton_error *error)
{
    const sight *eyes = &engine->sight;
    if (!eyes->source)
        return error_invalid(error, "images", "the model %s does not read images",
                             engine->info.name);
    image_file file = file_of(eyes, image);
    bitmap size;
    return bitmap_measure(&file, &size, error) &&
           layout_choose(&eyes->source->rules, &size, layout, error);
}

baton_status baton_tokenize_image(const baton_engine *engine, const baton_image *image,
                                  baton_token **tokens, size_t *count, baton_error *error)
{
    baton_error cause = {0};
    image_layout layout;
    buffer text = {0};
    *tokens = NULL;
    *count = 0;
    bool ok = layout_read(engine, image, &layout, &cause);
    if (ok)
        vision_spell(engine->sight.source, &layout, &text);
    baton_text spelt = {buffer_string(&text), text.length, .parse_special = true};
    ok = ok && (!text.failed || error_no_memory(&cause)) &&
         baton_tokenize(engine, &spelt, tokens, count, &cause) == BATON_OK;
    buffer_free(&text);
    return status_report(ok, &cause, error);
}

/* So that a damaged file is refused at once, and not after its request has waited in the queue. */
static bool file_check(sight *eyes, const image_file *file, baton_error *error)
{
    bitmap whole;
    pthread_mutex_lock(&eyes->decoding);
    bool ok = bitmap_decode(file, &whole, error);
    free(whole.pixels);
    pthread_mutex_unlock(&eyes->decoding);
    return ok;
}

/* Holds the gallery's picture of that name, or else adds `made`, which may be NULL. */
static picture *picture_share(baton_engine *engine, digest name, digest scope, picture *made)
{
    pthread_mutex_lock(&engine->lock);
    picture *known = gallery_hold(&engine->sight.pictures, name, scope);
    if (!known && made)
        gallery_add(&engine->sight.pictures, made);
    pthread_mutex_unlock(&engine->lock);
    if (known && made)
        picture_free(made);
    return known ? known : made;
}

static picture *picture_get(baton_engine *engine, const baton_image *image, digest scope,
                            baton_error *error)
{
    sight *eyes = &engine->sight;
    image_layout layout;
    if (!layout_read(engine, image, &layout, error))
        return NULL;
    image_file file = file_of(eyes, image);
    digest name = digest_extend(eyes->identity, file.bytes, file.length);
    picture *item = picture_share(engine, name, scope, NULL);
    if (item || !file_check(eyes, &file, error))
        return item;
    item = picture_create(name, scope, &file, layout, tower_result_width(&eyes->source->merger));
    if (!item)
        error_no_memory(error);
    return item ? picture_share(engine, name, scope, item) : NULL;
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
        picture *item = picture_get(engine, &params->images[i], scope, error);
        if (!item)
            return error_context(error, "image %zu of %zu", i + 1, params->image_count);
        images->pictures[images->picture_count++] = item;
        if (!array_reserve(&images->insets, &capacity, images->inset_count + item->layout.pieces,
                           sizeof *images->insets))
            return error_no_memory(error);
        uint32_t first = images->inset_count;
        if (!insets_place(images, engine, item, &at, count, error))
            return false;
        images->names[i] = (prefix_image){images->insets[first].position, item->name};
    }
    while (at < count && images->tokens[at] != engine->sight.source->placeholder)
        at++;
    return at == count || refuse_prompt(error);
}

void request_images_clear(request_images *images, baton_engine *engine)
{
    for (size_t i = 0; i < images->picture_count; i++) {
        pthread_mutex_lock(&engine->lock);
        gallery_release(&engine->sight.pictures, images->pictures[i]);
        pthread_mutex_unlock(&engine->lock);
    }
    free(images->pictures);
    free(images->names);
    free(images->insets);
    free(images->tokens);
}
