/* GET requests to the Hub, with redirects, retries and resumption. The token goes to the
 * endpoint's own origin and nowhere else, and no more once the Hub has refused it. Not thread-safe.
 */
#pragma once

#include "base/buffer.h"
#include "hub/arrival.h"
#include "hub/progress.h"
#include "hub/settings.h"

typedef struct hub_client hub_client;

#define REMOTE_SIZE_UNKNOWN UINT64_MAX

typedef struct {
    uint64_t size;
    char validator[128]; /* What tells its versions apart, or empty. */
} remote_file;

/* Connects to nothing yet. `settings` must outlive the client. */
hub_client *hub_client_open(const hub_settings *settings, baton_error *error);
/* For a URL that is not the Hub's. It has no token, wherever it is led. */
hub_client *hub_client_open_elsewhere(const hub_settings *settings, const char *url,
                                      baton_error *error);
void hub_client_close(hub_client *client);

/* Replaces `text` with the body, and `url` with the next page's, or with nothing. */
bool hub_get_page(hub_client *client, buffer *url, buffer *text, baton_error *error);
/* Reads only the headers, but with a GET: a signed URL allows nothing else. */
bool hub_describe(hub_client *client, const char *url, remote_file *file, baton_error *error);
/* Completes a file that is open for appending and holds the first `have` bytes. It fails if the
 * server has another version. `model` is NULL for any other file. */
bool hub_get_file(hub_client *client, const char *url, int descriptor, uint64_t have,
                  const remote_file *file, arrival *model, progress *bar, baton_error *error);
/* Percent-encodes all but letters, digits, "-._~" and `kept`. */
void hub_append_escaped(buffer *url, const char *text, const char *kept);
