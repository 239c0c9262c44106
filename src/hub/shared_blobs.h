/* Where huggingface_hub keeps one copy of a large file for all the repositories of a cache:
 *
 *     CACHE/blobs/XX/HASH          the content, to which repositories' blobs are links
 *                    HASH.refs     those links, a line each, by their paths from CACHE
 *                    HASH.lock     held by whoever adds a link or deletes the content */
#pragma once

#include <stdint.h>

/* `content` is the real path that a repository's blob linked to until just now. Deletes it if it
 * is such a file and nothing links to it any more, and returns the bytes freed. In doubt it stays.
 */
uint64_t shared_blob_release(const char *cache, const char *content);
