/* From a caller's image files to a prompt's tokens and given rows. These run on the caller's
 * thread. `service` is NULL when the model reads no images, which are then refused. */
#pragma once

#include "engine/media/image_service.h"

/* One prompt's, as a caller gives them. */
typedef struct {
    const baton_image *items;
    size_t count;
    baton_monitor monitor;
    digest scope; /* In the image cache. */
} image_list;

bool image_header_read(const engine_config *config, const baton_image *image, baton_monitor monitor,
                       image_header *header, baton_error *error);

/* Lays the images into the job's prompt, and has the request hold them. */
bool request_images_add(baton_request *request, image_service *service, const image_list *files,
                        job_spec *spec, baton_error *error);
/* Also after a failure to add some. */
void request_images_free(baton_request *request);
