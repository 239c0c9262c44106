/* A stream of bytes to another process, and one back from it or from a third. It is all that the
 * stages know of their transport. Neither direction ever waits. One thread owns it. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

#define LINK_CLOSED (-1)

typedef struct stage_link stage_link;

struct stage_link {
    /* Polls readable when there is something to read. -1 if the link has to be asked. */
    int descriptor;
    int write_descriptor; /* Likewise, for room to write. */
    /* Each returns the bytes that it moved, which may be 0, or LINK_CLOSED. */
    ssize_t (*write)(stage_link *self, const void *bytes, size_t size);
    ssize_t (*read)(stage_link *self, void *bytes, size_t size);
    /* Whether bytes that it has taken will move only if it is called again. May be NULL. */
    bool (*is_sending)(stage_link *self);
};

/* The descriptors stay the caller's. */
stage_link link_over_sockets(int reading, int writing);

static inline stage_link link_over_socket(int descriptor)
{
    return link_over_sockets(descriptor, descriptor);
}

/* Two sockets that are joined to each other. */
bool link_make_pair(int ends[2], baton_error *error);

/* A local socket in a folder of its own, which only this user can enter. Start from {0}. */
typedef struct {
    int descriptor;
    char path[100]; /* Empty when it is closed. */
} link_listener;

bool link_listen(link_listener *self, baton_error *error);
/* Each returns a descriptor, or -1. Accepting never waits. */
int link_accept(const link_listener *self);
int link_connect(const char *path, baton_error *error);
void link_listener_close(link_listener *self);
