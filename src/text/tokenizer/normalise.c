#include "text/tokenizer/normalise.h"

#include <utf8proc.h>

#include "base/numeric.h"
#include "base/utf8.h"
#include "text/tokenizer/nfc.h"
#include "text/tokenizer/vocabulary.h"

enum {
    MAX_TEXT_MIB = 640, /* Spelling its spaces at most triples it, so a word stays below 2^31. */
    CAPITAL_I_WITH_DOT = 0x130,
};

bool normaliser_add(normaliser *n, normalise_step step, baton_error *error)
{
    if (n->count == NORMALISER_MAX_STEPS)
        return error_set(error, BATON_ERROR_UNSUPPORTED,
                         "more than %d steps of normalisation are not supported",
                         NORMALISER_MAX_STEPS);
    n->steps[n->count++] = step;
    return true;
}

bool normaliser_add_bert(normaliser *n, bert_normalisation options, baton_error *error)
{
    return (!options.clean || normaliser_add(n, NORMALISE_CLEAN, error)) &&
           (!options.space_ideographs || normaliser_add(n, NORMALISE_SPACE_IDEOGRAPHS, error)) &&
           (!options.drop_accents || (normaliser_add(n, NORMALISE_NFD, error) &&
                                      normaliser_add(n, NORMALISE_DROP_ACCENTS, error))) &&
           (!options.lowercase || normaliser_add(n, NORMALISE_LOWERCASE, error));
}

void normaliser_free(normaliser *n)
{
    character_map_free(&n->map);
}

/* ---- Whitespace ---- */

bool character_is_whitespace(int32_t character)
{
    if (character <= 0x85)
        return character == ' ' || (character >= '\t' && character <= '\r') || character == 0x85;
    utf8proc_category_t category = utf8proc_category(character);
    return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

size_t whitespace_skip(const char *text, size_t at, size_t end)
{
    while (at < end) {
        int32_t character;
        size_t size = utf8_decode(text + at, end - at, &character);
        if (!character_is_whitespace(character))
            break;
        at += size;
    }
    return at;
}

size_t whitespace_skip_back(const char *text, size_t start, size_t at)
{
    while (at > start) {
        size_t previous = at - 1;
        while (previous > start && (text[previous] & 0xC0) == 0x80)
            previous--;
        if (whitespace_skip(text, previous, at) != at)
            break;
        at = previous;
    }
    return at;
}

static void squeeze_spaces(buffer *out, const char *text, size_t length)
{
    for (size_t at = 0; at < length; at++)
        if (text[at] != ' ' || at == 0 || text[at - 1] != ' ')
            buffer_append_byte(out, text[at]);
}

void whitespace_join_words(buffer *out, const char *text, size_t length)
{
    for (size_t at = 0, size; at < length; at += size) {
        size_t word = whitespace_skip(text, at, length);
        if (word == length)
            break;
        if (word > at && at > 0 && !text_opens_with(text + word, length - word, SPACE_MARK))
            buffer_append_byte(out, ' ');
        int32_t character;
        at = word;
        size = utf8_decode(text + at, length - at, &character);
        buffer_append(out, text + at, size);
    }
}

/* ---- Steps that go character by character ---- */

static bool is_unprintable(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    bool is_layout = character == '\t' || character == '\n' || character == '\r';
    return character == UTF8_REPLACEMENT || (category >= UTF8PROC_CATEGORY_CC && !is_layout);
}

/* The ranges of `tokenizers`, which leave out the first 256 characters of Extension E. */
static bool is_ideograph(int32_t character)
{
    static const int32_t ranges[][2] = {
        {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},   {0x20000, 0x2A6DF},
        {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F},
    };
    for (size_t i = 0; i < COUNT_OF(ranges) && character >= ranges[i][0]; i++)
        if (character <= ranges[i][1])
            return true;
    return false;
}

static void append_clean(buffer *out, int32_t character)
{
    if (!is_unprintable(character))
        utf8_append(out, character_is_whitespace(character) ? ' ' : character);
}

static void append_spaced_ideograph(buffer *out, int32_t character)
{
    bool spaced = is_ideograph(character);
    if (spaced)
        buffer_append_byte(out, ' ');
    utf8_append(out, character);
    if (spaced)
        buffer_append_byte(out, ' ');
}

static void append_unless_accent(buffer *out, int32_t character)
{
    if (utf8proc_category(character) != UTF8PROC_CATEGORY_MN)
        utf8_append(out, character);
}

static void append_unless_mark(buffer *out, int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    if (category < UTF8PROC_CATEGORY_MN || category > UTF8PROC_CATEGORY_ME)
        utf8_append(out, character);
}

/* Only one character's lower case is two. */
static void append_lowercase(buffer *out, int32_t character)
{
    if (character == CAPITAL_I_WITH_DOT)
        buffer_append_string(out, "i\u0307");
    else
        utf8_append(out, utf8proc_tolower(character));
}

static void append_each(buffer *out, const char *text, size_t length,
                        void (*append)(buffer *out, int32_t character))
{
    for (size_t at = 0; at < length;) {
        int32_t character;
        at += utf8_decode(text + at, length - at, &character);
        append(out, character);
    }
}

/* ---- Running ---- */

static void run_step(const normaliser *n, normalise_step step, buffer *out, const char *text,
                     size_t length)
{
    switch (step) {
    case NORMALISE_NFC:
        nfc_append(out, text, length);
        break;
    case NORMALISE_NFD:
        nfd_append(out, text, length);
        break;
    case NORMALISE_BY_MAP:
        character_map_append(&n->map, out, text, length);
        break;
    case NORMALISE_CLEAN:
        append_each(out, text, length, append_clean);
        break;
    case NORMALISE_SPACE_IDEOGRAPHS:
        append_each(out, text, length, append_spaced_ideograph);
        break;
    case NORMALISE_DROP_ACCENTS:
        append_each(out, text, length, append_unless_accent);
        break;
    case NORMALISE_DROP_MARKS:
        append_each(out, text, length, append_unless_mark);
        break;
    case NORMALISE_LOWERCASE:
        append_each(out, text, length, append_lowercase);
        break;
    case NORMALISE_STRIP_LEFT: {
        size_t start = whitespace_skip(text, 0, length);
        buffer_append(out, text + start, length - start);
        break;
    }
    case NORMALISE_STRIP_RIGHT:
        buffer_append(out, text, whitespace_skip_back(text, 0, length));
        break;
    case NORMALISE_SQUEEZE:
        squeeze_spaces(out, text, length);
        break;
    }
}

bool normaliser_run(const normaliser *n, buffer *text, buffer *spare, baton_error *error)
{
    for (uint32_t done = 0;; done++) {
        if (text->failed)
            return error_no_memory(error);
        if (text->length > (size_t)MAX_TEXT_MIB << 20)
            return error_set(error, BATON_ERROR_INVALID,
                             "the text is longer than %d MiB once it is normalised", MAX_TEXT_MIB);
        if (done == n->count)
            return true;
        buffer input = *text;
        *text = *spare;
        *spare = input;
        buffer_truncate(text, 0);
        run_step(n, n->steps[done], text, buffer_string(&input), input.length);
    }
}
