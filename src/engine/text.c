/* The public face of the model's tokenizer. It needs no lock. */
#include <stdlib.h>

#include "base/utf8.h"
#include "engine/engine.h"
#include "engine/media/request_images.h"

baton_status baton_tokenize(const baton_engine *engine, const baton_text *text,
                            baton_token **tokens, size_t *count, baton_error *error)
{
    baton_error cause = {0};
    bool encoded = tokenizer_encode(engine->config.model->tokenizer, text, tokens, count, &cause);
    return status_report(encoded, &cause, error);
}

baton_status baton_detokenize(const baton_engine *engine, const baton_token *tokens, size_t count,
                              char **text, size_t *length, baton_error *error)
{
    baton_error cause = {0};
    buffer raw = {0};
    buffer mended = {0};
    bool decoded = tokenizer_decode(engine->config.model->tokenizer, tokens, count, &raw, &cause);
    if (decoded) {
        utf8_append_mended(&mended, buffer_string(&raw), raw.length);
        decoded = (!raw.failed && buffer_reserve(&mended, 0)) || error_no_memory(&cause);
    }
    buffer_free(&raw);
    if (!decoded)
        buffer_free(&mended);
    *text = mended.bytes;
    *length = mended.length;
    return status_report(decoded, &cause, error);
}

const char *baton_token_bytes(const baton_engine *engine, baton_token token, size_t *length)
{
    return tokenizer_bytes(engine->config.model->tokenizer, token, length);
}

baton_status baton_tokenize_image(const baton_engine *engine, const baton_image *image,
                                  baton_token **tokens, size_t *count, baton_error *error)
{
    baton_error cause = {0};
    image_header header;
    buffer text = {0};
    *tokens = NULL;
    *count = 0;
    bool ok = image_header_read(&engine->config, image, (baton_monitor){0}, &header, &cause);
    if (ok)
        vision_spell(engine->config.vision, &header.layout, &text);
    baton_text spelt = {buffer_string(&text), text.length, .parse_special = true};
    ok = ok && (!text.failed || error_no_memory(&cause)) &&
         baton_tokenize(engine, &spelt, tokens, count, &cause) == BATON_OK;
    buffer_free(&text);
    return status_report(ok, &cause, error);
}

void baton_free(void *memory)
{
    free(memory);
}
