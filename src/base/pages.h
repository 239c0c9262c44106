/* Large allocations, straight from the kernel. */
#pragma once

#include <stddef.h>

/* Zeroed and page-aligned, or NULL. The memory is committed only as it is touched, in huge pages
 * where the system has them. */
void *pages_reserve(size_t bytes);
void pages_free(void *memory, size_t bytes);
