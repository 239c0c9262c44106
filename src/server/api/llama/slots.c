/* POST /slots/{id}?action=save, restore or erase. Restoring is a request that generates nothing, so
 * it takes what it can from the cache and the disk, and waits its turn to compute the rest. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/json_writer.h"
#include "base/log.h"
#include "base/numeric.h"
#include "base/os/temporary_file.h"
#include "hub/disk.h"
#include "server/api/common/generation.h"
#include "server/api/common/slot_file.h"
#include "server/api/common/slot_store.h"
#include "server/api/llama/llama.h"

#define LONGEST_NAME 255
#define FILE_COPIES 3 /* As read, in the request, and in the slot. */

/* ---- Files ---- */

typedef struct {
    const char *name;
    char folder[PATH_MAX];
    char path[PATH_MAX];
} slot_place;

/* Each key has a folder of its own. */
static bool place_read(exchange *call, slot_place *place)
{
    field name = field_member(&call->body, "filename");
    if (!field_require(name, json_type_string) || !field_name(name, LONGEST_NAME, &place->name))
        return false;
    bool is_plain = place->name[0] && place->name[0] != '.';
    for (const char *at = place->name; *at; at++)
        is_plain &= (uint8_t)*at >= ' ' && !strchr("/\\\x7f", *at);
    if (!is_plain)
        return field_refuse(name, "must be a plain name, with no folder and no dot at its start");
    return path_format(place->folder, &call->error, "%s/%s", call->options->slot_folder,
                       call->sender.tenant) &&
           path_format(place->path, &call->error, "%s/%s", place->folder, place->name);
}

/* Only the owner may read it, and it replaces the old one in one step. */
static bool file_replace(const slot_place *place, const buffer *bytes, baton_error *error)
{
    char partial[PATH_MAX];
    if (!disk_make_folder(place->folder, error) ||
        !path_format(partial, error, "%s/.partial-XXXXXX", place->folder))
        return false;
    int descriptor = temporary_file_create(partial);
    if (descriptor < 0)
        return disk_fail(partial, error);
    bool written = file_write_all(descriptor, bytes->bytes, bytes->length);
    bool ok = (close(descriptor) == 0 && written && rename(partial, place->path) == 0) ||
              disk_fail(place->path, error);
    if (!ok)
        unlink(partial);
    return ok;
}

/* The cause names a path, which is no client's business. */
static bool fail_on_disk(exchange *call, const baton_error *cause)
{
    log_line(LOG_ERROR, "%s", cause->message);
    return error_set(&call->error, BATON_ERROR_IO,
                     "the slot's file could not be used; the server's log says why");
}

static bool file_load(exchange *call, const slot_place *place, buffer *bytes)
{
    field name = field_member(&call->body, "filename");
    struct stat status;
    baton_error cause = {0};
    if (stat(place->path, &status) != 0 || !S_ISREG(status.st_mode))
        return field_refuse(name, "names no saved slot");
    if ((uint64_t)status.st_size >> 20 >= call->options->request_memory_mib / FILE_COPIES)
        return field_refuse(name, "is too large for --request-memory-mib, or is not a slot that "
                                  "baton saved");
    if (!exchange_allows(call, (uint64_t)status.st_size * FILE_COPIES, &call->error))
        return false;
    if (!file_read(place->path, bytes, &cause))
        return fail_on_disk(call, &cause);
    if (slot_file_read(bytes, &call->request, &cause))
        return true;
    call->error = cause;
    return cause.status == BATON_ERROR_INVALID && field_refuse(name, "%.800s", cause.message);
}

/* ---- Replies ---- */

/* What a reply calls its tokens, its bytes and its time. */
typedef const char *const reply_keys[3];

static size_t token_count(const exchange *call)
{
    return call->request.prompt_count > 0 ? call->request.prompts->count : 0;
}

static void write_reply(const exchange *call, reply_keys keys, size_t bytes, buffer *out)
{
    json_open_object(out, NULL);
    json_write_integer(out, "id_slot", call->slot);
    json_write_integer(out, keys[0], (int64_t)token_count(call));
    if (keys[1]) {
        json_write_string(out, "filename", json_member_string(call->body.value, "filename"));
        json_write_integer(out, keys[1], (int64_t)bytes);
        json_open_object(out, "timings");
        json_write_number(out, keys[2], clock_ms() - call->received_ms);
        json_close_object(out);
    }
    json_close_object(out);
}

/* ---- Actions. Each may fill `bytes`, which its caller frees. ---- */

/* Makes the slot's sequence the request's prompt. */
static bool sequence_load(exchange *call, buffer *bytes)
{
    slot_get(call, bytes);
    if (bytes->length == 0)
        slot_file_write(&call->request, (baton_run){0}, bytes);
    return (!bytes->failed || error_no_memory(&call->error)) &&
           exchange_allows(call, bytes->length * 2, &call->error) &&
           slot_file_read(bytes, &call->request, &call->error);
}

static bool save(exchange *call, buffer *bytes)
{
    slot_place place;
    baton_error cause = {0};
    if (!place_read(call, &place) || !sequence_load(call, bytes))
        return false;
    if (file_is_folder(place.path))
        return field_refuse(field_member(&call->body, "filename"), "names a folder");
    if (!file_replace(&place, bytes, &cause))
        return fail_on_disk(call, &cause);
    write_reply(call, (reply_keys){"n_saved", "n_written", "save_ms"}, bytes->length, &call->out);
    return true;
}

static bool erase(exchange *call, buffer *bytes)
{
    if (!sequence_load(call, bytes))
        return false;
    if (token_count(call) > 0) {
        baton_params params = chat_request_params(&call->request);
        if (baton_forget(call->loaded->model.engine, &params, &call->error) != BATON_OK)
            return false;
    }
    slot_put(call, &(buffer){0});
    write_reply(call, (reply_keys){"n_erased"}, 0, &call->out);
    return true;
}

typedef struct {
    const exchange *call;
    size_t file_bytes;
} restoring;

static void write_restored(void *state, const chat_event *event, buffer *out)
{
    const restoring *self = state;
    if (event->kind == CHAT_EVENT_DONE)
        write_reply(self->call, (reply_keys){"n_restored", "n_read", "restore_ms"},
                    self->file_bytes, out);
}

static void restoring_free(void *state)
{
    (void)state;
}

static bool restore(exchange *call, buffer *bytes)
{
    static const reply_format format = {.state_bytes = sizeof(restoring),
                                        .write_event = write_restored,
                                        .free_state = restoring_free};
    slot_place place;
    if (!place_read(call, &place) || !file_load(call, &place, bytes))
        return false;
    restoring first = {call, bytes->length};
    call->request.params.max_tokens = 0;
    call->request.prompt_field = "filename";
    if (token_count(call) > 0)
        return generation_start(call, &format, &first);
    slot_put(call, &(buffer){0});
    write_restored(&first, &(chat_event){.kind = CHAT_EVENT_DONE}, &call->out);
    return true;
}

bool llama_slot_action(exchange *call)
{
    static const struct {
        const char *name;
        bool (*run)(exchange *call, buffer *bytes);
    } actions[] = {{"save", save}, {"restore", restore}, {"erase", erase}};
    if (!call->options->slot_folder)
        return error_set(&call->error, BATON_ERROR_UNSUPPORTED,
                         "to save, restore or erase slots, start the server with --slot-save-path");
    char *end;
    unsigned long id = strtoul(call->path_tail, &end, 10);
    if (end == call->path_tail || *end || id >= BATON_MAX_SLOTS)
        return error_invalid(&call->error, "id_slot", "a slot's id is from 0 to %d",
                             BATON_MAX_SLOTS - 1);
    call->has_slot = true;
    call->slot = (uint32_t)id;
    for (size_t i = 0; call->action_query && i < COUNT_OF(actions); i++) {
        if (strcmp(call->action_query, actions[i].name) != 0)
            continue;
        buffer bytes = {0};
        bool ok = actions[i].run(call, &bytes);
        buffer_free(&bytes);
        return ok;
    }
    return error_invalid(&call->error, "action", "'action' must be save, restore or erase");
}
