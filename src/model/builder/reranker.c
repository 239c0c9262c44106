#include "model/builder/reranker.h"

#include "base/numeric.h"
#include "model/builder/embedder.h"
#include "text/jinja/jinja.h"

#define QUERY "{query}"
#define DOCUMENT "{document}"
#define LABELS NAMES("id2label", "classifier.output_labels")

/* ---- The question ---- */

static void add_message(bool *failed, json_object *messages, const char *role, const char *content)
{
    json_object *message = json_put(failed, messages, NULL, json_object_new_object());
    json_put(failed, message, "role", json_object_new_string(role));
    json_put(failed, message, "content", json_object_new_string(content));
}

/* As sentence-transformers does it, whose default prompt is the system's message. */
static const char *render_chat_template(source *files)
{
    bool failed = false;
    json_object *variables = source_need(files, json_object_new_object());
    if (!variables)
        return NULL;
    json_object *messages = json_put(&failed, variables, "messages", json_object_new_array());
    json_put(&failed, variables, "add_generation_prompt", json_object_new_boolean(true));
    if (files->embedding.prompts.usual)
        add_message(&failed, messages, "system", files->embedding.prompts.usual);
    add_message(&failed, messages, "query", QUERY);
    add_message(&failed, messages, "document", DOCUMENT);
    baton_error fault = {.status = BATON_ERROR_MEMORY, .message = "out of memory"};
    jinja_output output = {0};
    jinja_template *compiled =
        failed ? NULL : jinja_compile(files->chat_template, strlen(files->chat_template), &fault);
    const char *text = NULL;
    if (compiled && jinja_render(compiled, variables, NULL, &output, &fault))
        text = source_need(
            files, arena_copy(&files->memory, buffer_string(&output.text), output.text.length));
    else
        source_fail(files, BATON_ERROR_MODEL,
                    "its chat template fails on a query and a document: %s", fault.message);
    jinja_output_free(&output);
    jinja_free(compiled);
    json_object_put(variables);
    return text;
}

static const char *choose_template(const decoder *d)
{
    source *files = d->builder->files;
    const char *own = source_string(files, NAMES(NULL, "tokenizer.chat_template.rerank"), NULL);
    const char *chat = files->chat_template;
    if (own)
        return own;
    if (chat && (strstr(chat, "\"document\"") || strstr(chat, "'document'")))
        return render_chat_template(files);
    return d->style.rerank_template;
}

static const char *keep(source *files, const char *start, const char *end)
{
    return source_need(files, arena_copy(&files->memory, start, (size_t)(end - start)));
}

static void read_question(const decoder *d)
{
    source *files = d->builder->files;
    const char *text = choose_template(d);
    const char *query = text ? strstr(text, QUERY) : NULL;
    const char *document = query ? strstr(query, DOCUMENT) : NULL;
    if (!document) {
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "is a decoder that reranks, but has no template for a query and a document");
        return;
    }
    const char *usual = files->embedding.prompts.usual;
    const char *instruction = usual ? strstr(text, usual) : NULL;
    if (!instruction) {
        usual = RERANK_USUAL_INSTRUCTION;
        instruction = strstr(text, usual);
    }
    bool is_instructed = instruction && instruction + strlen(usual) <= query;
    const char *rest = is_instructed ? instruction + strlen(usual) : text;
    d->builder->model->question = (rerank_question){
        .opening = keep(files, text, is_instructed ? instruction : text),
        .instruction = is_instructed ? usual : NULL,
        .before_query = keep(files, rest, query),
        .before_document = keep(files, query + strlen(QUERY), document),
        .closing = keep(files, document + strlen(DOCUMENT), text + strlen(text)),
    };
}

/* ---- The score ---- */

typedef struct {
    const weight *matrix;
    baton_token yes; /* Its rows. */
    baton_token no;
} answer_rows;

static baton_token find_label(source *files, const char *name)
{
    json_object *labels = source_setting(files, LABELS);
    for (size_t i = 0; i < 2; i++) {
        json_object *label = i < json_item_count(labels) ? json_object_array_get_idx(labels, i)
                                                         : json_member(labels, i ? "1" : "0");
        if (label && strcmp(json_object_get_string(label), name) == 0)
            return (baton_token)i;
    }
    return TOKEN_NONE;
}

/* A classifier has the difference ready made, or a row for each answer. */
static answer_rows read_classifier(const decoder *d, names name)
{
    source *files = d->builder->files;
    answer_rows found = {builder_token_matrix(d->builder, name, d->width), 0, TOKEN_NONE};
    if (!found.matrix || found.matrix->rows == 1)
        return found;
    found.yes = find_label(files, "yes");
    found.no = find_label(files, "no");
    if (found.matrix->rows != 2 || found.yes == TOKEN_NONE || found.no == TOKEN_NONE)
        source_fail(files, BATON_ERROR_UNSUPPORTED,
                    "classifies into %u labels, and baton runs rerankers, which have one, or "
                    "\"yes\" and \"no\"",
                    found.matrix->rows);
    return found;
}

static answer_rows read_answers(const decoder *d)
{
    builder *b = d->builder;
    source *files = b->files;
    names classifier = NAMES("score", "cls.output");
    b->folder_prefix = "";
    if (builder_has(b, classifier)) {
        builder_skip(b, NAMES("lm_head", "output"));
        return read_classifier(d, classifier);
    }
    answer_tokens answers = files->embedding.answers;
    if (!answers.are_given) {
        answers.yes = tokenizer_find(files->tokenizer, "yes", strlen("yes"));
        answers.no = tokenizer_find(files->tokenizer, "no", strlen("no"));
        if (answers.yes == TOKEN_NONE || answers.no == TOKEN_NONE)
            source_fail(files, BATON_ERROR_UNSUPPORTED,
                        "is a decoder that reranks, but has no tokens \"yes\" and \"no\"");
    }
    if (MAX(answers.yes, answers.no) >= (baton_token)d->table->rows)
        source_fail(files, BATON_ERROR_MODEL, "an answer's token is outside the vocabulary");
    return (answer_rows){decoder_head_matrix(d), answers.yes, answers.no};
}

void reranker_end_decoder(const decoder *d, row_norm norm)
{
    builder *b = d->builder;
    if (!d->style.may_rerank)
        source_fail(b->files, BATON_ERROR_UNSUPPORTED,
                    "is a decoder that reranks, which baton runs only in Qwen's families");
    read_question(d);
    answer_rows answers = read_answers(d);
    const baton_token rows[] = {answers.yes, answers.no};
    project_op logits = {
        .input = VALUE_STREAM, .norm = norm, .part_count = answers.no == TOKEN_NONE ? 1 : 2};
    for (size_t i = 0; i < logits.part_count; i++)
        logits.parts[i] =
            (projection){.matrix = builder_rows(b, answers.matrix, (uint32_t)rows[i], 1, 1),
                         .output = builder_value(b, 1)};
    builder_emit(b, (op){.kind = OP_PROJECT, .project = logits});
    value_id yes = logits.parts[0].output;
    value_id no = logits.parts[1].output;
    if (logits.part_count == 2) {
        builder_emit(b,
                     (op){.kind = OP_COMBINE, .combine = {.input = no, .scale = -1, .output = no}});
        builder_emit(
            b, (op){.kind = OP_COMBINE,
                    .combine = {.input = yes, .join = JOIN_ADD, .operand = no, .output = yes}});
    }
    embedder_end_reranker(b, yes);
}
