#include "exec/hosts/host_list.h"

#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/file.h"
#include "base/numeric.h"
#include "base/os/socket.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
#define DIGITS "0123456789"
#define SPACES " \t\r"
#define MAX_NAME 255
#define MAX_THREADS 1024

/* ---- Names ---- */

static bool entry_add(host_list *self, host entry, const char *name, baton_error *error)
{
    if (!name)
        return error_no_memory(error);
    if (!isalnum((unsigned char)name[0]) || name[strspn(name, NAME_CHARACTERS)] ||
        strlen(name) > MAX_NAME)
        return error_invalid(error, NULL, "'%.300s' is not a host's name or IPv4 address", name);
    if (self->count == BATON_MAX_STAGES)
        return error_invalid(error, NULL, "there can be at most %d stages, counting each rank",
                             BATON_MAX_STAGES);
    entry.name = name;
    self->hosts[self->count++] = entry;
    return true;
}

static bool digits_read(const char **at, unsigned long *value)
{
    size_t length = strspn(*at, DIGITS);
    *value = strtoul(*at, NULL, 10);
    *at += length;
    return length >= 1 && length <= 9;
}

/* "node[01-03,7]", as Slurm writes its lists. A name may have several such parts. */
/* NOLINTNEXTLINE(misc-no-recursion): once for each part of a name of bounded length. */
static bool pattern_add(host_list *self, host entry, const char *pattern, baton_error *error)
{
    const char *open = pattern ? strchr(pattern, '[') : NULL;
    const char *close = open ? strchr(open, ']') : NULL;
    if (!close || strlen(pattern) > 4 * MAX_NAME)
        return entry_add(self, entry, pattern, error);
    for (const char *at = open + 1; at <= close; at++) {
        int digits = (int)strspn(at, DIGITS);
        unsigned long first;
        bool sound = digits_read(&at, &first);
        unsigned long last = first;
        if (*at == '-') {
            at++;
            sound &= digits_read(&at, &last);
        }
        if (!sound || last < first || (*at != ',' && at != close))
            return error_invalid(error, NULL, "'%.300s' has a range that is not like [1-4,7]",
                                 pattern);
        for (unsigned long number = first; number <= last; number++) {
            char *name = arena_printf(&self->memory, "%.*s%0*lu%s", (int)(open - pattern), pattern,
                                      digits, number, close + 1);
            if (!pattern_add(self, entry, name, error))
                return false;
        }
    }
    return true;
}

static bool list_add(host_list *self, host entry, const char *list, baton_error *error)
{
    for (const char *at = list;; at++) {
        const char *start = at + strspn(at, SPACES);
        bool inside = false;
        for (; *at && (inside || *at != ','); at++)
            inside = *at == '[' || (inside && *at != ']');
        size_t length = (size_t)(at - start);
        while (length > 0 && strchr(SPACES, start[length - 1]))
            length--;
        if (!pattern_add(self, entry, arena_copy(&self->memory, start, length), error))
            return false;
        if (!*at)
            return true;
    }
}

/* ---- The hostfile ---- */

/* Positive and in plain decimal, whatever the locale. Returns what follows it, or NULL. */
static const char *number_read(const char *text, double *value)
{
    *value = 0;
    for (; isdigit((unsigned char)*text); text++)
        *value = *value * 10 + (*text - '0');
    double unit = 1;
    for (text += *text == '.'; isdigit((unsigned char)*text); text++)
        *value += (unit /= 10) * (*text - '0');
    return *value > 0 && *value < 1e15 ? text : NULL;
}

static bool size_read(const char *text, uint64_t *bytes)
{
    static const char units[] = "KMGT";
    double value;
    const char *rest = number_read(text, &value);
    const char *unit = rest && *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    if (!unit || (rest[1] && strcasecmp(rest + 1, "iB") != 0))
        return false;
    *bytes = (uint64_t)fmin(ceil(ldexp(value, 10 * (int)(unit - units + 1))), 0x1p56);
    return true;
}

static bool setting_read(host *entry, const char *key, const char *value)
{
    double number;
    const char *rest = number_read(value, &number);
    bool is_number = rest && !*rest;
    if (strcmp(key, "memory") == 0)
        return size_read(value, &entry->memory_bytes);
    if (strcmp(key, "speed") == 0 && is_number)
        entry->speed = number;
    else if (strcmp(key, "threads") == 0 && is_number && number <= MAX_THREADS &&
             number == floor(number))
        entry->threads = (uint32_t)number;
    else if (strcmp(key, "device") == 0 && *value && strlen(value) < DEVICE_NAME_BYTES)
        entry->device = value;
    else if (strcmp(key, "model") == 0 && *value == '/')
        entry->model_path = value;
    else
        return strcmp(key, "slots") == 0 || strcmp(key, "max_slots") == 0; /* MPI's own. */
    return true;
}

static bool line_add(host_list *self, host entry, char *line, baton_error *error)
{
    char *rest;
    line[strcspn(line, "#")] = '\0';
    const char *names = strtok_r(line, SPACES, &rest);
    for (char *word; names && (word = strtok_r(NULL, SPACES, &rest));) {
        size_t length = strcspn(word, "=");
        const char *key = word[length] ? arena_copy(&self->memory, word, length) : NULL;
        if (!key || !setting_read(&entry, key, word + length + 1))
            return error_invalid(error, NULL,
                                 "'%.200s' is not like memory=48G, speed=12.5, threads=16, "
                                 "device=cpu or model=/path",
                                 word);
    }
    return !names || list_add(self, entry, names, error);
}

static bool file_add(host_list *self, host entry, const char *path, baton_error *error)
{
    buffer contents = {0};
    bool ok = file_read_text(path, &contents, error);
    char *line = arena_copy(&self->memory, buffer_string(&contents), contents.length);
    buffer_free(&contents);
    ok = ok && (line || error_no_memory(error));
    for (unsigned number = 1; ok && *line; number++) {
        size_t length = strcspn(line, "\n");
        char *next = line + length + (line[length] != '\0');
        line[length] = '\0';
        ok = line_add(self, entry, line, error) || error_context(error, "%s:%u", path, number);
        line = next;
    }
    return ok && (self->count > 0 || error_invalid(error, NULL, "%s: names no host", path));
}

/* ---- This machine ---- */

static bool name_is_ours(const char *name)
{
    char own[MAX_NAME + 1] = "";
    gethostname(own, MAX_NAME);
    bool ours = strcasecmp(name, "localhost") == 0 || strcasecmp(name, own) == 0;
    own[strcspn(own, ".")] = '\0';
    return ours || strcasecmp(name, own) == 0;
}

static void entry_move_up(host_list *self, uint32_t from, uint32_t to)
{
    host entry = self->hosts[from];
    memmove(&self->hosts[to + 1], &self->hosts[to], (from - to) * sizeof entry);
    self->hosts[to] = entry;
}

/* Moves the later entries with this name to `at` and on, in order. Returns where they end. */
static uint32_t entries_gather(host_list *self, uint32_t at, const char *name)
{
    for (uint32_t i = at; i < self->count; i++) {
        if (strcmp(self->hosts[i].name, name) == 0)
            entry_move_up(self, i, at++);
    }
    return at;
}

/* This machine takes the other ranks of its stage to the front with it, since they may have been
 * put together for the links between them. */
static void own_stage_move_up(host_list *self)
{
    uint32_t own = 0;
    while (!self->hosts[own].is_local)
        own++;
    for (uint32_t i = 0; i < self->count; i++) {
        if (i / self->ranks == own / self->ranks)
            entry_move_up(self, i, i % self->ranks);
    }
}

static bool entries_order(host_list *self, baton_error *error)
{
    const char *own = NULL;
    for (host *entry = self->hosts; entry < self->hosts + self->count; entry++) {
        entry->is_local = name_is_ours(entry->name) || host_resolves_to_us(entry->name);
        own = !own && entry->is_local ? entry->name : own;
        entry->name = entry->is_local ? own : entry->name;
    }
    if (!own)
        return error_invalid(error, NULL,
                             "none of the hosts is this machine, which must hold the first stage; "
                             "add it, or run baton on %s",
                             self->hosts[0].name);
    own_stage_move_up(self);
    for (uint32_t at = entries_gather(self, 0, own); at < self->count;)
        at = entries_gather(self, at, self->hosts[at].name);
    return true;
}

/* ---- The whole ---- */

static bool entries_add(host_list *self, const baton_options *options, const device_choice *devices,
                        baton_error *error)
{
    host entry = {.model_path = path_make_absolute(&self->memory, options->model_path),
                  .device =
                      arena_printf(&self->memory, "%s",
                                   host_list_is_wanted(options) ? devices->names[0] : devices->own),
                  .threads = options->threads};
    if (!entry.model_path || !entry.device)
        return error_no_memory(error);
    if (options->hosts && options->hostfile)
        return error_invalid(error, NULL, "cannot be given with --hostfile");
    if (options->hosts)
        return list_add(self, entry, options->hosts, error);
    if (options->hostfile)
        return file_add(self, entry, options->hostfile, error);
    uint32_t ranges = 1;
    for (const char *at = options->layers; at && *at; at++)
        ranges += *at == ',';
    bool ok = true;
    for (uint32_t i = 0; ok && i < (options->stages ? options->stages : ranges) * self->ranks; i++)
        ok = entry_add(self, entry, "localhost", error);
    return ok;
}

/* One name is for every stage. A list has one for each. */
static bool devices_assign(host_list *self, const baton_options *options,
                           const device_choice *devices, baton_error *error)
{
    bool listed = devices->count > 1 && host_list_is_wanted(options);
    if (listed && self->over_mpi)
        return error_invalid(error, "device",
                             "give one for all the hosts, or each its own device= in a hostfile");
    if (listed && devices->count != self->count)
        return error_invalid(error, "device",
                             "names %u devices for %u stages; give one, or one for each",
                             devices->count, self->count);
    for (uint32_t i = 0; i < self->count; i++) {
        host *entry = &self->hosts[i];
        if (listed && !(entry->device = arena_printf(&self->memory, "%s", devices->names[i])))
            return error_no_memory(error);
        if (options->gpu_layers == 0 && !device_is_own(entry->device))
            entry->device = "cpu";
        entry->offloads = !device_is_own(entry->device);
        if (self->ranks > 1 && (entry->offloads || strcmp(entry->device, "reference") == 0))
            return error_invalid(error, "tensor-parallel",
                                 "ranks run on CPUs, and %s has the device %s; GPUs can be stages",
                                 entry->name, entry->device);
    }
    return true;
}

bool host_list_read(host_list *self, const baton_options *options, baton_error *error)
{
    const char *flag = options->hosts ? "hosts" : options->hostfile ? "hostfile" : "stages";
    self->over_mpi = options->hosts || options->hostfile;
    self->has_cuts = options->layers != NULL;
    self->ranks = MAX(options->tensor_parallel, 1);
    device_choice devices;
    if (!device_choice_read(&devices, options, error))
        return false;
    if (!entries_add(self, options, &devices, error) || !entries_order(self, error)) {
        snprintf(error->field, sizeof error->field, "%s", flag);
        return false;
    }
    if (self->count % self->ranks != 0)
        return error_invalid(error, "tensor-parallel",
                             "--%s gives %u host%s, which cannot make stages of %u ranks; name a "
                             "host once for each of its ranks",
                             flag, self->count, self->count == 1 ? "" : "s", self->ranks);
    if (options->stages != 0 && options->stages != self->count / self->ranks)
        return error_invalid(error, "stages",
                             "--stages is %u, but --%s gives %u; name a host once for each of its "
                             "stages, and leave --stages out",
                             options->stages, flag, self->count / self->ranks);
    return devices_assign(self, options, &devices, error);
}

bool host_list_add_device(host_list *self, uint32_t stock_index, baton_error *error)
{
    host entry = self->hosts[0];
    entry.device = arena_printf(&self->memory, "%s", self->gpus.devices[stock_index].name);
    entry.offloads = true;
    entry.most_bytes = UINT64_MAX;
    self->fitted = true;
    return (entry.device || error_no_memory(error)) && entry_add(self, entry, entry.name, error);
}

void host_list_note_gpus(host_list *self, const baton_error *problem)
{
    const gpu_query *gpus = &self->gpus;
    for (host *entry = self->hosts + 1; entry < self->hosts + self->count; entry++) {
        uint32_t at = 0;
        while (at < gpus->count && strcmp(gpus->devices[at].name, entry->device) != 0)
            at++;
        entry->stock_index = at;
        entry->answered = at < gpus->count;
        if (entry->answered)
            entry->facts = (host_facts){.memory_bytes = device_usable_bytes(&gpus->devices[at]),
                                        .cores = self->hosts[0].facts.cores};
        else if (problem->status != BATON_OK)
            entry->problem = *problem;
        else
            error_fill(&entry->problem, BATON_ERROR_UNAVAILABLE, NULL, "ggml no longer lists it");
    }
}

void host_list_free(host_list *self)
{
    gpu_query_free(&self->gpus);
    arena_free(&self->memory);
}

bool host_list_offloads(const host_list *self)
{
    bool any = false;
    for (uint32_t i = 0; i < self->count; i++)
        any |= self->hosts[i].offloads;
    return any;
}

bool hosts_share(const host *one, const host *other)
{
    return strcmp(one->name, other->name) == 0 && one->offloads == other->offloads &&
           (!one->offloads || strcasecmp(one->device, other->device) == 0);
}

uint32_t host_list_copies(const host_list *self, const host *entry)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < self->count; i++)
        count += hosts_share(&self->hosts[i], entry);
    return count;
}

uint64_t host_list_host_bytes(const host_list *self, const host *entry)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < self->count; i++)
        count += strcmp(self->hosts[i].name, entry->name) == 0;
    return entry->facts.host_bytes / MAX(count, 1);
}

baton_stage host_entry(const host_list *self, const host *entry)
{
    uint32_t named = host_list_copies(self, entry);
    uint32_t copies = MAX(named, 1);
    uint32_t threads = MAX(MIN(entry->facts.cores / copies, MAX_THREADS), 1);
    /* A speed is measured with the threads that were stated, or else with all the cores. */
    double speed = entry->facts.speed / (entry->threads ? 1 : copies);
    baton_stage place = {
        .threads = entry->threads ? entry->threads : threads,
        .assumed = entry->assumed,
        .share = 1,
        .offloaded = entry->offloads,
        .speed = entry->speed > 0 ? entry->speed : speed,
        .memory_bytes =
            entry->memory_bytes ? entry->memory_bytes : entry->facts.memory_bytes / copies,
    };
    snprintf(place.host, sizeof place.host, "%s", entry->name);
    snprintf(place.device, sizeof place.device, "%s", entry->device);
    return place;
}
