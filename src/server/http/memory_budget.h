/* The memory that all requests together may hold for their bodies, their parsed JSON, their
 * prompts, what the engine builds for them, and their unsent replies. A budget is thread-safe;
 * a reservation belongs to one thread.
 *
 * Nobody waits for room, since those who hold a part could wait for each other for ever. The first
 * RESERVATION_FREE_BYTES of a reservation are not counted, so large requests cannot shut out small
 * ones; and a reservation that is alone always fits, so every refusal is worth a retry. */
#pragma once

#include <stdatomic.h>

#include "base/error.h"

#define RESERVATION_FREE_BYTES (128 << 10)

typedef struct {
    uint64_t limit_bytes;
    atomic_uint_fast64_t used_bytes;
} memory_budget;

/* Start with only `source` set. With none, nothing limits it. */
typedef struct {
    memory_budget *source;
    uint64_t counted_bytes;
} reservation;

/* Whether a reservation of this size would be granted now. It takes nothing. Refuses with
 * BATON_ERROR_BUSY. */
bool reservation_check(const reservation *own, uint64_t bytes, baton_error *error);
/* Makes the reservation this large in all. A refusal leaves it empty, so free what it stood for. */
bool reservation_resize(reservation *own, uint64_t bytes, baton_error *error);
/* For memory that is in use already: it counts against others, even beyond the limit. */
void reservation_set(reservation *own, uint64_t bytes);
/* The same for a reply that has been admitted and grows. It fails only when all reservations
 * together are past twice the limit. The others weigh three quarters, so the largest fails well
 * before any smaller one would. */
bool reservation_grow(reservation *own, uint64_t bytes, baton_error *error);
