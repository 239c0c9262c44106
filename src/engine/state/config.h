/* What is fixed once an engine is open. Any thread may read it, and only setup/ and open.c write
 * to it. */
#pragma once

#include "base/os/wakeup.h"
#include "exec/hosts/device_choice.h"
#include "exec/pipeline/cluster.h"
#include "model/model.h"
#include "model/vision/vision.h"
#include "sample/sampler.h"
#include "sched/scheduler.h"

typedef backend *backend_opener(const char *device, const backend_options *options,
                                baton_error *error);

typedef struct {
    baton_options options; /* Its strings are the caller's, and last only while it opens. */
    const model *model;
    const vision *vision; /* NULL when the model reads no images. */
    baton_info info;
    scheduler_options sizes; /* At opening. The pools and the executor are made for these. */
    sampler_vocabulary vocabulary;
    uint64_t memory_bytes;              /* Available before the weights were loaded. */
    uint64_t memory_limit;              /* As in backend_options, for all the stages together. */
    char cpu_device[DEVICE_NAME_BYTES]; /* For all that runs in this process. */
    backend_opener *open_backend;
    cluster *stages; /* NULL when the model runs in this process. */
    /* NULL when the vision tower runs in this process, or there is none. */
    struct image_worker *vision_worker;
    const model *draft;    /* Or NULL. */
    cluster *draft_stages; /* NULL when it runs in this process. */
    uint32_t draft_kv_tokens;
    wakeup work;    /* Raised when the loop may have something new to do. */
    wakeup drained; /* Raised for good once it is draining and no request is left. */
} engine_config;

/* How one backend would open the whole model. */
backend_options config_backend_options(const engine_config *config);
/* Whether the files of the model and of its projector are intact. */
bool config_check_files(const engine_config *config, baton_error *error);
/* Refuses a request that is not what the model is for. */
bool config_check_purpose(const engine_config *config, baton_purpose wanted, baton_error *error);
/* Refuses ids outside the vocabulary. */
bool config_check_tokens(const engine_config *config, baton_run run, const char *field,
                         baton_error *error);

static inline uint64_t config_max_pixels(const engine_config *config)
{
    return config->options.image_max_megapixels * UINT64_C(1000000);
}
