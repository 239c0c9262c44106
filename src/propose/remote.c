#include "propose/remote.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/json_writer.h"
#include "base/log.h"
#include "base/numeric.h"
#include "propose/plugin_link.h"
#include "propose/speculator.h"

/* A sequence whose tokens this connection has been sent from the start. No other is mentioned on
 * it, so a process that has started again never hears of what the last one knew. */
typedef struct {
    uint64_t request_id;
    uint32_t choice;
    uint64_t serial;   /* Our name for its last decision, which no other ever has... */
    uint64_t decision; /* ...and the plug-in's. */
} known_sequence;

typedef struct {
    plugin_link link;
    const char *model_name;
    uint32_t vocabulary_size;
    known_sequence *known;
    size_t known_count;
    size_t known_capacity;
    uint64_t last_serial;
} remote;

static known_sequence *known_find(const remote *self, uint64_t request_id, uint32_t choice)
{
    for (size_t i = 0; i < self->known_count; i++) {
        if (self->known[i].request_id == request_id && self->known[i].choice == choice)
            return &self->known[i];
    }
    return NULL;
}

static void remote_hang_up(remote *self)
{
    plugin_link_hang_up(&self->link);
    self->known_count = 0;
}

/* ---- Messages ---- */

static buffer *message_open(remote *self, const char *type)
{
    json_open_object(&self->link.out, NULL);
    json_write_string(&self->link.out, "type", type);
    return &self->link.out;
}

static buffer *message_open_about(remote *self, const char *type, const known_sequence *about)
{
    buffer *out = message_open(self, type);
    json_write_integer(out, "request_id", (int64_t)about->request_id);
    json_write_integer(out, "choice", about->choice);
    return out;
}

static void tokens_write(buffer *out, const char *key, const baton_token *tokens, uint32_t count)
{
    json_open_array(out, key);
    for (uint32_t i = 0; i < count; i++)
        json_write_integer(out, NULL, tokens[i]);
    json_close_array(out);
}

/* With `reply`, it waits for one. It hangs up if it fails. */
static bool message_send(remote *self, json_object **reply, baton_error *error)
{
    json_close_object(&self->link.out);
    bool done = plugin_link_send(&self->link, error) &&
                (!reply || (*reply = plugin_link_receive(&self->link, error)));
    if (!done)
        remote_hang_up(self);
    return done;
}

/* The value of a whole number from 0 to `most`, and otherwise -1. */
static int64_t natural_of(const json_object *value, int64_t most)
{
    if (!json_object_is_type(value, json_type_int) || json_object_get_int64(value) < 0 ||
        json_object_get_uint64(value) > (uint64_t)most)
        return -1;
    return json_object_get_int64(value);
}

static bool remote_greet(remote *self, baton_error *error)
{
    json_object *reply = NULL;
    if (!plugin_link_connect(&self->link, error))
        return false;
    buffer *out = message_open(self, "hello");
    json_write_integer(out, "version", REMOTE_PROTOCOL_VERSION);
    json_write_string(out, "model", self->model_name);
    json_write_integer(out, "vocabulary_size", self->vocabulary_size);
    if (!message_send(self, &reply, error))
        return false;
    const char *refusal = json_member_string(reply, "error");
    bool agreed = false;
    if (refusal)
        error_fill(error, BATON_ERROR_IO, NULL, "%s", refusal);
    else if (natural_of(json_member(reply, "version"), INT64_MAX) != REMOTE_PROTOCOL_VERSION)
        error_fill(error, BATON_ERROR_IO, NULL, "hello must be answered with {\"version\": %d}",
                   REMOTE_PROTOCOL_VERSION);
    else
        agreed = true;
    json_object_put(reply);
    return agreed;
}

/* ---- The callbacks ---- */

static known_sequence *subject_introduce(remote *self, const baton_proposal_query *query,
                                         baton_error *error)
{
    bool sound = plugin_link_is_sound(&self->link);
    if (!sound)
        remote_hang_up(self);
    if (query->fresh_count < query->committed_count) {
        known_sequence *found = known_find(self, query->request_id, query->choice);
        if (!found)
            error_fill(error, BATON_ERROR_IO, NULL, "the plug-in hung up, or spoke out of turn");
        return found;
    }
    if (!sound && !remote_greet(self, error)) {
        remote_hang_up(self);
        return NULL;
    }
    if (!array_reserve(&self->known, &self->known_capacity, self->known_count + 1,
                       sizeof *self->known)) {
        error_no_memory(error);
        return NULL;
    }
    self->known[self->known_count] =
        (known_sequence){.request_id = query->request_id, .choice = query->choice};
    return &self->known[self->known_count++];
}

/* Whatever is wrong with the tokens of a decision is left for the speculator to discard. */
static bool answer_read(const json_object *reply, baton_proposal *answer, baton_error *error)
{
    const json_object *refusal = json_member(reply, "error");
    const json_object *tokens = json_member(reply, "tokens");
    const json_object *position = json_member(reply, "position");
    const char *outcome = json_member_string(reply, "outcome");
    if (refusal)
        return error_set(error, BATON_ERROR_IO, "%s",
                         json_object_get_string((json_object *)refusal));
    if (tokens && !json_object_is_type(tokens, json_type_array))
        return error_set(error, BATON_ERROR_IO, "'tokens' must be an array");
    size_t count = tokens ? json_object_array_length(tokens) : 0;
    int64_t decision = natural_of(json_member(reply, "decision"), INT64_MAX);
    if (count > 0 && decision < 0)
        return error_set(error, BATON_ERROR_IO, "'decision' must be a whole number below 2^63");
    answer->count = count;
    answer->decision = (uint64_t)decision;
    for (size_t i = 0; i < MIN(count, BATON_MAX_PROPOSAL); i++)
        answer->tokens[i] =
            (baton_token)natural_of(json_object_array_get_idx(tokens, i), INT32_MAX);
    if (position)
        answer->position = (uint32_t)natural_of(position, INT32_MAX);
    snprintf(answer->outcome, sizeof answer->outcome, "%s", outcome ? outcome : "");
    answer->elapsed_ms = json_object_get_double(json_member(reply, "elapsed_ms"));
    return true;
}

static bool query_ask(remote *self, const baton_proposal_query *query, baton_proposal *answer,
                      baton_error *error)
{
    known_sequence *about = subject_introduce(self, query, error);
    if (!about)
        return false;
    buffer *out = message_open_about(self, "propose", about);
    json_write_string(out, "session_id", query->session_id);
    json_write_integer(out, "prompt_count", query->prompt_count);
    json_write_integer(out, "decode_step", query->decode_step);
    json_write_integer(out, "committed_count", query->committed_count);
    json_write_integer(out, "tokens_left", query->tokens_left);
    json_write_integer(out, "max_count", query->max_count);
    json_write_number(out, "time_left_ms", query->time_left_ms);
    tokens_write(out, "fresh", query->fresh, query->fresh_count);
    json_object *reply = NULL;
    bool answered = message_send(self, &reply, error) && answer_read(reply, answer, error);
    json_object_put(reply);
    if (answered) {
        about->decision = answer->decision;
        answer->decision = about->serial = ++self->last_serial;
    }
    return answered;
}

static bool remote_propose(void *context, const baton_proposal_query *query, baton_proposal *answer)
{
    baton_error error;
    if (query_ask(context, query, answer, &error))
        return true;
    snprintf(answer->outcome, sizeof answer->outcome, "%.*s", (int)sizeof answer->outcome - 1,
             error.message);
    return false;
}

/* NULL if the decision came over an earlier connection. */
static buffer *settlement_open(remote *self, const char *type, uint64_t serial)
{
    for (size_t i = 0; i < self->known_count; i++) {
        if (self->known[i].serial != serial)
            continue;
        buffer *out = message_open_about(self, type, &self->known[i]);
        json_write_integer(out, "decision", (int64_t)self->known[i].decision);
        return out;
    }
    return NULL;
}

static bool remote_report(void *context, uint64_t serial, const baton_proposal_receipt *receipt)
{
    remote *self = context;
    buffer *out = settlement_open(self, "report", serial);
    if (!out)
        return false;
    json_write_string(out, "disposition", disposition_names[receipt->disposition]);
    tokens_write(out, "committed", receipt->committed, receipt->verified_rows);
    json_write_integer(out, "proposed", receipt->proposed);
    json_write_integer(out, "accepted", receipt->accepted);
    json_write_integer(out, "verified_rows", receipt->verified_rows);
    json_write_integer(out, "trimmed_rows", receipt->trimmed_rows);
    json_write_number(out, "propose_ms", receipt->propose_ms);
    json_write_number(out, "verify_ms", receipt->verify_ms);
    baton_error error;
    return message_send(self, NULL, &error);
}

static bool remote_discard(void *context, uint64_t serial, baton_discard_reason reason)
{
    buffer *out = settlement_open(context, "discard", serial);
    if (!out)
        return false;
    json_write_string(out, "reason", discard_names[reason]);
    baton_error error;
    return message_send(context, NULL, &error);
}

static void remote_end(void *context, uint64_t request_id, uint32_t choice)
{
    remote *self = context;
    known_sequence *about = known_find(self, request_id, choice);
    if (!about)
        return;
    message_open_about(self, "end", about);
    *about = self->known[--self->known_count];
    baton_error error;
    message_send(self, NULL, &error);
}

static void remote_interrupt(void *context)
{
    wakeup_raise(&((remote *)context)->link.interrupted);
}

static void remote_release(void *context)
{
    remote *self = context;
    plugin_link_close(&self->link);
    free(self->known);
    free(self);
}

proposer *remote_open(const char *path, const char *model_name, uint32_t vocabulary_size,
                      proposal_counters *counters, baton_error *error)
{
    remote *self = malloc(sizeof *self);
    if (!self) {
        error_no_memory(error);
        return NULL;
    }
    *self = (remote){.model_name = model_name, .vocabulary_size = vocabulary_size};
    if (!plugin_link_open(&self->link, path, error)) {
        remote_release(self);
        return NULL;
    }
    if (access(path, F_OK) != 0)
        log_line(LOG_WARNING, "%s: no plug-in listens there yet; each request will try it", path);
    plugin_callbacks callbacks = {
        {self, remote_propose, remote_report, remote_discard, remote_end},
        remote_interrupt,
        remote_release,
    };
    return plugin_open(&callbacks, counters, error);
}
