/* One download's progress on standard error: a bar on a terminal, and otherwise plain lines. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    const char *name;
    uint64_t total;
    uint64_t first; /* What was there already, which the speed leaves out. */
    double start_ms;
    double shown_ms;
    bool on_terminal;
} progress;

void progress_start(progress *bar, const char *name, uint64_t done, uint64_t total);
/* Cheap enough to call for every piece received. */
void progress_update(progress *bar, uint64_t done);
/* Shows the state and ends its line, so that other output can follow. */
void progress_pause(progress *bar, uint64_t done);
