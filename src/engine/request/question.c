#include "engine/request/question.h"

#include <stdlib.h>

#include "base/numeric.h"
#include "base/slice.h"

typedef struct {
    const tokenizer *words;
    baton_monitor monitor;
    baton_token **next_owned;
} encoder;

static bool encode(encoder *self, slice part, token_run *run, baton_error *error)
{
    baton_text text = {.bytes = part.bytes,
                       .length = part.length,
                       .parse_special = true,
                       .monitor = self->monitor};
    baton_token **owned = self->next_owned++;
    if (!tokenizer_encode(self->words, &text, owned, &run->count, error))
        return false;
    run->tokens = *owned;
    return true;
}

static slice without_last_spaces(slice text)
{
    return (slice){text.bytes, text.length - slice_span_back(text, " ")};
}

/* Parts the tokens of the opening, the query and the middle by how many the frame has alone. */
static void share_out(token_run all, question_tokens *out)
{
    size_t opening = MIN(out->frame.opening.count, all.count);
    size_t middle = MIN(out->frame.middle.count, all.count - opening);
    out->frame.opening = (token_run){all.tokens, opening};
    out->query = (token_run){all.tokens + opening, all.count - opening - middle};
    out->frame.middle = (token_run){all.tokens + all.count - middle, middle};
}

bool question_encode(const model *source, const baton_embed_params *params, question_tokens *out,
                     baton_error *error)
{
    const rerank_question *question = &source->question;
    const char *instruction = params->instruction && *params->instruction ? params->instruction
                              : params->prompt && *params->prompt         ? params->prompt
                                                                          : question->instruction;
    slice middle = without_last_spaces(slice_of_string(question->before_document));
    *out = (question_tokens){.query = {params->query->tokens, params->query->length},
                             .document_lead = question->before_document + middle.length};
    encoder self = {source->tokenizer, params->monitor, out->owned};
    buffer text = {0};
    buffer_printf(&text, "%s%s%s", question->opening, question->instruction ? instruction : "",
                  question->before_query);
    bool ok = encode(&self, without_last_spaces(slice_of(&text)), &out->frame.opening, error) &&
              encode(&self, middle, &out->frame.middle, error) &&
              encode(&self, slice_of_string(question->closing), &out->frame.closing, error);
    if (ok && params->query->bytes) {
        buffer_append(&text, params->query->bytes, params->query->length);
        buffer_append(&text, middle.bytes, middle.length);
        token_run all;
        ok = encode(&self, slice_of(&text), &all, error);
        if (ok)
            share_out(all, out);
    }
    ok = ok && (!text.failed || error_no_memory(error));
    buffer_free(&text);
    return ok;
}

void question_free(question_tokens *tokens)
{
    for (size_t i = 0; i < COUNT_OF(tokens->owned); i++)
        free(tokens->owned[i]);
}
