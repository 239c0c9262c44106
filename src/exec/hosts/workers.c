#include "exec/hosts/workers.h"

#include <ctype.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/numeric.h"
#include "base/os/locate.h"
#include "base/os/search.h"
#include "exec/transport/link.h"
#include "exec/transport/shared_gather.h"

#define MAX_ARGUMENTS 4
#define ENDING_MS 3000
#define GIST_BYTES 400 /* With the rest, it fits a stage's `problem`. */
#define LINE_BYTES 160
#define GGML_WARNING " warning: ggml: " /* In a worker's log, after the time. */

bool worker_start(child *process, const char *const *arguments, const int *descriptors, int count,
                  baton_error *error)
{
    static const char *const settings[] = {NULL};
    buffer path = {0};
    bool found = program_find(WORKER_PROGRAM, true, &path) ||
                 error_set(error, BATON_ERROR_UNSUPPORTED,
                           "stages and GPUs need " WORKER_PROGRAM ", which is neither beside this "
                           "program nor on PATH; it is built and installed with baton");
    const char *words[MAX_ARGUMENTS + 2] = {buffer_string(&path)};
    for (int i = 0; i < MAX_ARGUMENTS && arguments[i]; i++)
        words[i + 1] = arguments[i];
    bool started = found && child_start_with(process, words, settings, descriptors, count, error);
    buffer_free(&path);
    return started;
}

/* ---- What a worker has written ---- */

/* Of "/folder/file.c:12", the length of "/folder/". 0 for any other word. */
static size_t source_folder_length(const char *word)
{
    size_t length = strcspn(word, ": \n");
    if (word[0] != '/' || word[length] != ':' || !isdigit((unsigned char)word[length + 1]))
        return 0;
    while (word[length - 1] != '/')
        length--;
    return length;
}

/* CUDA's cause comes first, and then paths and a statement that would crowd it out. */
static void lines_shorten(const char *text, buffer *out)
{
    while (*text) {
        const char *end = text + strcspn(text, "\n");
        const char *mark =
            bytes_find(text, (size_t)(end - text), GGML_WARNING, strlen(GGML_WARNING));
        const char *start = mark ? mark + strlen(GGML_WARNING) : text;
        size_t limit = end[0] && end[1] ? out->length + LINE_BYTES : SIZE_MAX;
        for (text = start; text < end && out->length < limit; text++) {
            text += text == start || text[-1] == ' ' ? source_folder_length(text) : 0;
            buffer_append_byte(out, *text);
        }
        buffer_append_byte(out, '\n');
        text = end + (*end != '\0');
    }
}

/* The last whole lines that fit, on one line. */
static void gist_append(const buffer *written, buffer *out)
{
    buffer lines = {0};
    lines_shorten(buffer_string(written), &lines);
    const char *text = buffer_string(&lines);
    if (strlen(text) > GIST_BYTES) {
        text += strlen(text) - GIST_BYTES;
        size_t broken = strcspn(text, "\n");
        text += text[broken] && text[broken + 1] ? broken : 0;
    }
    for (const char *gap = ": "; *(text += strspn(text, "\n\r\t ")); gap = "; ") {
        buffer_append_string(out, gap);
        for (; *text && *text != '\n'; text++)
            buffer_append_byte(out, (char)(*text >= ' ' && *text < 0x7F ? *text : ' '));
    }
    buffer_free(&lines);
}

void worker_explain(const child *process, baton_error *error)
{
    buffer text = {0};
    if (process->signal)
        buffer_printf(&text, "it was ended by signal %d (%s)", process->signal,
                      strsignal(process->signal));
    else if (process->exit_status)
        buffer_printf(&text, "it ended with status %d", process->exit_status);
    else
        buffer_append_string(&text, "it stopped answering");
    gist_append(&process->written, &text);
    error_fill(error, BATON_ERROR_UNAVAILABLE, NULL, "%s", buffer_string(&text));
    buffer_free(&text);
}

void worker_quote_ggml(child *process, baton_error *error)
{
    child_poll(process);
    if (!strstr(buffer_string(&process->written), GGML_WARNING))
        return;
    buffer gist = {0};
    gist_append(&process->written, &gist);
    size_t length = strlen(error->message);
    snprintf(error->message + length, sizeof error->message - length, "%s", buffer_string(&gist));
    buffer_free(&gist);
}

void worker_repeat_ggml(child *process)
{
    child_poll(process);
    for (const char *at = buffer_string(&process->written); (at = strstr(at, GGML_WARNING));) {
        at += strlen(GGML_WARNING);
        log_line(LOG_WARNING, "ggml: %.*s", (int)strcspn(at, "\n"), at);
    }
}

/* ---- A ring ---- */

static void descriptor_drop(int descriptor)
{
    if (descriptor >= 0)
        close(descriptor);
}

static bool member_start(child *process, uint32_t number, const ring_shape *shape,
                         const int descriptors[WORKER_DESCRIPTORS], baton_error *error)
{
    char own[16];
    char all[RING_SHAPE_BYTES];
    snprintf(own, sizeof own, "%u", number);
    ring_shape_write(shape, all);
    return worker_start(process, (const char *const[]){"run", own, all, NULL}, descriptors,
                        WORKER_DESCRIPTORS, error);
}

int workers_start(child *processes, const ring_shape *shape, const shared_logits *logits,
                  baton_error *error)
{
    uint32_t count = ring_shape_processes(shape);
    int gathers = count > shape->stage_count ? shared_gather_create(count, error) : -1;
    if (count > shape->stage_count && gathers < 0)
        return -1;
    int front[2] = {-1, -1};
    int closing[2] = {-1, -1}; /* From the last stage to the first. */
    bool ok = link_make_pair(front, error) && (count == 1 || link_make_pair(closing, error));
    int in = closing[0];
    for (uint32_t i = 0; ok && i < count; i++) {
        int next[2] = {-1, -1};
        bool is_last = i + 1 == count;
        ok = is_last || link_make_pair(next, error);
        const int given[] = {i == 0 ? front[1] : -1, in, is_last ? closing[1] : next[1],
                             logits->floats ? logits->descriptor : -1, gathers};
        ok = ok && member_start(&processes[i], i, shape, given, error);
        descriptor_drop(in);
        descriptor_drop(next[1]);
        in = next[0];
    }
    descriptor_drop(in);
    descriptor_drop(closing[1]);
    descriptor_drop(front[1]);
    descriptor_drop(gathers);
    if (!ok)
        descriptor_drop(front[0]);
    return ok ? front[0] : -1;
}

/* The others leave at once, so one that lingers is dumping its core or is stuck in a driver. */
const child *workers_find_culprit(child *processes, uint32_t count)
{
    for (double until_ms = clock_ms() + ENDING_MS;; poll(NULL, 0, 2)) {
        const child *lingering = NULL;
        for (child *process = processes; process < processes + count; process++) {
            if (child_poll(process))
                lingering = process;
            else if (process->signal ||
                     (process->exit_status && process->exit_status != WORKER_EXIT_ABANDONED))
                return process;
        }
        if (!lingering || clock_ms() >= until_ms)
            return lingering;
    }
}
