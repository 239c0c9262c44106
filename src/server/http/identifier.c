#include "server/http/identifier.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/numeric.h"

identifier identifier_create(const char *prefix)
{
    static atomic_uint_fast64_t created;
    uint64_t moment = mix64((uint64_t)clock_date_ns());
    identifier result;
    snprintf(result.text, sizeof result.text, "%.15s%016" PRIx64 "%016" PRIx64, prefix, moment,
             mix64(moment + created++));
    return result;
}
