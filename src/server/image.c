#include "server/image.h"

#include <curl/curl.h>
#include <string.h>
#include <strings.h>

#include "base/base64.h"
#include "base/clock.h"
#include "base/monitor.h"
#include "server/media_folder.h"

#define BASE64_FLAG ";base64"

enum {
    FETCH_MAX_MIB = 32, /* These two are for all of a request's URLs together. */
    FETCH_SECONDS = 20,
    FETCH_MAX_REDIRECTS = 3,
    MONITOR_MS = 50,
};

static bool starts_with(const char *text, const char *start)
{
    return strncasecmp(text, start, strlen(start)) == 0;
}

/* Many tools wrap base64 in lines. */
static bool read_base64(const char *text, size_t length, buffer *file, baton_error *error)
{
    buffer joined = {0};
    for (size_t at = 0, run; at < length; at += run + 1) {
        run = strcspn(text + at, "\r\n ");
        buffer_append(&joined, text + at, run);
    }
    bool ok = joined.failed ? error_no_memory(error)
                            : base64_decode(file, buffer_string(&joined), joined.length) ||
                                  error_invalid(error, NULL, "the image is not valid base64");
    buffer_free(&joined);
    return ok;
}

/* The media type is not read: it is often wrong, and the file says what it is. */
static bool read_data_url(const char *url, size_t length, buffer *file, baton_error *error)
{
    size_t comma = strcspn(url, ","), flag = strlen(BASE64_FLAG);
    if (url[comma] != ',' || comma < flag || !starts_with(url + comma - flag, BASE64_FLAG))
        return error_invalid(error, NULL,
                             "an image's data URL must start like \"data:image/png;base64,\"");
    return read_base64(url + comma + 1, length - comma - 1, file, error);
}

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
    if (!starts_with(url, "http://") && !starts_with(url, "https://"))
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
    bool allowed = transfer(client, conversation->monitor, &result, error);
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
    const char *text = json_object_get_string(source.value);
    if (starts_with(text, "data:"))
        return read_data_url(text, field_length(source), file, error);
    if (starts_with(text, "file://"))
        return media_folder_read(conversation->model->options.media_folder,
                                 text + strlen("file://"), file, error);
    return spelling == IMAGE_URL ? fetch(text, conversation, file, error)
                                 : read_base64(text, field_length(source), file, error);
}

bool image_read(field source, image_spelling spelling, field detail,
                chat_conversation *conversation, chat_part *part)
{
    if (!field_require(source, json_type_string))
        return false;
    bool low = field_equals(detail, "low");
    if (detail.value && !low && !field_equals(detail, "auto") && !field_equals(detail, "high") &&
        !field_equals(detail, "original"))
        return field_refuse(detail, "must be \"auto\", \"low\", \"high\" or \"original\"");
    chat_images *images = &conversation->images;
    baton_error cause = {0};
    buffer file = {0};
    *part = (chat_part){.kind = CHAT_PART_IMAGE, .image = images->count};
    bool ok = monitor_allows(conversation->monitor, 0, &cause) &&
              chat_images_check_room(images, conversation->model, &cause) &&
              read_file(source, spelling, conversation, &file, &cause) &&
              monitor_allows(conversation->monitor, file.length, &cause) &&
              chat_images_add(images, conversation->model, &file, low, &cause);
    buffer_free(&file);
    if (cause.status == BATON_ERROR_INVALID)
        return field_refuse(source, "cannot be used: %s", cause.message);
    if (!ok)
        *source.error = cause;
    return ok;
}
