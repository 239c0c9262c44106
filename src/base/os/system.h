/* What this process may use of the machine, counting container limits. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The most cores that are worth using, however many there are: a cgroup's quota, or a Mac's fast
 * ones. UINT64_MAX when nothing limits them. */
uint64_t system_core_limit(void);
/* Bytes that we could still fill without swapping or meeting a cgroup's limit. File pages that
 * the kernel can drop count as available. UINT64_MAX when that cannot be found out. */
uint64_t system_available_memory(void);
/* The same, from the proc/ and sys/ inside the folder `root`. */
uint64_t system_available_memory_in(const char *root);
/* False when no driver offers a GPU, which is far quicker to see than what one can do. */
bool system_may_have_gpu(void);
