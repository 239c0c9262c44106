#include "hub/arrival.h"

#include <unistd.h>

#include "model/model.h"

#define FIRST_LOOK_BYTES (64 << 10)
#define LARGEST_HEADER_BYTES (256 << 20)

/* A header does not say how long it is, so it is tried each time that the file has doubled. */
bool arrival_check(arrival *file, uint64_t length, baton_error *error)
{
    if (length < FIRST_LOOK_BYTES || length < file->next_look)
        return true;
    header_verdict verdict = model_check_header(file->path, file->most_bytes, file->name, error);
    bool waits = verdict == HEADER_INCOMPLETE && length < LARGEST_HEADER_BYTES;
    file->next_look = waits ? 2 * length : UINT64_MAX;
    if (verdict == HEADER_REFUSED)
        unlink(file->path);
    return verdict != HEADER_REFUSED;
}
