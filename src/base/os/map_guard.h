/* Reading a mapped file past its end, or from a failing disk, raises SIGBUS. This keeps a list of
 * the mappings, so that a handler can tell such a fault from any other and let the process live.
 * Any thread may call these. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct map_guard map_guard;

/* NULL when memory runs out. */
map_guard *map_guard_add(const void *bytes, size_t size, int descriptor);
/* The descriptor of the mapping that `address` lies in, or -1. That mapping must stay meanwhile. */
int map_guard_locate(const void *address, size_t *offset);
/* Before the bytes are unmapped. */
void map_guard_remove(map_guard *guard);
/* Whether a fault has turned the whole mapping into zeros. */
bool map_guard_tripped(const map_guard *guard);

/* Installs the handler, once. Any other SIGBUS goes to whatever had it before. */
void map_guard_install(void);
