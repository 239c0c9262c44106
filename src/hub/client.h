/* GET requests to the Hub, with redirects, retries and resumption. The token goes to the
 * endpoint's own origin and nowhere else, and no more once the Hub has refused it. Not thread-safe.
 */
#pragma once

#include "base/buffer.h"
#include "hub/progress.h"
#include "hub/settings.h"

typedef struct hub_client hub_client;

/* Connects to nothing yet. `settings` must outlive the client. */
hub_client *hub_client_open(const hub_settings *settings, baton_error *error);
void hub_client_close(hub_client *client);

/* Replaces `text` with the body, and `url` with the next page's, or with nothing. */
bool hub_get_page(hub_client *client, buffer *url, buffer *text, baton_error *error);
/* Completes a file of `size` bytes, which is open for appending and holds the first `have`. */
bool hub_get_file(hub_client *client, const char *url, int descriptor, uint64_t have, uint64_t size,
                  progress *bar, baton_error *error);
