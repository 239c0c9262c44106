/* The listening socket. */
#pragma once

#include "base/error.h"

#define SERVER_MAX_PORTS 8

typedef struct {
    int socket;
    char url[320];
    uint32_t port;
    bool on_loopback; /* Only this machine can reach it. */
} listener;

typedef struct {
    bool secure;
    const char *host;
    uint32_t port;    /* 0 takes any free one. */
    bool has_company; /* Other hosts have listeners too, so "::" leaves IPv4 to them. */
} listener_place;

/* An error's field is "host" or "port". */
bool listener_open(listener *result, const listener_place *place, baton_error *error);
