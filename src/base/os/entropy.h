/* Random bytes from the system, good enough for keys. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* At most 256 bytes. False, with errno set, if there are none to be had. */
bool entropy_fill(void *bytes, size_t size);
