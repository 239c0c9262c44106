/* What the log says of a request. */
#pragma once

#include "server/http/exchange.h"
#include "server/http/identifier.h"

typedef struct {
    char method[16];
    char path[144];
    identifier id;
} request_label;

/* The client's own id is kept if it is plain and short enough. It may be NULL. */
void request_label_init(request_label *label, const char *method, const char *path,
                        const char *offered_id);
/* One line, when the reply has ended with this status. */
void request_log(const request_label *label, const exchange *call, unsigned status);
/* A line for each of its prompts, if the operator has asked for that. */
void request_log_prompts(const exchange *call);
