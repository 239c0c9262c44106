#include "server/api/common/conversation/image.h"

#include <curl/curl.h>
#include <string.h>

#include "base/clock.h"
#include "base/monitor.h"
#include "server/api/common/conversation/attachment.h"
#include "server/api/common/conversation/media_folder.h"

enum {
    FETCH_MAX_MIB = 32, /* These two are for all of a request's URLs together. */
    FETCH_SECONDS = 20,
    FETCH_MAX_REDIRECTS = 3,
    MONITOR_MS = 50,
};

typedef struct {
    buffer *file;
    size_t room;
} download;

static size_t on_data(char *bytes, size_t size, size_t count, void *context)
{
    download *self = context;
    if (size * count > self->room - self->file->length)
        return 0;
    buffer_append(self->file, bytes, size * count);
    return self->file->failed ? 0 : size * count;
}

static void client_prepare(CURL *client, const char *url, download *into, long timeout_ms)
{
    curl_easy_setopt(client, CURLOPT_URL, url);
#if LIBCURL_VERSION_NUM >= 0x075500
    curl_easy_setopt(client, CURLOPT_PROTOCOLS_STR, "http,https");
#else
    curl_easy_setopt(client, CURLOPT_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif
    curl_easy_setopt(client, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(client, CURLOPT_MAXREDIRS, (long)FETCH_MAX_REDIRECTS);
    curl_easy_setopt(client, CURLOPT_TIMEOUT_MS, timeout_ms > 0 ? timeout_ms : 1L);
    curl_easy_setopt(client, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(client, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(client, CURLOPT_USERAGENT, "baton/" BATON_VERSION);
    curl_easy_setopt(client, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(client, CURLOPT_WRITEDATA, into);
#if LIBCURL_VERSION_NUM >= 0x075700
    curl_easy_setopt(client, CURLOPT_QUICK_EXIT, 1L); /* Leaving waits for no name server. */
#endif
}

/* False if the monitor has ended it. curl_easy_perform would ask only once a second. */
static bool transfer(CURL *client, baton_monitor monitor, CURLcode *result, baton_error *error)
{
    CURLM *driver = curl_multi_init();
    bool sound = driver && curl_multi_add_handle(driver, client) == CURLM_OK, allowed = true;
    int running = 1, left;
    while (sound && running > 0 && (allowed = monitor_allows(monitor, 0, error))) {
        sound = curl_multi_perform(driver, &running) == CURLM_OK &&
                (running == 0 || curl_multi_poll(driver, NULL, 0, MONITOR_MS, NULL) == CURLM_OK);
    }
    const CURLMsg *done = sound ? curl_multi_info_read(driver, &left) : NULL;
    *result = done ? done->data.result : CURLE_FAILED_INIT;
    curl_multi_remove_handle(driver, client);
    curl_multi_cleanup(driver);
    return allowed;
}

static bool fetch(const char *url, chat_conversation *conversation, buffer *file,
                  baton_error *error)
{
    if (!attachment_has_scheme(url, "http://") && !attachment_has_scheme(url, "https://"))
        return error_invalid(error, NULL,
                             "an image must be a data URL, such as \"data:image/png;base64,...\"");
    if (!conversation->model->options.fetches_images)
        return error_invalid(error, NULL,
                             "this server does not fetch images; send a data URL, or start it with "
                             "--allow-image-urls");
    CURL *client = curl_easy_init();
    if (!client)
        return error_no_memory(error);
    download into = {file, ((size_t)FETCH_MAX_MIB << 20) - conversation->fetched_bytes};
    double start_ms = clock_ms();
    client_prepare(client, url, &into, (long)(FETCH_SECONDS * 1000.0 - conversation->fetching_ms));
    CURLcode result;
    bool allowed = transfer(client, conversation->params->monitor, &result, error);
    curl_easy_cleanup(client);
    if (!allowed)
        return false;
    conversation->fetching_ms += clock_ms() - start_ms;
    conversation->fetched_bytes += file->length;
    if (result == CURLE_WRITE_ERROR || result == CURLE_OPERATION_TIMEDOUT)
        return error_invalid(error, NULL,
                             "a request's images must be fetched within %d MiB and %d seconds",
                             FETCH_MAX_MIB, FETCH_SECONDS);
    return result == CURLE_OK || error_invalid(error, NULL, "the image could not be fetched: %s",
                                               curl_easy_strerror(result));
}

static bool read_file(field source, image_spelling spelling, chat_conversation *conversation,
                      buffer *file, baton_error *error)
{
    if (!field_is(source, json_type_string))
        return error_invalid(error, NULL, "an image must be sent itself, as a string");
    slice text = {json_object_get_string(source.value), field_length(source)};
    if (attachment_has_scheme(text.bytes, "file://"))
        return media_folder_read(conversation->model->options.media_folder,
                                 text.bytes + strlen("file://"), file, error);
    /* Base64 has no dot or colon, so bare base64 in a URL's place is taken as the file. */
    bool is_link = attachment_is_link(text.bytes) ||
                   (spelling == IMAGE_URL && !attachment_has_scheme(text.bytes, "data:") &&
                    strpbrk(text.bytes, ".:"));
    return is_link ? fetch(text.bytes, conversation, file, error)
                   : attachment_decode(text, file, error);
}

static bool check_whole(const chat_conversation *conversation, const buffer *file, bool low_detail,
                        baton_error *error)
{
    baton_image image = {file->bytes, file->length, low_detail};
    return baton_check_image(conversation->model->engine, &image, conversation->params, error) ==
           BATON_OK;
}

bool image_read(const image_source *source, chat_conversation *conversation, chat_part *part,
                baton_error *error)
{
    const chat_model *model = conversation->model;
    baton_monitor monitor = conversation->params->monitor;
    buffer file = {0};
    *part = (chat_part){.kind = CHAT_PART_IMAGE, .image = conversation->images.count};
    bool ok =
        monitor_allows(monitor, 0, error) &&
        read_file(source->data, source->spelling, conversation, &file, error) &&
        monitor_allows(monitor, file.length, error) &&
        (!source->checks_whole || check_whole(conversation, &file, source->low_detail, error)) &&
        chat_images_add(&conversation->images, model, &file, source->low_detail, error);
    buffer_free(&file);
    return ok;
}
