/* POST /v1/completions. */
#include <string.h>

#include "base/json_writer.h"
#include "base/slice.h"
#include "base/utf8.h"
#include "server/api/openai/reply.h"

enum {
    TOKENS,
    TOKEN_LOGPROBS,
    TOP_LOGPROBS,
    TEXT_OFFSETS,
};

static slice piece_of(const chat_request *request, baton_token token)
{
    slice result;
    result.bytes = baton_token_bytes(request->model->engine, token, &result.length);
    return result;
}

/* Moves the offset past each character that these bytes start. A bad sequence is one, U+FFFD. */
static void count_characters(reply_choice *choice, const char *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        int32_t character;
        size_t joined = ++choice->last_length;
        choice->last_character[joined - 1] = bytes[i];
        if (joined > 1 && utf8_decode(choice->last_character, joined, &character) == joined)
            continue;
        choice->last_character[0] = bytes[i];
        choice->last_length = 1;
        choice->characters++;
    }
}

/* As a string or a key. Part of a character is spelt "bytes:\xe4", as OpenAI spells it. */
static void write_piece(buffer *out, slice token, bool as_key)
{
    buffer spelt = {0};
    if (utf8_valid_length(token.bytes, token.length) < token.length) {
        buffer_append_string(&spelt, "bytes:");
        for (size_t i = 0; i < token.length; i++)
            buffer_printf(&spelt, "\\x%02x", (uint8_t)token.bytes[i]);
        token = (slice){spelt.bytes, spelt.length};
    }
    if (as_key)
        json_write_key(out, token.bytes, token.length);
    else
        json_write_bytes(out, NULL, token.bytes, token.length);
    out->failed |= spelt.failed;
    buffer_free(&spelt);
}

/* The likeliest tokens and the chosen one, by text. Of two with one text, the likelier stays. */
static void write_alternatives(const chat_request *request, const chat_event *event, buffer *out)
{
    slice seen[BATON_MAX_TOP_LOGPROBS + 1];
    json_open_object(out, NULL);
    for (size_t i = 0; i <= event->top_count; i++) {
        baton_logprob score = i < event->top_count ? event->top[i] : event->token;
        seen[i] = piece_of(request, score.token);
        size_t first = 0;
        while (seen[first].length != seen[i].length ||
               memcmp(seen[first].bytes, seen[i].bytes, seen[i].length) != 0)
            first++;
        if (first == i) {
            write_piece(out, seen[i], true);
            json_write_number(out, NULL, score.logprob);
        }
    }
    json_close_object(out);
}

/* `event` is NULL for a prompt's first token, which has no score. */
static void add_score(const chat_request *request, slice token, const chat_event *event,
                      reply_choice *choice)
{
    write_piece(&choice->scores[TOKENS], token, false);
    json_write_integer(&choice->scores[TEXT_OFFSETS], NULL, (int64_t)choice->characters);
    if (event) {
        json_write_number(&choice->scores[TOKEN_LOGPROBS], NULL, event->token.logprob);
        write_alternatives(request, event, &choice->scores[TOP_LOGPROBS]);
    } else {
        json_write_null(&choice->scores[TOKEN_LOGPROBS], NULL);
        json_write_null(&choice->scores[TOP_LOGPROBS], NULL);
    }
}

/* Moves the offset over a token of the prompt. The tokenizer may have added a BOS or a leading
 * space, and those take no room in the text. */
static void pass_echoed(const chat_prompt *prompt, slice token, reply_choice *choice)
{
    const char *rest = prompt->text + choice->echoed_bytes;
    if (token.length > 0 && token.bytes[0] == ' ' && rest[0] != ' ')
        token = (slice){token.bytes + 1, token.length - 1};
    if (token.length <= prompt->text_length - choice->echoed_bytes &&
        memcmp(rest, token.bytes, token.length) == 0) {
        choice->echoed_bytes += token.length;
        count_characters(choice, token.bytes, token.length);
    }
}

static bool gather(const chat_request *request, const chat_event *event, reply_choice *choice)
{
    const chat_prompt *prompt = &request->prompts[event->choice / request->params.choices];
    bool starts = event->kind == CHAT_EVENT_CHOICE_START;
    if (starts && request->echoed)
        buffer_append(&choice->text, prompt->text, prompt->text_length);
    if (request->echoed && request->params.logprobs &&
        (starts || event->kind == CHAT_EVENT_PROMPT_TOKEN)) {
        slice token = piece_of(request, starts ? prompt->tokens[0] : event->token.token);
        add_score(request, token, starts ? NULL : event, choice);
        pass_echoed(prompt, token, choice);
    }
    if (event->kind != CHAT_EVENT_TOKEN || !request->params.logprobs)
        return false;
    if (request->echoed && choice->echoed_bytes < prompt->text_length) {
        count_characters(choice, prompt->text + choice->echoed_bytes,
                         prompt->text_length - choice->echoed_bytes);
        choice->echoed_bytes = prompt->text_length;
    }
    slice token = piece_of(request, event->token.token);
    add_score(request, token, event, choice);
    count_characters(choice, token.bytes + event->hidden_bytes, token.length - event->hidden_bytes);
    return true;
}

static void write_text(reply_choice *choice, bool streamed, buffer *out)
{
    (void)streamed;
    json_write_bytes(out, "text", choice->text.bytes, choice->text.length);
}

bool openai_completion(exchange *call)
{
    static const reply_shape shape = {
        .id_prefix = "cmpl-",
        .object = "text_completion",
        .chunk_object = "text_completion",
        .gather = gather,
        .write_text = write_text,
        .score_keys = {[TOKENS] = "tokens",
                       [TOKEN_LOGPROBS] = "token_logprobs",
                       [TOP_LOGPROBS] = "top_logprobs",
                       [TEXT_OFFSETS] = "text_offset"},
    };
    openai_options options;
    return openai_read_completion(call, &options) && reply_start(call, &shape, &options);
}
