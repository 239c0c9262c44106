/* What the module exports. */
#include "backend/ggml/common/registry.h"
#include "backend/ggml/runner.h"
#include "base/build_name.h"

BATON_API const backend_module baton_ggml_module = {.build = build_name,
                                                    .version = ggml_version,
                                                    .start = registry_start,
                                                    .describe = registry_describe,
                                                    .assess = runner_assess,
                                                    .open = runner_open,
                                                    .tally = runner_tally};
