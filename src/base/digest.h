/* SHA-256, for names that nobody can reverse or make collide. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    uint8_t bytes[32];
} digest;

/* The hash of `earlier` followed by the bytes. */
digest digest_extend(digest earlier, const void *bytes, size_t size);

/* The start of a chain. Each use has a `purpose` of its own, so that no two can meet. */
static inline digest digest_start(const char *purpose)
{
    return digest_extend((digest){{0}}, purpose, strlen(purpose));
}

static inline bool digest_equals(digest a, digest b)
{
    return memcmp(a.bytes, b.bytes, sizeof a.bytes) == 0;
}
