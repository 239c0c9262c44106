/* Describing a model, and planning its stages, without loading it. */
#include "base/model_info.h"
#include "engine/setup/configure.h"
#include "engine/state/status.h"

baton_status baton_inspect(const baton_options *options, baton_info **info, baton_error *error)
{
    baton_error cause = {0};
    engine_config config = {0};
    *info = NULL;
    if (config_open(&config, options, CONFIGURE_TO_DESCRIBE, &cause)) {
        if (!config.info.weights_in_place && !config.info.experts_streamed)
            config.info.weight_bytes = config.info.whole_weight_bytes;
        *info = info_copy(config.info);
        if (!*info)
            (void)error_no_memory(&cause);
    }
    config_close(&config);
    return status_report(*info != NULL, &cause, error);
}

baton_status baton_plan(const baton_options *options, bool measure, baton_topology *topology,
                        baton_error *error)
{
    baton_error cause = {0};
    engine_config config = {0};
    bool planned =
        config_open(&config, options, measure ? CONFIGURE_TO_MEASURE : CONFIGURE_TO_PLAN, &cause);
    if (planned) {
        backend_options whole = config_backend_options(&config);
        step_limits pools = scheduler_pools(&config.sizes, config.sizes.slots);
        planned = cluster_plan(config.stages, &whole, pools, topology, &cause) &&
                  (!measure || cluster_forecast(config.stages, topology, &cause));
    }
    config_close(&config);
    return status_report(planned, &cause, error);
}
