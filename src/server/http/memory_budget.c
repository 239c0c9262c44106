#include "server/http/memory_budget.h"

#include <inttypes.h>

#define OVERDRAFT 2

static uint64_t counted(const reservation *own, uint64_t bytes)
{
    return own->source && bytes > RESERVATION_FREE_BYTES ? bytes - RESERVATION_FREE_BYTES : 0;
}

static bool fits(const reservation *own, uint64_t wanted, uint64_t used)
{
    uint64_t others = used - own->counted_bytes;
    return wanted <= own->counted_bytes || others == 0 ||
           others + wanted <= own->source->limit_bytes;
}

static bool refuse(const reservation *own, baton_error *error)
{
    return error_set(error, BATON_ERROR_BUSY,
                     "Other requests leave too little of the %" PRIu64 " MiB that requests may "
                     "hold (--request-memory-mib). Try again later.",
                     own->source->limit_bytes >> 20);
}

bool reservation_check(const reservation *own, uint64_t bytes, baton_error *error)
{
    uint64_t wanted = counted(own, bytes);
    return wanted == 0 || fits(own, wanted, own->source->used_bytes) || refuse(own, error);
}

bool reservation_resize(reservation *own, uint64_t bytes, baton_error *error)
{
    uint64_t wanted = counted(own, bytes), granted;
    if (wanted == own->counted_bytes)
        return true;
    /* The loser lets go in the same step, so of two that collide, one goes on. */
    uint_fast64_t used = own->source->used_bytes;
    do
        granted = fits(own, wanted, used) ? wanted : 0;
    while (!atomic_compare_exchange_weak(&own->source->used_bytes, &used,
                                         used - own->counted_bytes + granted));
    own->counted_bytes = granted;
    return granted == wanted || refuse(own, error);
}

bool reservation_grow(reservation *own, uint64_t bytes, baton_error *error)
{
    uint64_t before = own->counted_bytes;
    reservation_set(own, bytes);
    if (own->counted_bytes <= before)
        return true;
    uint64_t others = own->source->used_bytes - own->counted_bytes;
    return own->counted_bytes + others / 4 * 3 <= OVERDRAFT * own->source->limit_bytes ||
           error_set(error, BATON_ERROR_BUSY,
                     "Replies have outgrown the %" PRIu64 " MiB that requests may hold "
                     "(--request-memory-mib). Stream this one, or limit its length.",
                     own->source->limit_bytes >> 20);
}

void reservation_set(reservation *own, uint64_t bytes)
{
    uint64_t wanted = counted(own, bytes);
    if (wanted != own->counted_bytes)
        own->source->used_bytes += wanted - own->counted_bytes;
    own->counted_bytes = wanted;
}
