/* Driving an engine on the tiny model through baton.h, and collecting what comes back. */
#pragma once

#include "baton.h"
#include "support/tiny_model.h"

#define REPLY_MAX_TOKENS 1024
#define REPLY_MAX_CHOICES 4
#define REPLY_TOP 2
#define PATIENCE_MS 120000 /* Only a hang takes this long. */

/* No padding, so that memcmp compares every bit and nothing else. */
typedef struct {
    uint32_t count;
    struct {
        baton_logprob own;
        baton_logprob top[REPLY_TOP];
    } tokens[REPLY_MAX_TOKENS];
    char text[4 * REPLY_MAX_TOKENS];
    uint32_t text_length;
    baton_finish finish;
} transcript;

typedef struct {
    transcript prompt;
    transcript choices[REPLY_MAX_CHOICES];
    baton_event_kind ending;
    baton_usage usage;
    baton_error error;
    bool admitted;
} reply;

/* For cmocka_run_group_tests: they write and remove the model that tiny_options names. */
int tiny_setup(void **state);
int tiny_setup_q8_0(void **state); /* Until the next set-up, tiny_options has KV of this type. */
int tiny_teardown(void **state);
baton_options tiny_options(void);
baton_engine *engine_start(baton_options options);
baton_engine_status status_of(baton_engine *engine);

/* `common` tokens that every topic shares, then the topic's own; seeded sampling at temperature 1,
 * with logprobs and no end token. The prompt is valid until the next call. */
baton_params params_of(const baton_engine *engine, uint32_t topic, uint32_t common, uint32_t count,
                       int64_t max_tokens);
baton_request *request_start(baton_engine *engine, baton_params params);
/* Reads to the end, checks the order of the events, and releases the request. */
reply request_finish(baton_request *request);
reply request_run(baton_engine *engine, baton_params params);
/* The same prompt scores, tokens, logprobs and text, bit for bit, and both completed. */
bool replies_equal(const reply *a, const reply *b);

/* Polls until the condition holds, and fails the test if it never does. */
#define await(condition)                               \
    for (int waited_ms = 0; !(condition); waited_ms++) \
    await_more(waited_ms, #condition)
void await_more(int waited_ms, const char *condition);
