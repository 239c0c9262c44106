/* The files of web/ and the OpenAPI document, which the build puts inside the program. */
#pragma once

#include "server/http/exchange.h"

typedef struct {
    const char *name;
    const unsigned char *bytes;
    size_t size;
} page_file;

/* Written by scripts/embed.cmake. The last has a NULL name. */
extern const page_file page_files[];

/* GET / and GET /web/NAME. */
route_handler page_serve;
/* GET /openapi.json. */
route_handler page_serve_openapi;
