/* Large allocations, straight from the kernel and straight back. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Zeroed and page-aligned, or NULL. The memory is committed only as it is touched, in huge pages
 * where the system has them. */
void *pages_reserve(size_t bytes);
/* While they are allowed, the system fills up any huge page of which a part is in use, and so
 * slowly undoes pages_discard. */
void pages_allow_huge(void *memory, size_t bytes, bool allowed);
/* Hands the whole system pages in this part back. What they held is lost. */
void pages_discard(void *memory, size_t bytes);
void pages_free(void *memory, size_t bytes);
/* A descriptor of zeroed memory that other processes can map, or -1. */
int pages_create_shared(size_t bytes);
/* All of that memory, or NULL. Free it with pages_free. */
void *pages_map_shared(int descriptor, size_t *bytes);
/* Hands back what malloc has kept of freed blocks. A large JSON tree is millions of small ones,
 * which would otherwise stay in memory. */
void pages_trim_heap(void);
