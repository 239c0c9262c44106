#include "hub/progress.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numeric.h"
#include "base/os/terminal.h"
#include "base/units.h"

enum {
    BAR_WIDTH = 16,
    BAR_INTERVAL_MS = 100,
    LINE_INTERVAL_MS = 5000,
};

/* A line that wraps cannot be drawn over. */
static int usable_columns(void)
{
    int columns = terminal_columns(STDERR_FILENO);
    return (columns ? columns : 80) - 1;
}

static void show(progress *bar, uint64_t done)
{
    bar->shown_ms = clock_ms();
    double fraction = bar->total ? (double)done / (double)bar->total : 1;
    double seconds = MAX(bar->shown_ms - bar->start_ms, 1) / 1000;
    uint64_t speed = (uint64_t)((double)(done - MIN(done, bar->first)) / seconds);
    char figures[64], line[256];
    snprintf(figures, sizeof figures, "%3d%% of %s, %s/s", (int)(fraction * 100),
             format_bytes(bar->total).text, format_bytes(speed).text);
    if (bar->total == 0 && done > 0) /* The server has not said. */
        snprintf(figures, sizeof figures, "%s, %s/s", format_bytes(done).text,
                 format_bytes(speed).text);
    if (!bar->on_terminal) {
        fprintf(stderr, "%s: %s\n", bar->name, figures);
        return;
    }
    int filled = (int)(fraction * BAR_WIDTH);
    snprintf(line, sizeof line, "[%-*.*s] %-28s %s", BAR_WIDTH, filled, "################", figures,
             bar->name);
    fprintf(stderr, "\r%.*s\033[K", usable_columns(), line);
}

void progress_start(progress *bar, const char *name, uint64_t done, uint64_t total)
{
    const char *terminal = getenv("TERM");
    bool dumb = terminal && strcmp(terminal, "dumb") == 0;
    double now = clock_ms();
    *bar = (progress){name, total, done, now, now, isatty(STDERR_FILENO) && !dumb};
}

void progress_update(progress *bar, uint64_t done)
{
    if (clock_ms() - bar->shown_ms >= (bar->on_terminal ? BAR_INTERVAL_MS : LINE_INTERVAL_MS))
        show(bar, done);
}

void progress_pause(progress *bar, uint64_t done)
{
    show(bar, done);
    if (bar->on_terminal)
        fputc('\n', stderr);
}
