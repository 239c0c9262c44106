/* Text, actions and blocks. */
#include "chat/template/go/gotemplate.h"

#include "base/utf8.h"
#include "chat/template/go/translator.h"

enum {
    MAX_SOURCE_KIB = 256,
    MAX_CODE_MIB = 64,
};

/* What ends a list of actions. The rest of that action is still to be read. */
typedef enum {
    ENDS_WITH_SOURCE,
    ENDS_WITH_END,
    ENDS_WITH_ELSE,
} list_ending;

/* Such as `$i, $message :=`. */
typedef struct {
    slice names[2];
    size_t count;
    bool assigns; /* To variables that exist. */
} declaration;

static list_ending read_list(translator *self);

bool gotemplate_is_one(const char *source)
{
    bool in_action = false;
    for (const char *at = source; at[0] && at[1]; at++) {
        if (at[0] == at[1] && strchr("{}", *at))
            in_action = *at == '{';
        if (in_action && strchr("{($" GO_SPACES, *at) && at[1] == '.' && at[2] >= 'A' &&
            at[2] <= 'Z')
            return true;
    }
    return false;
}

/* ---- Writing ---- */

static void write_statement(translator *self, const char *code)
{
    for (; self->out_line < self->line; self->out_line++)
        buffer_append_string(&self->out, "{#\n#}");
    buffer_printf(&self->out, "{%% %s %%}", code);
}

static void write_output(translator *self, const char *code)
{
    write_statement(self, self->past_response ? "if not last" : "if true");
    buffer_printf(&self->out, "{{ %s }}{%% endif %%}", code);
}

/* Computes a value once. */
static go_value store(translator *self, go_value value)
{
    go_value slot = {.code = go_code(self, "v.x%zu", self->slots++), .type = value.type};
    write_statement(self, go_code(self, "set %s = %s", slot.code, value.code));
    return slot;
}

/* ---- Variables ---- */

static declaration read_declaration(translator *self)
{
    const char *start = self->at;
    size_t line = self->line;
    declaration found = {0};
    while (found.count < 2 && (found.count == 0 || go_take(self, ",")) && go_take(self, "$"))
        found.names[found.count++] = go_read_name(self);
    found.assigns = found.count > 0 && go_take(self, "=");
    if (found.assigns || (found.count > 0 && go_take(self, ":=")))
        return found;
    self->at = start;
    self->line = line;
    return (declaration){0};
}

static void bind(translator *self, const declaration *declared, size_t which, go_value value)
{
    slice name = declared->names[which];
    if (name.length == 0) {
        go_fail(self, "setting $ is not supported");
    } else if (declared->assigns) {
        go_value slot = go_find_variable(self, name);
        if (slot.type != value.type && !(slot.type <= GO_CONDITION && value.type <= GO_CONDITION))
            go_fail(self, "giving a variable a value of another type is not supported");
        write_statement(self, go_code(self, "set %s = %s", slot.code, value.code));
    } else {
        go_variable *added = arena_alloc(&self->memory, 1, sizeof *added);
        if (!added) {
            go_fail(self, "the template is too large");
            return;
        }
        *added = (go_variable){name, store(self, value), self->variables};
        self->variables = added;
    }
}

/* ---- Actions ---- */

static void end_action(translator *self)
{
    if (go_take(self, "-}}"))
        go_skip_spaces(self);
    else if (!go_take(self, "}}"))
        go_fail(self, "an action does not end with '}}'");
}

static void read_plain_action(translator *self)
{
    size_t responses = self->responses;
    declaration declared = read_declaration(self);
    go_value value = go_read_pipeline(self);
    if (declared.count > 1)
        go_fail(self, "only 'range' declares two variables");
    if (declared.count > 0)
        bind(self, &declared, 0, value);
    else
        write_output(self, go_print(self, value));
    self->past_response |= self->responses > responses;
    end_action(self);
}

/* A list that `end` must close. */
static void read_last_branch(translator *self)
{
    if (read_list(self) != ENDS_WITH_END)
        go_fail(self, "a block has no 'end'");
    end_action(self);
}

static void read_condition(translator *self, bool sets_dot)
{
    const go_variable *variables = self->variables;
    go_value dot = self->dot;
    declaration declared = read_declaration(self);
    go_value value = store(self, go_read_pipeline(self));
    if (declared.count > 1)
        go_fail(self, "only 'range' declares two variables");
    if (declared.count > 0)
        bind(self, &declared, 0, value);
    end_action(self);
    write_statement(self, go_code(self, "if %s", value.code));
    self->dot = sets_dot ? value : dot;
    list_ending ending = read_list(self);
    self->dot = dot;
    write_statement(self, "else");
    if (ending == ENDS_WITH_SOURCE)
        go_fail(self, "a block has no 'end'");
    if (ending == ENDS_WITH_ELSE && go_take_word(self, sets_dot ? "with" : "if")) {
        if (go_descend(self))
            read_condition(self, sets_dot);
        self->depth--;
    } else {
        end_action(self);
        if (ending == ENDS_WITH_ELSE)
            read_last_branch(self);
    }
    write_statement(self, "endif");
    self->variables = variables;
}

/* Go takes a map in the order of its keys. */
static void read_range(translator *self)
{
    const go_variable *variables = self->variables;
    go_value dot = self->dot;
    declaration declared = read_declaration(self);
    go_value whole = store(self, go_read_pipeline(self));
    const char *all = whole.code;
    end_action(self);
    write_statement(self, go_code(self,
                                  "for item in (%s | dictsort(true) if %s is mapping else "
                                  "%s or [])",
                                  all, all, all));
    self->dot =
        store(self, (go_value){.code = go_code(self, "item[1] if %s is mapping else item", all),
                               .type = go_element_type(self, whole.type)});
    if (declared.count > 1)
        bind(self, &declared, 0,
             (go_value){.code = go_code(self, "item[0] if %s is mapping else loop.index0", all)});
    if (declared.count > 0)
        bind(self, &declared, declared.count - 1, self->dot);
    list_ending ending = read_list(self);
    self->dot = dot;
    self->variables = variables;
    if (ending == ENDS_WITH_SOURCE)
        go_fail(self, "a block has no 'end'");
    end_action(self);
    write_statement(self, "endfor");
    if (ending == ENDS_WITH_ELSE) {
        write_statement(self, go_code(self, "if not %s", all));
        read_last_branch(self);
        write_statement(self, "endif");
    }
}

static void read_action(translator *self)
{
    if (go_take(self, "/*")) {
        const char *end = strstr(self->at, "*/");
        go_advance(self, end ? (size_t)(end + 2 - self->at) : SIZE_MAX);
        end_action(self);
    } else if (go_take_word(self, "if")) {
        read_condition(self, false);
    } else if (go_take_word(self, "with")) {
        read_condition(self, true);
    } else if (go_take_word(self, "range")) {
        read_range(self);
    } else if (go_take_word(self, "break")) {
        write_statement(self, "break");
        end_action(self);
    } else if (go_take_word(self, "continue")) {
        write_statement(self, "continue");
        end_action(self);
    } else {
        read_plain_action(self);
    }
}

/* Up to and with the start of the next action. False if there is none. */
static bool read_text(translator *self)
{
    const char *action = strstr(self->at, "{{");
    slice text = {self->at, action ? (size_t)(action - self->at) : strlen(self->at)};
    bool trims = action && action[2] == '-' && action[3] && strchr(GO_SPACES, action[3]);
    size_t whole = text.length + strlen("{{") + trims;
    text.length -= trims ? slice_span_back(text, GO_SPACES) : 0;
    if (text.length > 0)
        write_output(self, go_quote(self, text));
    go_advance(self, whole);
    return action && !self->failed;
}

static list_ending read_list(translator *self)
{
    const go_variable *variables = self->variables;
    list_ending ending = ENDS_WITH_SOURCE;
    for (go_descend(self); ending == ENDS_WITH_SOURCE && read_text(self);) {
        if (go_take_word(self, "end"))
            ending = ENDS_WITH_END;
        else if (go_take_word(self, "else"))
            ending = ENDS_WITH_ELSE;
        else
            read_action(self);
    }
    self->depth--;
    self->variables = variables;
    return ending;
}

bool gotemplate_translate(const char *source, buffer *jinja, baton_error *error)
{
    size_t length = strlen(source);
    translator self = {
        .at = source + utf8_bom_length(source, length),
        .line = 1,
        .memory.limit_bytes = (size_t)MAX_CODE_MIB << 20,
        .out = *jinja,
        .out_line = 1,
        .dot = {.code = "root", .type = GO_ROOT},
        .error = error,
    };
    if (length > (size_t)MAX_SOURCE_KIB << 10)
        go_fail(&self, "the template is over %d KiB", MAX_SOURCE_KIB);
    buffer_append_string(&self.out, go_prologue);
    if (read_list(&self) != ENDS_WITH_SOURCE)
        go_fail(&self, "an 'end' or 'else' belongs to no block");
    go_write_epilogue(&self);
    arena_free(&self.memory);
    *jinja = self.out;
    return !self.failed && (!jinja->failed || error_no_memory(error));
}
