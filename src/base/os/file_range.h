/* Parts of mapped files, reached through their descriptors. Nothing then counts as our memory, and
 * a failing disk gives an error and no signal. Any thread may call these, and they also take memory
 * that is not a mapped file, which is always at hand. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    const uint8_t *bytes;
    size_t size;
} file_range;

/* False with errno set, to ENODATA if the file has become too short. */
bool file_range_read(file_range range, void *to);
/* Starts reading it into the page cache. False if it seems to be there already. */
bool file_range_request(file_range range);
/* Returns once what was requested has arrived, or has failed to. */
void file_range_await(file_range range);
/* Tells the system that the page cache has better uses. */
void file_range_evict(file_range range);
