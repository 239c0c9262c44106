#include "engine/media/request_images.h"

#include <stdlib.h>

#include "base/monitor.h"
#include "engine/request/given_prompt.h"

bool image_header_read(const engine_config *config, const baton_image *image, baton_monitor monitor,
                       image_header *header, baton_error *error)
{
    if (!config->vision)
        return error_invalid(error, "images", "the model %s does not read images",
                             config->info.name);
    const image_rules *rules = &config->vision->rules;
    header->file = (image_file){image->bytes, image->bytes ? image->length : 0,
                                config_max_pixels(config), monitor};
    header->rules = image->low_detail ? layout_coarse_rules(rules) : *rules;
    return monitor_allows(monitor, 0, error) &&
           bitmap_measure(&header->file, &header->size, error) &&
           layout_choose(&header->rules, &header->size, &header->layout, error);
}

static bool refuse_prompt(baton_error *error)
{
    return error_invalid(error, "prompt",
                         "the prompt must hold the tokens of each of its images, in order, with "
                         "text after them and no other image tokens");
}

static bool images_reserve(baton_request *request, image_service *service, size_t more)
{
    if (!request->images)
        request->images = calloc(1, sizeof *request->images);
    request_images *images = request->images;
    if (!images)
        return false;
    images->service = service;
    return array_reserve(&images->items, &images->capacity, images->count + more,
                         sizeof(cached_image *));
}

bool request_images_add(baton_request *request, image_service *service, const image_list *files,
                        job_spec *spec, baton_error *error)
{
    const engine_config *config = request->config;
    if (files->count == 0)
        return true;
    if (!files->items || files->count > spec->prompt_count)
        return refuse_prompt(error);
    if (spec->scores_prompt && config->sizes.longest_joined_run > 0)
        return error_invalid(error, "images",
                             "this model gives no vector for each token of an image");
    given_prompt prompt;
    if (!given_prompt_open(&prompt, spec, config->info.image_token, files->count,
                           &request->job_memory) ||
        !images_reserve(request, service, files->count))
        return error_no_memory(error);
    for (size_t i = 0; i < files->count; i++) {
        image_header header;
        digest name;
        cached_image *item =
            image_header_read(config, &files->items[i], files->monitor, &header, error)
                ? image_service_hold(service, &header, files->scope, &name, error)
                : NULL;
        if (!item)
            return error_context(error, "image %zu of %zu", i + 1, files->count);
        request->images->items[request->images->count++] = item;
        const image_layout *layout = &item->layout;
        if (!given_prompt_add(&prompt, name, item->pieces, layout->pieces,
                              layout_piece_rows(layout),
                              config->vision->rows_form_grid ? layout->cells_across : 0))
            return refuse_prompt(error);
    }
    return given_prompt_finish(&prompt, spec) || refuse_prompt(error);
}

void request_images_free(baton_request *request)
{
    request_images *images = request->images;
    if (!images)
        return;
    for (size_t i = 0; i < images->count; i++)
        image_service_release(images->service, images->items[i]);
    free(images->items);
    free(images);
}
