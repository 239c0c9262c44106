#include "chat/template/probe.h"

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/json_reader.h"
#include "base/numeric.h"
#include "base/os/search.h"
#include "chat/reply/parser.h"
#include "chat/template/image_parts.h"
#include "chat/template/omissions.h"

/* JSON, with ' for ". Each text is a word that no template holds. A probe fills in @ and #. */
#define OBJECT_ARGUMENTS "{'xKey':'xValue'}"
#define STRING_ARGUMENTS "'{\\'xKey\\': \\'xValue\\'}'"
#define SAYS(role, text) "{'role':'" role "','content':'" text "'}"
#define SYSTEM SAYS("system", "xSystem")
#define DEVELOPER SAYS("developer", "xSystem")
#define USER SAYS("user", "xUser")
#define REPLY SAYS("assistant", "xReply")
#define USER_AGAIN SAYS("user", "xAgain")
#define CALL(id, arguments) \
    "{'id':'" id "','type':'function','function':{'name':'xTool','arguments':" arguments "}}"
#define FIRST_CALL CALL("xCallId01", "#")
#define SECOND_CALL CALL("xCallId02", "#")
#define CALLING(more, calls) "{'role':'assistant','content':@" more ",'tool_calls':[" calls "]}"
#define RESULT(id) "{'role':'tool','content':'xResult','name':'xTool','tool_call_id':'" id "'}"
#define LONE_CALL CALLING("", FIRST_CALL)
#define LONE_RESULT "{'role':'tool','content':'xResult','tool_call_id':'xCallId01'}"
#define ROUND LONE_CALL "," RESULT("xCallId01")
#define SHOWING(role, parts) "{'role':'" role "','content':[" parts "{'type':'text','text':'x'}]}"
#define IMAGE "{'type':'image'},"
#define DOUBLE_ROUND \
    CALLING("", FIRST_CALL "," SECOND_CALL) "," RESULT("xCallId01") "," RESULT("xCallId02")
#define PROPERTIES "{'xKey':{'type':'string','description':'x'}}"
#define PARAMETERS "{'type':'object','properties':" PROPERTIES ",'required':['xKey']}"
#define TOOLS(more) "[{'type':'function','function':{'name':'xTool'" more "}}]"
#define FULL_TOOLS TOOLS(",'description':'x','parameters':" PARAMETERS)

enum {
    MOST_MISSING_INPUTS = 8,
    LONG_LOOP_ROUNDS = 16, /* More results than a template that saves tokens would keep. */
    LONG_CHAT_TURNS = 128, /* More than a template with a window would keep. */
};

typedef struct {
    const jinja_template *compiled;
    const char *tools;
    const char *content;   /* @: of a message with calls. */
    const char *arguments; /* # */
    json_object *inputs;   /* Further ones, or NULL. */
    const char *effort_input;
    bool as_parts;
    bool needs_functions;
    bool needs_reasoning;
    jinja_output output;
    baton_error error; /* Of the last render. */
} probe;

static void add_inputs(probe *self, json_object *variables)
{
    json_object *messages = json_member(variables, "messages");
    chat_images none = {0};
    chat_images_show(&none, messages, &(template_quirks){.only_parts = self->as_parts}, NULL);
    chat_images_free(&none);
    if (!self->inputs)
        return;
    struct json_object_iter at;
    json_object_object_foreachC(self->inputs, at)
    {
        json_adopt(variables, at.key, json_object_get(at.val), NULL);
    }
}

static void add_empty_reasoning(json_object *messages)
{
    for (size_t i = 0; i < json_object_array_length(messages); i++) {
        json_object *message = json_object_array_get_idx(messages, i);
        if (strcmp(json_member_string(message, "role"), "assistant") == 0 &&
            !json_member(message, "reasoning_content"))
            json_adopt(message, "reasoning_content", json_object_new_string(""), NULL);
    }
}

/* NULL when memory runs out. */
static json_object *make_variables(probe *self, const char *messages)
{
    buffer text = {0};
    buffer_printf(&text,
                  "{'bos_token':'','eos_token':'','add_generation_prompt':true,'documents':null,"
                  "'datetime':'',%s'tools':%s,'messages':[",
                  self->needs_functions ? "'functions':''," : "", self->tools);
    for (; *messages; messages++) {
        if (*messages == '@' || *messages == '#')
            buffer_append_string(&text, *messages == '@' ? self->content : self->arguments);
        else
            buffer_append_byte(&text, *messages);
    }
    buffer_append_string(&text, "]}");
    for (size_t i = 0; i < text.length; i++) {
        if (text.bytes[i] == '\'')
            text.bytes[i] = '"';
    }
    json_object *variables = NULL;
    self->error = (baton_error){0};
    json_parse(buffer_string(&text), text.length, &variables, &self->error);
    buffer_free(&text);
    if (variables && self->needs_reasoning)
        add_empty_reasoning(json_member(variables, "messages"));
    return variables;
}

/* The text lasts until the next one, and is empty when the template fails. */
static const char *render(probe *self, const char *messages)
{
    jinja_output_free(&self->output);
    json_object *variables = make_variables(self, messages);
    if (variables) {
        add_inputs(self, variables);
        jinja_render(self->compiled, variables, NULL, &self->output, &self->error);
    }
    json_object_put(variables);
    return buffer_string(&self->output.text);
}

static bool shows(probe *self, const char *messages, const char *word)
{
    return string_find_any_case(render(self, messages), word) != NULL;
}

static bool refuses(probe *self, const char *messages)
{
    return !*render(self, messages);
}

static bool loses(probe *self, const char *messages, const char *word)
{
    return !shows(self, messages, word) && self->error.status == BATON_OK;
}

static bool loses_any(probe *self, const char *messages)
{
    json_object *variables = make_variables(self, messages);
    bool whole = variables && omissions_check(NULL, NULL, self->compiled, variables, self->as_parts,
                                              &self->error);
    json_object_put(variables);
    return !whole;
}

static bool takes(probe *self, const char *messages)
{
    return !refuses(self, messages) && !loses_any(self, messages);
}

/* Some keep only the last few. */
static bool loses_results(probe *self)
{
    buffer chat = {0};
    buffer_append_string(&chat, USER);
    for (int i = 0; i < LONG_LOOP_ROUNDS; i++)
        buffer_append_string(&chat, "," ROUND);
    bool any = loses_any(self, buffer_string(&chat));
    buffer_free(&chat);
    return any;
}

static void note_call(void *context, chat_event_kind kind, slice text, const chat_callable *tool)
{
    (void)tool;
    buffer *heard = context;
    if (kind == CHAT_EVENT_CALL_ARGUMENTS)
        buffer_append(heard, text.bytes, text.length);
    else if (kind == CHAT_EVENT_CALL_END)
        buffer_append_byte(heard, '.');
}

static bool reads_back(const tool_format *format, const char *rendered)
{
    const char *start = NULL;
    for (size_t i = 0; i < MAX_OPENINGS && format->openings[i].trigger; i++) {
        const char *found = strstr(rendered, format->openings[i].trigger);
        start = found && (!start || found < start) ? found : start;
    }
    if (!start)
        return false;
    chat_callable tool = {.name = "xTool"};
    chat_reading reading = {.calls = format, .tools = &tool, .tool_count = 1};
    buffer heard = {0};
    reply_parser parser;
    reply_parser_init(&parser, &reading, note_call, &heard);
    reply_parser_feed(&parser, slice_of_string(start));
    bool same = strcmp(buffer_string(&heard), "{\"xKey\": \"xValue\"}.") == 0 ||
                strcmp(buffer_string(&heard), "{\"xKey\":\"xValue\"}.") == 0;
    reply_parser_free(&parser);
    buffer_free(&heard);
    return same;
}

static const tool_format *recognise(probe *self, const char *source, bool hides_calls)
{
    const char *reply = strstr(render(self, USER "," ROUND), "xUser");
    for (const tool_format *const *row = tool_formats; *row; row++) {
        if (hides_calls ? (*row)->clue && strstr(source, (*row)->clue)
                        : reply && reads_back(*row, reply))
            return *row;
    }
    return NULL;
}

static size_t count_bytes(probe *self, const char *content)
{
    self->content = content;
    return shows(self, USER "," ROUND, "xValue") ? self->output.text.length : SIZE_MAX;
}

/* Whether it renders a call with these arguments, beside empty or null content. */
static bool find_spelling(probe *self, const char *arguments, template_quirks *quirks)
{
    self->arguments = arguments;
    size_t with_null = count_bytes(self, "null");
    size_t with_empty = count_bytes(self, "''");
    self->content = "'xText'";
    quirks->null_beside_calls =
        with_null < with_empty || (with_null < SIZE_MAX && loses(self, USER "," ROUND, "xValue"));
    self->content = quirks->null_beside_calls ? "null" : "''";
    return MIN(with_null, with_empty) < SIZE_MAX;
}

static void probe_calls(probe *self, template_quirks *quirks)
{
    static const char *const thinking[][2] = {
        {NULL, USER "," CALLING(",'reasoning_content':'xThought'", FIRST_CALL)},
        {"thinking", USER "," CALLING(",'thinking':'xThought'", FIRST_CALL)},
        {"reasoning", USER "," CALLING(",'reasoning':'xThought'", FIRST_CALL)},
    };
    quirks->hides_calls = !find_spelling(self, OBJECT_ARGUMENTS, quirks);
    quirks->string_arguments = quirks->hides_calls && find_spelling(self, STRING_ARGUMENTS, quirks);
    quirks->hides_calls &= !quirks->string_arguments;
    quirks->hides_calls = quirks->hides_calls || loses_results(self);
    if (quirks->hides_calls)
        return;
    const char *first = strstr(render(self, USER "," DOUBLE_ROUND), "xValue");
    quirks->one_call = !first || !strstr(first + 1, "xValue");
    quirks->no_user_after_result = refuses(self, USER "," ROUND "," USER_AGAIN);
    quirks->no_call_after_reply = !takes(self, USER "," REPLY "," ROUND "," REPLY "," USER);
    quirks->needs_results = !takes(self, USER "," LONE_CALL "," USER) ||
                            !takes(self, USER "," LONE_CALL "," REPLY "," USER);
    quirks->no_lone_results =
        !shows(self, USER "," LONE_RESULT, "xResult") ||
        !shows(self, USER "," REPLY "," LONE_RESULT "," REPLY "," USER, "xResult");
    quirks->short_ids = refuses(self, USER "," CALLING("", CALL("x", "#")) "," RESULT("x"));
    quirks->object_arguments = refuses(self, USER "," CALLING("", CALL("xCallId01", "'{'")));
    for (size_t i = COUNT_OF(thinking); i-- > 0;) {
        if (shows(self, thinking[i][1], "xThought"))
            quirks->reasoning_key = thinking[i][0];
    }
}

static void probe_roles(probe *self, const char *source, bool in_tool_loop, template_quirks *quirks)
{
    quirks->no_system =
        !shows(self, in_tool_loop ? SYSTEM "," USER "," ROUND : SYSTEM "," USER, "xSystem") ||
        loses(self, SYSTEM "," USER, "xUser");
    const char *reply = strstr(render(self, USER "," REPLY "," SYSTEM "," USER_AGAIN), "xReply");
    quirks->one_system = quirks->no_system || !reply || !strstr(reply, "xSystem");
    quirks->system_needs_user = loses(self, SYSTEM "," USER "," REPLY, "xSystem");
    quirks->developer_role =
        (strstr(source, "'developer'") || strstr(source, "\"developer\"")) &&
        shows(self, DEVELOPER "," USER, "xSystem") &&
        (quirks->one_system || shows(self, USER "," REPLY "," DEVELOPER "," USER_AGAIN, "xSystem"));
    quirks->alternates =
        !takes(self, USER "," USER_AGAIN) || refuses(self, USER "," REPLY "," REPLY "," USER_AGAIN);
    quirks->needs_message = refuses(self, "");
    quirks->user_first =
        !takes(self, REPLY "," USER) ||
        (!quirks->no_system && !quirks->system_needs_user && !takes(self, SYSTEM)) ||
        (!quirks->hides_calls && !shows(self, ROUND, "xValue"));
}

static const char *find_least_text(probe *self)
{
    static const char *const trials[][2] = {
        {NULL, SAYS("user", "") "," SAYS("assistant", "") "," USER},
        {" ", SAYS("user", " ") "," SAYS("assistant", " ") "," USER},
        {"...", SAYS("user", "...") "," SAYS("assistant", "...") "," USER},
    };
    for (size_t i = 0; i < COUNT_OF(trials); i++) {
        if (!refuses(self, trials[i][1]))
            return trials[i][0];
    }
    return NULL;
}

static bool shows_image(probe *self, const char *chat_without, const char *chat_with)
{
    size_t without = strlen(render(self, chat_without));
    const char *with = render(self, chat_with);
    return strlen(with) > without && !strstr(with, "'type': 'image'") &&
           !strstr(with, "\"type\": \"image\"");
}

static void probe_images(probe *self, template_quirks *quirks)
{
    static const char *const trials[][3] = {
        {"system", SHOWING("system", "") "," USER, SHOWING("system", IMAGE) "," USER},
        {"assistant", USER "," SHOWING("assistant", "") "," USER,
         USER "," SHOWING("assistant", IMAGE) "," USER},
        {"tool", USER "," LONE_CALL "," SHOWING("tool','tool_call_id':'xCallId01", ""),
         USER "," LONE_CALL "," SHOWING("tool','tool_call_id':'xCallId01", IMAGE)},
    };
    quirks->images_as_text = !shows_image(self, SHOWING("user", ""), SHOWING("user", IMAGE));
    for (size_t i = 0; i < COUNT_OF(trials); i++)
        quirks->blind_roles[i] =
            shows_image(self, trials[i][1], trials[i][2]) ? NULL : trials[i][0];
}

/* Only in conversations that can reach it, given its other quirks. */
static bool forgets(probe *self, const template_quirks *quirks)
{
    buffer chat = {0};
    buffer_append_string(&chat, quirks->no_system ? USER : SYSTEM "," USER);
    bool any = false;
    for (int turn = 1; turn <= LONG_CHAT_TURNS; turn++) {
        buffer_append_string(&chat, "," REPLY "," USER);
        if (turn == 1 || turn == LONG_CHAT_TURNS)
            any = any || loses_any(self, buffer_string(&chat));
    }
    buffer_free(&chat);
    return any || (!quirks->alternates && loses_any(self, USER "," REPLY "," REPLY "," USER)) ||
           (!quirks->hides_calls && loses_any(self, USER "," ROUND "," REPLY "," USER));
}

/* A hash of what it renders with this effort, or with none. 0 when it refuses. */
static uint64_t render_effort(void *context, const char *effort)
{
    probe *self = context;
    json_object_object_del(self->inputs, self->effort_input);
    if (effort)
        json_adopt(self->inputs, self->effort_input, json_object_new_string(effort), NULL);
    const char *text = render(self, USER);
    return *text ? XXH3_64bits(text, self->output.text.length) | 1 : 0;
}

static void probe_efforts(probe *self, const char *source, effort_map *efforts)
{
    static const char switches[] = "{\"enable_thinking\": true, \"thinking\": true}";
    self->effort_input = strstr(source, EFFORT_INPUT) ? EFFORT_INPUT : EFFORT_OTHER_INPUT;
    if (!strstr(source, self->effort_input) ||
        !json_parse(switches, strlen(switches), &self->inputs, NULL))
        return;
    effort_map_make(efforts, source, render_effort, self);
    json_object_put(self->inputs);
    self->inputs = NULL;
}

const tool_format *probe_template(chat_template *template, const char *source, bool tools)
{
    template_quirks *quirks = &template->quirks;
    probe self = {.compiled = template->compiled,
                  .tools = "null",
                  .content = "''",
                  .arguments = OBJECT_ARGUMENTS,
                  .needs_functions = template->needs_functions};
    if (!shows(&self, USER, "xUser")) {
        self.as_parts = true;
        self.as_parts = shows(&self, USER, "xUser");
    }
    bool takes_null = !refuses(&self, USER);
    self.tools = TOOLS("");
    bool takes_bare_tool = !refuses(&self, USER);
    self.tools = FULL_TOOLS;
    *quirks = (template_quirks){.hides_tools = !shows(&self, USER, "xTool"), .may_forget = true};
    quirks->only_parts = self.as_parts;
    quirks->full_tools = !takes_bare_tool;
    quirks->lists_no_tools = !takes_null;
    if (!tools || quirks->hides_tools)
        self.tools = takes_null ? "null" : "[]";
    const tool_format *format = NULL;
    /* Nothing can be learnt from a template that does not even show a user's words. */
    if (shows(&self, USER, "xUser")) {
        self.needs_reasoning = refuses(&self, USER "," REPLY "," USER);
        self.needs_reasoning = self.needs_reasoning && !refuses(&self, USER "," REPLY "," USER);
        quirks->needs_reasoning = self.needs_reasoning;
        probe_calls(&self, quirks);
        probe_roles(&self, source, tools && !quirks->hides_calls, quirks);
        probe_images(&self, quirks);
        probe_efforts(&self, source, &template->efforts);
        quirks->least_text = find_least_text(&self);
        quirks->may_forget = forgets(&self, quirks);
        format = recognise(&self, source, quirks->hides_calls);
    }
    jinja_output_free(&self.output);
    return format;
}

/* An input that the template cannot do without may come with each request, so it is made up. */
static bool shows_with_any_inputs(probe *self, const char *messages)
{
    char name[64];
    for (int tries = 0; tries < MOST_MISSING_INPUTS; tries++) {
        if (shows(self, messages, "xUser"))
            return true;
        if (sscanf(self->error.message, "line %*[0-9]: '%63[^']' is undefined", name) != 1 ||
            json_member(self->inputs, name))
            break;
        json_adopt(self->inputs, name, json_object_new_string(""), NULL);
    }
    return false;
}

bool probe_shows_message(const jinja_template *compiled, json_object *inputs, baton_error *error)
{
    static const struct {
        const char *messages;
        const char *tools;
    } trials[] = {{USER, "null"}, {USER, "[]"}, {SYSTEM "," USER, "null"}, {USER, FULL_TOOLS}};
    probe self = {.compiled = compiled, .inputs = inputs};
    bool shown = false, rendered = false;
    for (size_t i = 0; i < COUNT_OF(trials) && !rendered; i++) {
        self.tools = trials[i].tools;
        for (int form = 0; form < 2 && !shown; form++) {
            self.as_parts = form == 1;
            shown = shows_with_any_inputs(&self, trials[i].messages);
            rendered |= self.error.status == BATON_OK;
            if (i == 0 && form == 0)
                *error = self.error;
        }
    }
    jinja_output_free(&self.output);
    if (shown)
        return true;
    if (rendered)
        return error_invalid(error, NULL, "does not show the user's message");
    return error_set(error, BATON_ERROR_MODEL, "fails on a user's message (%.800s)",
                     error->message);
}
