#include "propose/prediction.h"

#include <stdlib.h>

#include "base/monitor.h"

prediction *prediction_create(baton_token before, baton_run expected, baton_monitor monitor,
                              baton_error *error)
{
    size_t count = expected.count + 1;
    if (!monitor_allows(monitor, count * SUFFIX_BYTES_EACH, error))
        return NULL;
    prediction *made = calloc(1, sizeof *made);
    if (made)
        made->holders = 1;
    if (!made || !suffix_index_init(&made->text, count, count)) {
        prediction_release(made);
        error_no_memory(error);
        return NULL;
    }
    suffix_index_add(&made->text, &before, 1);
    suffix_index_add(&made->text, expected.tokens, (uint32_t)expected.count);
    return made;
}

prediction *prediction_hold(prediction *shared)
{
    if (shared)
        shared->holders++;
    return shared;
}

void prediction_release(prediction *shared)
{
    if (!shared || --shared->holders > 0)
        return;
    suffix_index_free(&shared->text);
    free(shared);
}
