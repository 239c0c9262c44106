/* Memory that is freed all at once. Start from {0}. Not thread-safe. */
#pragma once

#include "base/error.h"

typedef struct {
    struct arena_block *blocks;
    size_t used_bytes;
    size_t limit_bytes; /* Allocations fail beyond this. 0 means no limit. */
} arena;

/* Zeroed and aligned for any scalar. NULL when memory or the limit runs out. */
void *arena_alloc(arena *memory, size_t count, size_t item_size);
/* A copy followed by a NUL. */
char *arena_copy(arena *memory, const void *bytes, size_t length);
char *arena_printf(arena *memory, const char *format, ...) PRINTF_LIKE(2, 3);
/* Frees everything; the arena can be used again. */
void arena_free(arena *memory);
