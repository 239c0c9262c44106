#include "chat/infill.h"

#include "base/json_reader.h"
#include "base/numeric.h"
#include "chat/template/go/gotemplate.h"

enum {
    MOST_SPELLINGS = 8
};

typedef enum {
    PREFIX,
    SUFFIX,
    MIDDLE,
    REPOSITORY,
    FILE_NAME,
    OTHER_END,
    ROLE_COUNT
} marker_role;

/* Qwen and CodeGemma, StarCoder and Granite, SantaCoder, DeepSeek, Code Llama, GLM. */
static const char *const spellings[ROLE_COUNT][MOST_SPELLINGS] = {
    [PREFIX] = {"<|fim_prefix|>", "<fim_prefix>", "<fim-prefix>", "<｜fim▁begin｜>", " <PRE>",
                "<|code_prefix|>"},
    [SUFFIX] = {"<|fim_suffix|>", "<fim_suffix>", "<fim-suffix>", "<｜fim▁hole｜>", " <SUF>",
                "<|code_suffix|>"},
    [MIDDLE] = {"<|fim_middle|>", "<fim_middle>", "<fim-middle>", "<｜fim▁end｜>", " <MID>",
                "<|code_middle|>"},
    [REPOSITORY] = {"<|repo_name|>", "<repo_name>", "<reponame>"},
    [FILE_NAME] = {"<|file_sep|>", "<file_sep>", "<|file_separator|>"},
    [OTHER_END] = {"<|endoftext|>", "<|fim_pad|>", "<fim_pad>", "<fim-pad>", " <EOT>"},
};

/* ROLE_COUNT for an ordinary token. */
static marker_role role_of(const char *bytes, size_t length)
{
    if (length == 0 || bytes[length - 1] != '>')
        return ROLE_COUNT;
    for (marker_role role = 0; role < ROLE_COUNT; role++) {
        for (const char *const *text = spellings[role]; *text; text++) {
            if (strlen(*text) == length && memcmp(*text, bytes, length) == 0)
                return role;
        }
    }
    return ROLE_COUNT;
}

infill_markers infill_find_markers(const chat_model *model)
{
    const baton_engine *engine = model->engine;
    infill_markers markers = {
        .prefix = -1, .suffix = -1, .middle = -1, .repository = -1, .file = -1};
    markers.templated = model->plain.compiled && model->plain.is_go &&
                        strstr(model->info->chat_template, ".Suffix");
    baton_token *const places[OTHER_END] = {&markers.prefix, &markers.suffix, &markers.middle,
                                            &markers.repository, &markers.file};
    baton_token count = (baton_token)baton_get_info(engine)->vocabulary_size;
    for (baton_token token = 0; token < count; token++) {
        size_t length = 0;
        const char *bytes = baton_token_bytes(engine, token, &length);
        marker_role role = role_of(bytes, length);
        if (role < OTHER_END)
            *places[role] = token;
        if (role < ROLE_COUNT && markers.end_count < INFILL_MAX_ENDS)
            markers.ends[markers.end_count++] = token;
    }
    return markers;
}

static bool has_markers(const infill_markers *markers)
{
    return markers->prefix >= 0 && markers->suffix >= 0 && markers->middle >= 0;
}

bool infill_is_supported(const infill_markers *markers)
{
    return markers->templated || has_markers(markers);
}

/* ---- The prompt ---- */

typedef struct {
    chat_request *request;
    buffer tokens;
    baton_error *error;
} builder;

static bool add_marker(builder *self, baton_token token)
{
    buffer_append(&self->tokens, &token, sizeof token);
    return !self->tokens.failed || error_no_memory(self->error);
}

static bool add_tokenized(builder *self, baton_text text, size_t most)
{
    baton_token *tokens;
    size_t count;
    text.monitor = self->request->params.monitor;
    if (baton_tokenize(self->request->model->engine, &text, &tokens, &count, self->error) !=
        BATON_OK)
        return false;
    buffer_append(&self->tokens, tokens, MIN(count, most) * sizeof *tokens);
    baton_free(tokens);
    return !self->tokens.failed || error_no_memory(self->error);
}

static bool add_text(builder *self, slice text)
{
    baton_range whole = {0, text.length};
    baton_text plain = {text.bytes, text.length, .plain = &whole, .plain_count = 1};
    return text.length == 0 || add_tokenized(self, plain, SIZE_MAX);
}

static bool add_literal(builder *self, const char *text)
{
    return add_text(self, slice_of_string(text));
}

static bool add_files(builder *self, const infill_markers *markers, const infill_gap *gap)
{
    bool named = markers->file >= 0;
    bool ok = markers->repository < 0 ||
              (add_marker(self, markers->repository) && add_literal(self, "project\n"));
    for (const infill_file *file = gap->files; ok && file < gap->files + gap->file_count; file++) {
        if (named)
            ok = add_marker(self, markers->file) && add_text(self, file->name) &&
                 add_literal(self, "\n");
        ok = ok && add_text(self, file->text) && (named || add_literal(self, "\n\n"));
    }
    return ok && (!named || (add_marker(self, markers->file) && add_literal(self, "current\n")));
}

static bool add_ends(chat_request *request, const infill_markers *markers, baton_error *error)
{
    baton_params *params = &request->params;
    baton_stop *stops =
        arena_alloc(&request->memory, params->stop_count + markers->end_count, sizeof *stops);
    if (!stops)
        return error_no_memory(error);
    for (size_t i = 0; i < params->stop_count; i++)
        stops[i] = params->stops[i];
    for (size_t i = 0; i < markers->end_count; i++)
        stops[params->stop_count++] = (baton_stop){.tokens = &markers->ends[i], .length = 1};
    params->stops = stops;
    return true;
}

static bool add_marked(chat_request *request, const infill_markers *markers, const infill_gap *gap,
                       baton_error *error)
{
    builder self = {.request = request, .error = error};
    bool ok = add_tokenized(&self, (baton_text){"", .add_special = true}, 1) &&
              (gap->file_count == 0 || add_files(&self, markers, gap)) &&
              add_marker(&self, markers->prefix) && add_text(&self, gap->prefix) &&
              add_text(&self, gap->typed) && add_marker(&self, markers->suffix) &&
              add_text(&self, gap->suffix) && add_marker(&self, markers->middle) &&
              chat_request_add_tokens(request, (const void *)self.tokens.bytes,
                                      self.tokens.length / sizeof(baton_token), error);
    buffer_free(&self.tokens);
    return ok;
}

static bool set_text(json_object *variables, const char *key, slice text, slice more,
                     baton_error *error)
{
    buffer both = {0};
    buffer_append(&both, text.bytes, text.length);
    buffer_append(&both, more.bytes, more.length);
    bool ok = json_adopt(variables, key, json_string_of(&both), error);
    buffer_free(&both);
    return ok;
}

static bool add_rendered(chat_request *request, const infill_gap *gap, baton_error *error)
{
    json_object *variables = json_object_new_object();
    jinja_output prompt = {0};
    bool ok = (variables || error_no_memory(error)) &&
              set_text(variables, GOTEMPLATE_PREFIX, gap->prefix, gap->typed, error) &&
              set_text(variables, GOTEMPLATE_SUFFIX, gap->suffix, (slice){0}, error) &&
              jinja_render(request->model->plain.compiled, variables, NULL, &prompt, error);
    if (!ok && error->status == BATON_ERROR_MODEL)
        error_invalid(error, gap->field, "the template fails to fill in the middle: %.900s",
                      error->message);
    baton_text text = {buffer_string(&prompt.text), prompt.text.length, .add_special = true,
                       .parse_special = true,       prompt.plain,       prompt.plain_count};
    ok = ok && chat_request_add_text(request, &text, error);
    jinja_output_free(&prompt);
    json_object_put(variables);
    return ok;
}

bool infill_add_prompt(chat_request *request, const infill_markers *markers, const infill_gap *gap,
                       baton_error *error)
{
    /* A template has no place for other files, and takes an empty suffix for none. */
    bool renders = markers->templated && gap->file_count == 0 && gap->suffix.length > 0;
    if (!renders && !has_markers(markers)) {
        error_fill(error, BATON_ERROR_UNSUPPORTED, gap->field,
                   "this model cannot fill in the middle, before '%s': it has no tokens for that, "
                   "such as <|fim_prefix|>",
                   gap->field);
        return false;
    }
    bool has_ends = request->prompt_count > 0 || request->params.ignore_eos;
    return (renders ? add_rendered(request, gap, error)
                    : add_marked(request, markers, gap, error)) &&
           (has_ends || add_ends(request, markers, error));
}
