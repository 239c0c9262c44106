/* Stops the download of a GGUF model as soon as its header shows that baton cannot run it. */
#pragma once

#include "base/error.h"

typedef struct {
    const char *path;    /* Where it is being written. */
    const char *name;    /* For messages. */
    uint64_t most_bytes; /* That it can come to. This bounds the work of a look. */
    uint64_t next_look;  /* Start from 0. */
} arrival;

/* Call it as bytes arrive. A file that it refuses is deleted. */
bool arrival_check(arrival *file, uint64_t length, baton_error *error);
