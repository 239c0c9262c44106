/* What a machine, or one of its GPUs, has to offer a stage. Other hosts run `baton-stage probe`,
 * and this one `baton-worker probe` for a GPU. Each prints a line. */
#pragma once

#include "base/buffer.h"

typedef struct {
    uint64_t memory_bytes;
    uint32_t cores;
    double speed;        /* As in baton_stage. 0 if it was not measured. */
    uint64_t host_bytes; /* The machine's own memory, also where the rest is of a GPU. */
} host_facts;

/* `threads` is for the measurement, which takes a fraction of a second; 0 takes all the cores. */
bool probe_here(const char *device, uint32_t threads, bool measure_speed, host_facts *facts,
                baton_error *error);
/* The command: its arguments are DEVICE THREADS speed|quick. Returns the exit status. */
int probe_command(char *const *arguments);
/* Finds that line among a launcher's output. BATON_ERROR_UNAVAILABLE if it is not there, and
 * BATON_ERROR_UNSUPPORTED if another build wrote it or the device cannot be used. */
bool probe_read(const char *output, host_facts *facts, baton_error *error);
