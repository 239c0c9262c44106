/* Describing a model without loading it. */
#include <stdlib.h>

#include "base/model_info.h"
#include "engine/engine.h"

baton_status baton_inspect(const baton_options *options, baton_info **info, baton_error *error)
{
    baton_error cause = {0};
    *info = NULL;
    baton_engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return status_report(error_no_memory(&cause), &cause, error);
    if (engine_describe(engine, options, &cause) && !(*info = info_copy(engine->info)))
        (void)error_no_memory(&cause);
    sight_close(engine);
    model_close(engine->source);
    free(engine);
    return status_report(*info != NULL, &cause, error);
}
