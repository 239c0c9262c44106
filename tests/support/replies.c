#include "support/replies.h"

#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/utf8.h"
#include "support/testing.h"

#define MODEL_TEMPLATE "/tmp/baton-tiny-XXXXXX"

static char model_path[sizeof MODEL_TEMPLATE];
static baton_kv_type kv_type;

int tiny_setup(void **state)
{
    (void)state;
    tiny_model_write(memcpy(model_path, MODEL_TEMPLATE, sizeof model_path));
    kv_type = BATON_KV_F16;
    return 0;
}

int tiny_setup_q8_0(void **state)
{
    tiny_setup(state);
    kv_type = BATON_KV_Q8_0;
    return 0;
}

int tiny_teardown(void **state)
{
    (void)state;
    return unlink(model_path);
}

baton_options tiny_options(void)
{
    baton_options options;
    baton_options_init(&options);
    options.model_path = model_path;
    options.device = "cpu"; /* Even on a machine with a GPU. */
    options.threads = 1;
    options.spec = "off"; /* So that rows and steps can be counted. */
    options.key_type = options.value_type = kv_type;
    return options;
}

baton_engine *engine_start(baton_options options)
{
    baton_engine *engine;
    baton_error error;
    if (baton_open(&options, &engine, &error) != BATON_OK)
        require_failed(error.message, __FILE__, __LINE__);
    return engine;
}

baton_engine_status status_of(baton_engine *engine)
{
    baton_engine_status status;
    baton_get_status(engine, &status);
    return status;
}

baton_params params_of(const baton_engine *engine, uint32_t topic, uint32_t common, uint32_t count,
                       int64_t max_tokens)
{
    static _Thread_local baton_token prompt[TINY_CONTEXT];
    random_source shared = {0};
    random_source own = {1 + topic};
    require(count <= TINY_CONTEXT);
    for (uint32_t i = 0; i < count; i++)
        prompt[i] = (baton_token)(i == common ? topic % 256
                                              : random_below(i < common ? &shared : &own, 256));
    baton_params params;
    baton_params_init(engine, &params);
    params.prompt = prompt;
    params.prompt_count = count;
    params.max_tokens = max_tokens;
    params.sampling = (baton_sampling){.temperature = 1, .top_p = 1, .repeat_penalty = 1};
    params.has_seed = true;
    params.seed = topic;
    params.ignore_eos = true;
    params.logprobs = true;
    params.top_logprobs = REPLY_TOP;
    return params;
}

baton_request *request_start(baton_engine *engine, baton_params params)
{
    baton_request *request;
    baton_error error;
    if (baton_submit(engine, &params, &request, &error) != BATON_OK)
        require_failed(error.message, __FILE__, __LINE__);
    return request;
}

static void reply_items_add(transcript *out, const baton_event *event)
{
    require(utf8_valid_length(event->text, event->text_length) == event->text_length);
    require(out->text_length + event->text_length < sizeof out->text);
    memcpy(out->text + out->text_length, event->text, event->text_length);
    out->text_length += event->text_length;
    out->finish = event->finish;
    if (event->kind == BATON_EVENT_CHOICE_END)
        return;
    require(out->count < REPLY_MAX_TOKENS && event->top_count <= REPLY_TOP);
    out->tokens[out->count].own = (baton_logprob){event->token, event->logprob};
    memcpy(out->tokens[out->count++].top, event->top, event->top_count * sizeof *event->top);
}

reply request_finish(baton_request *request)
{
    reply out = {0};
    bool generating = false;
    bool ended[REPLY_MAX_CHOICES] = {0};
    const baton_event *event;
    while ((event = baton_next_event(request, PATIENCE_MS)) &&
           event->kind < BATON_EVENT_COMPLETED) {
        require(out.admitted == (event->kind != BATON_EVENT_ADMITTED));
        require(event->choice < REPLY_MAX_CHOICES && !ended[event->choice]);
        out.admitted = true;
        if (event->kind == BATON_EVENT_PROMPT_TOKEN) {
            require(!generating);
            reply_items_add(&out.prompt, event);
        } else if (event->kind != BATON_EVENT_ADMITTED) {
            generating = true;
            ended[event->choice] = event->kind == BATON_EVENT_CHOICE_END;
            reply_items_add(&out.choices[event->choice], event);
        }
    }
    require(event && (event->kind != BATON_EVENT_COMPLETED || ended[0]));
    out.ending = event->kind;
    out.usage = event->usage;
    if (event->kind == BATON_EVENT_FAILED)
        out.error = *event->error;
    baton_cancel(request);
    require(!baton_next_event(request, -1));
    baton_release(request);
    return out;
}

reply request_run(baton_engine *engine, baton_params params)
{
    return request_finish(request_start(engine, params));
}

static bool bits_equal(const void *a, const void *b, size_t size)
{
    return memcmp(a, b, size) == 0;
}

bool replies_equal(const reply *a, const reply *b)
{
    return a->ending == BATON_EVENT_COMPLETED && b->ending == BATON_EVENT_COMPLETED &&
           bits_equal(&a->prompt, &b->prompt, sizeof a->prompt) &&
           bits_equal(a->choices, b->choices, sizeof a->choices);
}

void await_more(int waited_ms, const char *condition)
{
    if (waited_ms > PATIENCE_MS)
        require_failed(condition, __FILE__, __LINE__);
    poll(NULL, 0, 1);
}
