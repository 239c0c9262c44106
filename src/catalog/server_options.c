#include "catalog/server_options.h"

#include <math.h>

void server_options_init(server_options *options)
{
    *options = (server_options){
        .host = "127.0.0.1",
        .port = 8080,
        .path_prefix = "",
        .max_connections = 4096,
        .max_body_mib = 32,
        .request_memory_mib = 2048,
        .client_timeout_s = 120,
        .header_timeout_s = 30,
        .body_timeout_s = 600,
        /* Later than the default admission timeout, so that its 429 can still be sent, and
         * sooner than the 300 s at which the official clients give up. */
        .header_wait_s = 245,
        .heartbeat_s = 10,
        .grace_s = 20,
        .max_tokens = -1,
        .sampling.seed = NAN,
        .embedding = {.norm = NAN},
        .chat = CHAT_DEFAULT_OPTIONS,
    };
    for (size_t i = 0; i < SAMPLING_NUMBER_COUNT; i++)
        options->sampling.numbers[i] = NAN;
}
