/* A hash of every byte in a model's files. Reading them takes a while, so the result is remembered
 * in the store, under the stamps that the files had when they were mapped. */
#pragma once

#include <stdatomic.h>

#include "cache/disk_store.h"
#include "format/tensor_set.h"

/* Quick. False when it has to be computed. */
bool fingerprint_recall(disk_store *store, const mapped_file *files, digest *content);
/* Slow. False if `*stop` is set meanwhile, or if the files cannot be read or have changed.
 * `spares_cache` leaves the page cache as it is, where the system allows. */
bool fingerprint_compute(const mapped_file *files, bool spares_cache, const atomic_bool *stop,
                         digest *content);
void fingerprint_remember(disk_store *store, const mapped_file *files, digest content);
/* Whether the files are still as they were when they were mapped. */
bool fingerprint_holds(const mapped_file *files);
