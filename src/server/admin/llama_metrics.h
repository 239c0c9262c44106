#pragma once

#include "catalog/catalog.h"

#define LLAMA_METRIC_COUNT 15

typedef struct {
    double values[LLAMA_METRIC_COUNT];
} llama_reading;

/* Once for each scrape: its rates are of the requests that have ended since the last. */
llama_reading llama_reading_take(catalog_entry *entry, const baton_engine_status *status);
void llama_metric_write_heading(size_t index, buffer *out);
/* `labels` may be NULL. */
void llama_metric_write(size_t index, const llama_reading *reading, const char *labels,
                        buffer *out);
