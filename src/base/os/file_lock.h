/* Advisory locks on whole files, which other programs' flock() respects. A lock belongs to one
 * opening of the file, so it keeps other threads out too, and it ends when that is closed. */
#pragma once

#include <stdbool.h>

/* Each takes the lock unless another's is in the way, and then is false. On a file system that has
 * no locks, none is in the way. */
bool file_lock_try(int descriptor);
bool file_lock_try_shared(int descriptor);
/* Waits for its turn. */
void file_lock_wait(int descriptor);
