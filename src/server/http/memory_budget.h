/* The memory that all requests together may hold for their bodies, their parsed JSON, their
 * prompts, what the engine builds for them, and their unsent replies. An allowance is thread-safe;
 * a claim belongs to one thread.
 *
 * Nobody waits for room, since those who hold a part could wait for each other for ever. The first
 * ALLOWANCE_FREE_BYTES of a claim are not counted, so large requests cannot shut out small ones;
 * and a claim that is alone always fits, so every refusal is worth a retry. */
#pragma once

#include <stdatomic.h>

#include "base/error.h"

#define ALLOWANCE_FREE_BYTES (128 << 10)

typedef struct {
    uint64_t limit_bytes;
    atomic_uint_fast64_t used_bytes;
} allowance;

/* Start with only `source` set. With none, nothing limits it. */
typedef struct {
    allowance *source;
    uint64_t counted_bytes;
} claim;

/* Whether a claim of this size would be granted now. It takes nothing. Refuses with
 * BATON_ERROR_BUSY. */
bool claim_check(const claim *own, uint64_t bytes, baton_error *error);
/* Makes the claim this large in all. A refusal leaves it empty, so free what it stood for. */
bool claim_resize(claim *own, uint64_t bytes, baton_error *error);
/* For memory that is in use already: it counts against others, even beyond the limit. */
void claim_set(claim *own, uint64_t bytes);
/* The same for a reply that has been admitted and grows. It fails only when all claims together
 * are past twice the limit. The others weigh three quarters, so the largest fails well before any
 * smaller one would. */
bool claim_grow(claim *own, uint64_t bytes, baton_error *error);
