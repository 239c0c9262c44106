#include "chat/rewrite/tool_view.h"

#include "base/json_reader.h"
#include "chat/formats/tool_text.h"
#include "chat/rewrite/plain_schema.h"
#include "chat/rewrite/tool_trial.h"

enum {
    STEPS_A_BYTE = 8 /* What a plain schema costs of the trials' credit, which so bounds memory. */
};

/* ---- Building. A failure fails the trial, and from then on each result is NULL. ---- */

static bool check(tool_trial *trial, bool allocated)
{
    trial->failed = trial->failed || !(allocated || error_no_memory(trial->error));
    return !trial->failed;
}

/* Takes over the value, and returns it. A NULL key appends to an array. */
static json_object *put(tool_trial *trial, json_object *parent, const char *key, json_object *value)
{
    if (check(trial, parent != NULL))
        return check(trial, json_adopt(parent, key, value, NULL)) ? value : NULL;
    json_object_put(value);
    return NULL;
}

static void share(tool_trial *trial, json_object *to, json_object *from, const char *key)
{
    if (json_member(from, key))
        put(trial, to, key, json_object_get(json_member(from, key)));
}

/* A new object that shares the members of `object`, which may be NULL. */
static json_object *copy_of(tool_trial *trial, json_object *object)
{
    json_object *copy = json_object_new_object();
    if (check(trial, copy != NULL) && object) {
        json_object_object_foreach(object, key, value)
        {
            bool added = json_object_object_add(copy, key, value) == 0;
            if (added)
                json_object_get(value);
            check(trial, added);
        }
    }
    return copy;
}

/* Appends a copy of the tool to the list, and returns its function, which is a copy too. */
static json_object *add_copy(tool_trial *trial, json_object *list, json_object *tool)
{
    return put(trial, put(trial, list, NULL, copy_of(trial, tool)), "function",
               copy_of(trial, json_member(tool, "function")));
}

/* Gives the function parameters that list nothing, and returns them. */
static json_object *clear_parameters(tool_trial *trial, json_object *function)
{
    json_object *parameters = put(trial, function, "parameters", json_object_new_object());
    put(trial, parameters, "type", json_object_new_string("object"));
    put(trial, parameters, "properties", json_object_new_object());
    put(trial, parameters, "required", json_object_new_array());
    return parameters;
}

static void add_note(tool_trial *trial, json_object *object, json_object *schema)
{
    buffer note = {0};
    buffer_append_string(&note, "JSON Schema: ");
    tool_text_json(&note, schema);
    if (check(trial, !note.failed))
        check(trial, plain_schema_describe(object, buffer_string(&note)));
    buffer_free(&note);
}

/* ---- Parameters ---- */

typedef struct {
    tool_trial *trial;
    json_object *alone;  /* A list of one tool, to try a parameter on... */
    json_object *listed; /* ...as the only one of these properties. */
    buffer notes;        /* For the tool's description. */
} rewriter;

static trial_outcome try_parameter(rewriter *self, const char *name, json_object *schema,
                                   trial_outcome (*run)(tool_trial *, json_object *))
{
    if (!put(self->trial, self->listed, name, json_object_get(schema)))
        return TRIAL_SHOWS;
    trial_outcome outcome = run(self->trial, self->alone);
    json_object_object_del(self->listed, name);
    return outcome;
}

/* From the form that keeps the most. Each has the schema in its description. */
typedef enum {
    FORM_WHOLE,
    FORM_TYPE,
    FORM_BARE,
    FORM_COUNT,
} parameter_form;

static json_object *form_of(tool_trial *trial, json_object *schema, parameter_form form)
{
    json_object *made = copy_of(trial, form == FORM_WHOLE ? schema : NULL);
    share(trial, made, schema, "description");
    if (form == FORM_TYPE)
        share(trial, made, schema, "type");
    return made;
}

/* Puts into `properties` the fullest form that the template takes, if there is one. */
static void add_parameter(rewriter *self, json_object *properties, const char *name,
                          json_object *schema)
{
    tool_trial *trial = self->trial;
    if (try_parameter(self, name, schema, tool_trial_run) == TRIAL_SHOWS) {
        put(trial, properties, name, json_object_get(schema));
        return;
    }
    json_object *told = copy_of(trial, schema);
    if (told)
        json_object_object_del(told, "description");
    trial_outcome outcome = TRIAL_FAILS;
    for (parameter_form form = 0; form < FORM_COUNT && outcome == TRIAL_FAILS; form++) {
        json_object *made = form_of(trial, schema, form);
        add_note(trial, made, told);
        outcome = try_parameter(self, name, made, tool_trial_run_descriptions);
        if (outcome != TRIAL_FAILS)
            put(trial, properties, name, json_object_get(made));
        json_object_put(made);
    }
    json_object_put(told);
    if (outcome == TRIAL_SHOWS)
        return;
    buffer_printf(&self->notes, " The parameter \"%s\" has the JSON Schema ", name);
    tool_text_json(&self->notes, schema);
    buffer_append_byte(&self->notes, '.');
}

/* Few templates print `nullable`, and a model cannot leave a required parameter out instead. */
static void note_nulls(tool_trial *trial, json_object *required, json_object *properties)
{
    json_object *unseen = copy_of(trial, properties);
    for (size_t i = 0; required && i < json_object_array_length(required) && !trial->failed; i++) {
        const char *name = json_object_get_string(json_object_array_get_idx(required, i));
        if (json_member(json_member(unseen, name), "nullable"))
            check(trial, plain_schema_describe(json_member(unseen, name), "It may be null."));
        json_object_object_del(unseen, name);
    }
    json_object_put(unseen);
}

/* A root that is a union lists no parameters, and would seem to take none. */
static void list_branches(tool_trial *trial, json_object *branches, json_object *properties)
{
    for (size_t i = 0;
         json_object_is_type(branches, json_type_array) && i < json_object_array_length(branches);
         i++) {
        json_object *own = json_member(json_object_array_get_idx(branches, i), "properties");
        if (!own)
            continue;
        json_object_object_foreach(own, name, schema)
        {
            if (!json_member(properties, name))
                put(trial, properties, name, form_of(trial, schema, FORM_TYPE));
        }
    }
}

/* What is said of the arguments as a whole goes into the tool's description. */
static void note_root(rewriter *self, json_object *source, const plain_schema *plain)
{
    json_object *rest = copy_of(self->trial, NULL);
    json_object_object_foreach(plain->schema, key, value)
    {
        if (tool_trial_adds_to_root(key, value))
            put(self->trial, rest, key, json_object_get(value));
    }
    if (plain->is_partial || (rest && json_object_object_length(rest) > 0)) {
        buffer_append_string(&self->notes, " The arguments must match the JSON Schema ");
        tool_text_json(&self->notes, plain->is_partial ? source : rest);
        buffer_append_byte(&self->notes, '.');
    }
    json_object_put(rest);
}

static void rewrite_parameters(rewriter *self, json_object *function, const plain_schema *plain)
{
    tool_trial *trial = self->trial;
    json_object *root = plain->schema;
    json_object *listed = copy_of(trial, json_member(root, "properties"));
    json_object *parameters = clear_parameters(trial, function);
    share(trial, parameters, root, "required");
    note_nulls(trial, json_member(root, "required"), listed);
    list_branches(trial, json_member(root, "anyOf"), listed);
    list_branches(trial, json_member(root, "oneOf"), listed);
    if (!trial->failed) {
        json_object_object_foreach(listed, name, schema)
            add_parameter(self, json_member(parameters, "properties"), name, schema);
    }
    json_object_put(listed);
}

/* ---- Tools ---- */

static void rewrite(tool_trial *trial, json_object *tool)
{
    json_object *function = json_member(tool, "function");
    json_object *source = json_object_get(json_member(function, "parameters"));
    rewriter self = {.trial = trial, .alone = json_object_new_array()};
    plain_schema plain;
    if (!json_member(function, "description"))
        put(trial, function, "description", json_object_new_string(""));
    json_object *bare = add_copy(trial, self.alone, tool);
    put(trial, bare, "description", json_object_new_string(""));
    self.listed = json_member(clear_parameters(trial, bare), "properties");
    if (check(trial, plain_schema_make(source, &plain))) {
        trial->credit -= (int64_t)plain.bytes * STEPS_A_BYTE;
        rewrite_parameters(&self, function, &plain);
        note_root(&self, source, &plain);
    }
    if (check(trial, !self.notes.failed) && self.notes.length > 0)
        check(trial, plain_schema_describe(function, self.notes.bytes + 1));
    buffer_free(&self.notes);
    json_object_put(self.alone);
    json_object_put(plain.schema);
    json_object_put(source);
}

static void complete(tool_trial *trial, json_object *function)
{
    if (!json_member(function, "description"))
        put(trial, function, "description", json_object_new_string(""));
    json_object *parameters =
        put(trial, function, "parameters", copy_of(trial, json_member(function, "parameters")));
    if (!json_member(parameters, "properties"))
        put(trial, parameters, "properties", json_object_new_object());
}

/* All together are tried first, since most templates print whatever they are given. */
static void rewrite_hidden(tool_trial *trial, json_object *tools)
{
    size_t count = json_object_array_length(tools);
    if (count > 1 && tool_trial_run(trial, tools) == TRIAL_SHOWS)
        return;
    for (size_t i = 0; i < count && !trial->failed && trial->credit > 0; i++) {
        json_object *alone = json_object_new_array();
        json_object *tool =
            put(trial, alone, NULL, json_object_get(json_object_array_get_idx(tools, i)));
        if (tool_trial_run(trial, alone) != TRIAL_SHOWS)
            rewrite(trial, tool);
        json_object_put(alone);
    }
}

json_object *tool_view_make(json_object *tools, const chat_template *template,
                            json_object *variables, baton_monitor monitor, baton_error *error)
{
    tool_trial trial;
    tool_trial_begin(&trial, template, variables, monitor, error);
    json_object *view = json_object_new_array();
    for (size_t i = 0; check(&trial, view != NULL) && i < json_object_array_length(tools); i++) {
        json_object *function = add_copy(&trial, view, json_object_array_get_idx(tools, i));
        if (template->quirks.full_tools)
            complete(&trial, function);
    }
    if (!trial.failed)
        rewrite_hidden(&trial, view);
    tool_trial_end(&trial);
    if (trial.failed)
        json_object_put(view);
    return trial.failed ? NULL : view;
}
