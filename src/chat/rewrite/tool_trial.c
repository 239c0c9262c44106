#include "chat/rewrite/tool_trial.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_reader.h"
#include "base/monitor.h"
#include "base/numeric.h"
#include "base/text_list.h"
#include "chat/rewrite/plain_schema.h"

/* Digits pass through any filter, and can stand for a number too. */
#define MARK_START "739"
#define FIRST_MARK INT64_C(7390000000)

enum {
    MARK_DIGITS = 10,
    TRIALS_CREDIT = 30000000,
    RENDER_STEPS = 500,
    MARK_STEPS = 20,
    COPY_STEPS = 10, /* For a member or an item. */
    STEPS_BETWEEN_QUESTIONS = 1000000,
};

typedef struct {
    tool_trial *trial;
    size_t count;
    bool only_descriptions;
    bool
        in_type_lists; /* Such a list gets a mark as one more type, on which some templates fail. */
    bool has_type_list;
    bool adds_description; /* The template may need one, and fail on the real tool. */
} marker;

/* ---- Marking a copy. Each function gives a new reference. ---- */

static json_object *made(tool_trial *trial, json_object *value)
{
    trial->failed = trial->failed || (!value && !error_no_memory(trial->error));
    return value;
}

/* NULL is JSON's null, and a NULL key appends to an array. */
static void put(tool_trial *trial, json_object *parent, const char *key, json_object *value)
{
    trial->credit -= COPY_STEPS;
    if (parent && (key ? json_object_object_add(parent, key, value)
                       : json_object_array_add(parent, value)) == 0)
        return;
    json_object_put(value);
    made(trial, NULL);
}

static json_object *copy_of(tool_trial *trial, json_object *object)
{
    json_object *copy = made(trial, json_object_new_object());
    json_object_object_foreach(object, key, value) put(trial, copy, key, json_object_get(value));
    return copy;
}

static json_object *mark_text(marker *self, const char *text)
{
    buffer marked = {0};
    buffer_printf(&marked, "%s_%" PRId64, text ? text : "", FIRST_MARK + (int64_t)self->count++);
    json_object *string = made(self->trial, json_string_of(&marked));
    buffer_free(&marked);
    return string;
}

static json_object *mark_constant(marker *self, json_object *value)
{
    if (json_object_is_type(value, json_type_string))
        return mark_text(self, json_object_get_string(value));
    if (json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double))
        return made(self->trial, json_object_new_int64(FIRST_MARK + (int64_t)self->count++));
    return json_object_get(value);
}

static json_object *mark_list(marker *self, json_object *list,
                              json_object *(*mark)(marker *, json_object *))
{
    json_object *copy = made(self->trial, json_object_new_array());
    for (size_t i = 0; i < json_object_array_length(list); i++)
        put(self->trial, copy, NULL, mark(self, json_object_array_get_idx(list, i)));
    return copy;
}

/* Under a keyword that only a template which prints the whole schema knows. */
static void mark_whole(marker *self, json_object *copy)
{
    if (json_object_is_type(copy, json_type_object) && !json_member(copy, "x-mark"))
        put(self->trial, copy, "x-mark", mark_text(self, NULL));
}

static json_object *mark_schema(marker *self, json_object *schema);

/* Some templates take such a property for the keyword, which a mark in its name would hide. */
static bool is_keyword(const char *name)
{
    static const char *const keywords[] = {"type",     "description", "properties", "required",
                                           "nullable", "items",       "enum"};
    return list_holds(name, keywords, COUNT_OF(keywords));
}

static void mark_property(marker *self, json_object *map, const char *name, json_object *schema)
{
    bool is_object = json_object_is_type(schema, json_type_object);
    bool by_description = is_object && (self->only_descriptions || is_keyword(name));
    bool described = json_object_get_string_len(json_member(schema, "description")) > 0;
    json_object *copy = by_description && self->only_descriptions ? copy_of(self->trial, schema)
                                                                  : mark_schema(self, schema);
    if (by_description && (self->only_descriptions || !described)) {
        put(self->trial, copy, "description", mark_text(self, NULL));
        self->adds_description |= !described;
    }
    json_object *key = by_description ? NULL : mark_text(self, name);
    put(self->trial, map, key ? json_object_get_string(key) : name, copy);
    json_object_put(key);
}

static json_object *mark_map(marker *self, json_object *map, bool of_properties)
{
    json_object *copy = made(self->trial, json_object_new_object());
    json_object_object_foreach(map, name, schema)
    {
        if (of_properties) {
            mark_property(self, copy, name, schema);
        } else {
            json_object *marked = mark_schema(self, schema);
            mark_whole(self, marked);
            put(self->trial, copy, name, marked);
        }
    }
    return copy;
}

static json_object *mark_types(marker *self, json_object *types)
{
    self->has_type_list = true;
    if (!self->in_type_lists)
        return json_object_get(types);
    json_object *copy = mark_list(self, types, mark_schema);
    put(self->trial, copy, NULL, mark_text(self, NULL));
    return copy;
}

static json_object *mark_keyword(marker *self, const char *key, json_object *value)
{
    switch (plain_schema_content(key, value)) {
    case HOLDS_SCHEMA:
        return mark_schema(self, value);
    case HOLDS_SCHEMA_LIST:
        return mark_list(self, value, mark_schema);
    case HOLDS_SCHEMA_MAP:
        return mark_map(self, value, strcmp(key, "properties") == 0);
    default:
        break;
    }
    if (strcmp(key, "type") == 0 && json_object_is_type(value, json_type_array))
        return mark_types(self, value);
    if (strcmp(key, "enum") == 0 && json_object_is_type(value, json_type_array))
        return mark_list(self, value, mark_constant);
    if (strcmp(key, "const") == 0 ||
        (strcmp(key, "description") == 0 && json_object_get_string_len(value) > 0))
        return mark_constant(self, value);
    return json_object_get(value);
}

/* Whether one plain name does not give its type, so that a template could print "any" for it. */
static bool is_compound(const marker *self, json_object *schema)
{
    static const char *const types[] = {"string", "integer", "number", "boolean",
                                        "array",  "object",  "null"};
    static const char *const keys[] = {"$ref", "allOf", "anyOf", "oneOf", "prefixItems"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (json_member(schema, keys[i]))
            return true;
    }
    json_object *type = json_member(schema, "type");
    return json_object_is_type(json_member(schema, "items"), json_type_array) ||
           json_object_is_type(json_member(schema, "properties"), json_type_array) ||
           json_object_is_type(json_member(schema, "additionalProperties"), json_type_object) ||
           (type && !(self->in_type_lists && json_object_is_type(type, json_type_array)) &&
            !list_holds(json_member_string(schema, "type"), types, COUNT_OF(types)));
}

static json_object *mark_members(marker *self, json_object *schema, bool is_root)
{
    json_object *copy = made(self->trial, json_object_new_object());
    bool is_whole = is_compound(self, schema), lists = false;
    json_object *properties = json_member(schema, "properties");
    if (json_object_is_type(properties, json_type_object))
        lists = json_object_object_length(properties) > 0;
    json_object_object_foreach(schema, key, value)
    {
        /* A root's description is the tool's once more, or the name of a class. */
        bool is_idle = is_root && strcmp(key, "description") == 0;
        put(self->trial, copy, key,
            is_idle ? json_object_get(value) : mark_keyword(self, key, value));
        is_whole |= is_root && !lists && tool_trial_adds_to_root(key, value);
    }
    if (is_whole)
        mark_whole(self, copy);
    return copy;
}

static json_object *mark_schema(marker *self, json_object *schema)
{
    return json_object_is_type(schema, json_type_object) ? mark_members(self, schema, false)
                                                         : json_object_get(schema);
}

static json_object *mark_tool(marker *self, json_object *tool)
{
    json_object *copy = copy_of(self->trial, tool);
    json_object *function = copy_of(self->trial, json_member(tool, "function"));
    json_object *parameters = json_member(function, "parameters");
    if (parameters)
        put(self->trial, function, "parameters", mark_members(self, parameters, true));
    put(self->trial, copy, "function", function);
    return copy;
}

bool tool_trial_adds_to_root(const char *key, json_object *value)
{
    static const char *const idle[] = {"properties", "required", "description", "title",
                                       "$schema",    "strict",   "nullable"};
    if (strcmp(key, "type") == 0)
        return value && strcmp(json_object_get_string(value), "object") != 0;
    return value && !list_holds(key, idle, COUNT_OF(idle)) &&
           !json_object_is_type(value, json_type_boolean);
}

/* ---- Rendering ---- */

static bool may_go_on(void *context)
{
    tool_trial *self = context;
    self->credit -= STEPS_BETWEEN_QUESTIONS;
    return self->credit > 0 && monitor_allows(self->monitor, 0, &(baton_error){0});
}

/* Takes over `tools`. */
static bool render(tool_trial *self, json_object *tools, jinja_output *output)
{
    baton_error cause = {0};
    put(self, self->variables, "tools", tools);
    self->failed = self->failed || !monitor_allows(self->monitor, 0, self->error);
    bool ok = !self->failed && jinja_render_while(may_go_on, self, self->compiled, self->variables,
                                                  NULL, output, &cause);
    self->credit -= RENDER_STEPS + (int64_t)(output->steps % STEPS_BETWEEN_QUESTIONS);
    if (cause.status == BATON_ERROR_MEMORY)
        made(self, NULL);
    return ok;
}

static bool holds_marks(tool_trial *self, const buffer *text, size_t count)
{
    bool *seen = calloc(count + 1, sizeof *seen);
    if (!seen)
        return made(self, NULL) != NULL;
    size_t found = 0;
    for (size_t at = 0; at + MARK_DIGITS <= text->length; at++) {
        const char *start = text->bytes + at;
        if (memcmp(start, MARK_START, strlen(MARK_START)) != 0)
            continue;
        char digits[MARK_DIGITS + 1] = "";
        memcpy(digits, start, MARK_DIGITS);
        uint64_t number = strtoull(digits, NULL, 10) - (uint64_t)FIRST_MARK;
        if (number < count && !seen[number]) {
            seen[number] = true;
            found++;
        }
    }
    free(seen);
    return found == count;
}

static trial_outcome run(marker *self, json_object *tools)
{
    tool_trial *trial = self->trial;
    if (trial->failed || trial->credit <= 0)
        return TRIAL_SHOWS;
    jinja_output output = {0};
    trial_outcome outcome = TRIAL_FAILS;
    if (render(trial, mark_list(self, tools, mark_tool), &output))
        outcome = holds_marks(trial, &output.text, self->count) ? TRIAL_SHOWS : TRIAL_HIDES;
    trial->credit -= (int64_t)self->count * MARK_STEPS;
    jinja_output_free(&output);
    if (outcome != TRIAL_FAILS && self->adds_description &&
        !render(trial, json_object_get(tools), &output))
        outcome = TRIAL_FAILS;
    jinja_output_free(&output);
    return trial->credit > 0 ? outcome : TRIAL_SHOWS;
}

trial_outcome tool_trial_run(tool_trial *self, json_object *tools)
{
    marker first = {.trial = self};
    trial_outcome outcome = run(&first, tools);
    if (outcome == TRIAL_HIDES && first.has_type_list &&
        run(&(marker){.trial = self, .in_type_lists = true}, tools) == TRIAL_SHOWS)
        return TRIAL_SHOWS;
    return outcome;
}

trial_outcome tool_trial_run_descriptions(tool_trial *self, json_object *tools)
{
    return run(&(marker){.trial = self, .only_descriptions = true}, tools);
}

void tool_trial_begin(tool_trial *self, const chat_template *template, json_object *variables,
                      baton_monitor monitor, baton_error *error)
{
    const char *chat =
        template->quirks.only_parts
            ? "[{\"role\":\"user\",\"content\":[{\"type\":\"text\",\"text\":\"x\"}]}]"
            : "[{\"role\":\"user\",\"content\":\"x\"}]";
    json_object *messages = NULL;
    *self = (tool_trial){template->compiled, NULL, monitor, TRIALS_CREDIT, error, false};
    self->variables = copy_of(self, variables);
    json_parse(chat, strlen(chat), &messages, NULL);
    put(self, self->variables, "messages", made(self, messages));
}

void tool_trial_end(tool_trial *self)
{
    json_object_put(self->variables);
}
