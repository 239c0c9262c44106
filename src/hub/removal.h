/* Removing a model from the Hugging Face cache, which holds other programs' files too. */
#pragma once

#include "base/buffer.h"

/* Start from {0}, and free `details`. */
typedef struct {
    uint64_t freed_bytes;
    buffer details; /* Lines that say what became of each file, and what is left. */
} removal_report;

/* `name` is one that cache_models_list gives, a repository that holds one model, or a repository
 * and the path of a GGUF file. The model goes from the revision that it names, or from all of them.
 *
 * Its weights go. Its projector, or its configuration and tokenizer, go unless something that stays
 * in that revision may need them. A blob goes with the last link to it, and the repository's folder
 * with its last file. No link is followed out of the cache. */
bool removal_run(const char *name, bool all_revisions, removal_report *report, baton_error *error);
