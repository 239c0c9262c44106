/* How the public functions end. */
#pragma once

#include "baton.h"

/* What a public function returns; it also passes a failure on to the caller's error, if any. */
static inline baton_status status_report(bool succeeded, const baton_error *cause, baton_error *out)
{
    if (!succeeded && out)
        *out = *cause;
    return succeeded ? BATON_OK : cause->status;
}
