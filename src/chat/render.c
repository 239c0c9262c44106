/* From a conversation to a request: its prompt, how its replies are read, and its grammar. */
#include <stdlib.h>
#include <string.h>

#include "base/json_reader.h"
#include "base/monitor.h"
#include "chat/conversation.h"
#include "chat/formats/marked.h"
#include "chat/reply/constraint.h"
#include "chat/rewrite/history.h"
#include "chat/rewrite/quoting.h"
#include "chat/rewrite/tool_view.h"
#include "chat/template/omissions.h"
#include "chat/tools.h"
#include "chat/variables.h"

#define MOST_WASTED_STEPS 100000000 /* A render that fails after so many is not tried again. */

typedef struct {
    chat_conversation *conversation;
    const chat_model *model;
    chat_reading *reading;
    json_object *tools;       /* Those that the model is told of, or NULL. */
    const tool_format *calls; /* The format that it is told of, or NULL. */
    json_object *prefill;     /* The message that the reply continues, or NULL. */
    chat_thinking thinking;
    const chat_template *template;
    bool hides_markers;
    jinja_output prompt;
    baton_monitor monitor;
    baton_error *error;
} rendering;

/* ---- The template ---- */

static bool add_preamble(chat_conversation *conversation, baton_error *error)
{
    chat_preamble preamble = conversation->model->options.preamble;
    if (conversation->resumes)
        preamble.example_count = 0;
    json_object *joined = preamble_insert(&preamble, conversation->messages, error);
    if (!joined)
        return false;
    json_object_put(conversation->messages);
    conversation->messages = joined;
    return true;
}

static bool set_tools(rendering *self, bool shown, const template_quirks *quirks)
{
    if (!shown && !quirks->lists_no_tools)
        return chat_set_variable(self->conversation, "tools", NULL, self->error);
    json_object *variables = self->conversation->variables;
    json_object *tools =
        shown ? tool_view_make(self->tools, self->template, variables, self->monitor, self->error)
              : json_object_new_array();
    return (tools || !shown) && json_adopt(variables, "tools", tools, self->error);
}

static bool is_awaited(void *context)
{
    return monitor_allows(((const rendering *)context)->monitor, 0, &(baton_error){0});
}

/* Each asks less of a template than the one before. */
typedef enum {
    ATTEMPT_NATIVE,
    ATTEMPT_GENERIC,  /* It is told nothing of tools, calls or results. */
    ATTEMPT_PLAINEST, /* And sees only a user and an assistant in turn, who use no markers. */
} attempt;

static const chat_template *template_for(const rendering *self, attempt way)
{
    return self->tools && way == ATTEMPT_NATIVE ? &self->model->with_tools : &self->model->plain;
}

static size_t count_past(const rendering *self)
{
    return json_object_array_length(self->conversation->messages) - (self->prefill != NULL);
}

static template_quirks quirks_for(const chat_template *template, attempt way)
{
    template_quirks quirks = template->quirks;
    if (way == ATTEMPT_PLAINEST) {
        quirks.no_system = quirks.one_system = quirks.alternates = quirks.user_first = true;
        quirks.may_forget = true;
        quirks.least_text = "...";
    }
    return quirks;
}

static bool run_template(rendering *self, attempt way)
{
    bool generic = way != ATTEMPT_NATIVE;
    const chat_model *model = self->model;
    chat_conversation *conversation = self->conversation;
    const chat_template *template = template_for(self, way);
    if (!template->compiled) {
        *self->error = template->problem;
        return false;
    }
    template_quirks assumed = quirks_for(template, way);
    const template_quirks *quirks = &assumed;
    const tool_format *format = generic ? &model->generic_calls : chat_model_calls(model);
    bool foreign = format == &model->generic_calls;
    bool shows_tools = self->tools && !generic && !quirks->hides_tools;
    history_plan plan = {
        .quirks = quirks,
        .format = format,
        .joins_systems = conversation->joins_systems,
        .writes_calls = generic || quirks->hides_calls || (self->tools && foreign),
        .explains = self->tools && (foreign || !shows_tools),
        .tools = shows_tools ? NULL : self->tools,
    };
    if (plan.writes_calls && format->syntax != ARGUMENTS_JSON && format->syntax != ARGUMENTS_PYTHON)
        plan.format = &model->generic_calls;
    self->template = template;
    self->calls = self->tools ? format : NULL;
    self->reading->calls = self->reading->tool_count > 0 ? format : NULL;

    json_object *variables = conversation->variables;
    size_t count = count_past(self);
    return (way != ATTEMPT_PLAINEST ||
            quoting_hide_all(conversation->messages, count, &self->hides_markers, self->error)) &&
           json_adopt(variables, "messages",
                      history_adapt(conversation->messages, count, &plan, self->error),
                      self->error) &&
           set_tools(self, shows_tools, quirks) &&
           (!quirks->may_forget || omissions_check(is_awaited, self, template->compiled, variables,
                                                   quirks->only_parts, self->error)) &&
           chat_images_show(&conversation->images, json_member(variables, "messages"), quirks,
                            self->error) &&
           jinja_render_while(is_awaited, self, template->compiled, variables, NULL, &self->prompt,
                              self->error);
}

/* The probes cannot foresee all that a template trips over, such as some valid schemas. */
static bool render_messages(rendering *self)
{
    baton_error *error = self->error, first = {0};
    attempt way =
        self->model->options.call_format == CHAT_CALLS_GENERIC ? ATTEMPT_GENERIC : ATTEMPT_NATIVE;
    if (!quoting_hide_markers(self->conversation->messages, count_past(self),
                              &template_for(self, way)->reasoning, &self->hides_markers, error))
        return false;
    for (; way <= ATTEMPT_PLAINEST; way++) {
        if (run_template(self, way)) {
            if (self->hides_markers)
                quoting_restore(&self->prompt);
            return true;
        }
        if (!self->template || error->status == BATON_ERROR_MEMORY ||
            error->status == BATON_ERROR_UNAVAILABLE)
            return false;
        if (first.status == BATON_OK)
            first = *error;
        if (self->prompt.steps > MOST_WASTED_STEPS)
            break;
    }
    return error_invalid(error, "messages", "the chat template %s 'messages': %.900s",
                         first.status == BATON_ERROR_INVALID ? "refuses" : "fails on",
                         first.message);
}

/* ---- The end of the prompt ---- */

/* Whether the template itself ends the prompt with the marker, but for whitespace. */
static bool ends_with(const jinja_output *prompt, const char *marker)
{
    buffer spelt = {0};
    marked_spell(&spelt, slice_of_string(marker));
    slice text = slice_of(&prompt->text);
    size_t end = text.length - slice_span_back(text, BLANKS);
    size_t plain_end = prompt->plain_count > 0 ? prompt->plain[prompt->plain_count - 1].end : 0;
    bool ends = end >= plain_end + spelt.length &&
                memcmp(text.bytes + end - spelt.length, buffer_string(&spelt), spelt.length) == 0;
    buffer_free(&spelt);
    return ends;
}

static void find_start(rendering *self)
{
    const reasoning_format *frame = &self->template->reasoning;
    chat_reading *reading = self->reading;
    if (!frame->clue)
        return;
    reading->reasoning = frame;
    reading->reasoning_end = self->template->reasoning_end;
    /* In some models, what closes reasoning closes every message. */
    bool ends_message = frame->answer_close && ends_with(&self->prompt, frame->answer_close);
    if (ends_with(&self->prompt, frame->open))
        reading->start = READING_IN_REASONING;
    else if (ends_with(&self->prompt, frame->close) && !ends_message)
        reading->start = READING_REASONED;
}

static void add_markup(jinja_output *prompt, const char *marker)
{
    if (marker)
        marked_spell(&prompt->text, slice_of_string(marker));
}

static void add_plain(jinja_output *prompt, json_object *string)
{
    size_t length = (size_t)json_object_get_string_len(string), capacity = prompt->plain_count;
    if (length == 0)
        return;
    if (array_reserve(&prompt->plain, &capacity, prompt->plain_count + 1, sizeof *prompt->plain))
        prompt->plain[prompt->plain_count++] =
            (baton_range){prompt->text.length, prompt->text.length + length};
    else
        prompt->text.failed = true;
    buffer_append(&prompt->text, json_object_get_string(string), length);
}

/* It follows the prompt as if the model had generated it. */
static void add_prefill(rendering *self)
{
    chat_reading *reading = self->reading;
    const reasoning_format *frame = reading->reasoning;
    jinja_output *prompt = &self->prompt;
    json_object *reasoning = json_member(self->prefill, "reasoning_content");
    json_object *content = json_member(self->prefill, "content");
    if (frame && json_object_get_string_len(reasoning) > 0 && reading->start != READING_REASONED) {
        if (reading->start == READING_FRESH) {
            add_markup(prompt, frame->open);
            add_markup(prompt, frame->answer_open ? NULL : "\n");
        }
        add_plain(prompt, reasoning);
        reading->start = READING_IN_THOUGHT;
    }
    if (json_object_get_string_len(content) == 0)
        return;
    if (frame && (reading->start == READING_IN_REASONING || reading->start == READING_IN_THOUGHT)) {
        add_markup(prompt, frame->answer_open ? NULL : "\n");
        add_markup(prompt, frame->close);
        add_markup(prompt, frame->answer_open ? frame->resume : "\n\n");
    }
    add_markup(prompt, frame ? frame->answer_open : NULL);
    add_plain(prompt, content);
    reading->start = READING_IN_ANSWER;
}

/* ---- The request ---- */

static bool constrain(rendering *self, chat_request *request)
{
    const chat_conversation *conversation = self->conversation;
    chat_demands demands = {
        .output = &conversation->output,
        .must_call = conversation->tool_choice == CHAT_TOOLS_REQUIRED,
        .max_calls = conversation->max_calls,
        .banned_calls = self->reading->calls ? NULL : self->calls,
        /* Not every template has a switch. */
        .thinking_budget = self->thinking == CHAT_THINKING_OFF ? 0 : conversation->thinking_budget,
    };
    self->reading->shaped_answer = conversation->output.kind != CHAT_OUTPUT_TEXT;
    if (self->reading->start == READING_IN_ANSWER &&
        (demands.must_call || self->reading->shaped_answer))
        return error_invalid(self->error, "messages",
                             "'messages' ends with an answer to continue, which cannot be "
                             "combined with %s",
                             demands.must_call ? "a forced tool call" : "a format for the output");
    return chat_request_demand(request, &demands, self->error);
}

static bool opens_with_bos(const chat_model *model, const chat_prompt *prompt)
{
    for (size_t i = 0; i < prompt->count; i++) {
        slice piece = {0};
        piece.bytes = baton_token_bytes(model->engine, prompt->tokens[i], &piece.length);
        if (slice_span(piece, BLANKS) < piece.length)
            return prompt->tokens[i] == model->info->bos_token;
    }
    return false;
}

/* It stays out of the prompt's text, as it does for a raw prompt. */
static bool add_missing_bos(rendering *self, chat_request *request)
{
    const chat_model *model = self->model;
    chat_prompt *prompt = &request->prompts[request->prompt_count - 1];
    if (!self->template->leaves_bos || !model->wants_bos || opens_with_bos(model, prompt))
        return true;
    baton_token *tokens = arena_alloc(&request->memory, prompt->count + 1, sizeof *tokens);
    if (!tokens)
        return error_no_memory(self->error);
    tokens[0] = model->info->bos_token;
    memcpy(tokens + 1, prompt->tokens, prompt->count++ * sizeof *tokens);
    prompt->tokens = tokens;
    return true;
}

static bool add_prompt(rendering *self, chat_request *request)
{
    find_start(self);
    if (self->prefill)
        add_prefill(self);
    baton_text text = {
        .bytes = buffer_string(&self->prompt.text),
        .length = self->prompt.text.length,
        .parse_special = true,
        .plain = self->prompt.plain,
        .plain_count = self->prompt.plain_count,
    };
    request->prompt_field = "messages";
    if (self->prompt.text.failed)
        return error_no_memory(self->error);
    return chat_request_add_text(request, &text, self->error) && add_missing_bos(self, request);
}

bool chat_render(chat_conversation *conversation, chat_request *request, baton_error *error)
{
    json_object_put(request->tools);
    request->tools = json_object_get(conversation->tools);
    request->reading = (chat_reading){.reasoning_end = -1};
    rendering self = {
        .conversation = conversation,
        .model = conversation->model,
        .reading = &request->reading,
        .prefill = conversation->prefill ? chat_open_reply(conversation) : NULL,
        .monitor = request->params.monitor,
        .error = error,
    };
    bool opens_reply = conversation->add_generation_prompt || self.prefill;
    bool ok = add_preamble(conversation, error) &&
              chat_request_settle_output(request, &conversation->output, error) &&
              tools_choose(conversation, request, &self.tools, error) &&
              variables_fill(conversation, template_for(&self, ATTEMPT_NATIVE), opens_reply,
                             &self.thinking, error) &&
              render_messages(&self) && add_prompt(&self, request) &&
              chat_images_attach(&conversation->images, request, error) &&
              constrain(&self, request);
    jinja_output_free(&self.prompt);
    return ok;
}
