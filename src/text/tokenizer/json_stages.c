#include "text/tokenizer/json_stages.h"

#include "base/numeric.h"

#define PUNCTUATION "[\\p{P}!-/:-@\\[-`{-~]"

typedef bool stage_reader(tokenizer *t, const json_object *stage, baton_error *error);

typedef struct {
    const char *type;
    stage_reader *read; /* NULL for a stage that has no effect on the ids. */
} stage_type;

typedef struct {
    const char *key;         /* In the file's root. */
    const char *list_key;    /* In a stage of type Sequence. */
    const stage_type *types; /* Up to one with no name. */
} section;

static bool member_is(const json_object *object, const char *key, const char *expected)
{
    const char *value = json_member_string(object, key);
    return value && strcmp(value, expected) == 0;
}

/* For a stage of a known type, with settings or in a place that the pipeline has no room for. */
static bool refuse(const json_object *stage, baton_error *error)
{
    int flags = JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE;
    const char *text = json_object_to_json_string_ext((json_object *)stage, flags);
    return error_set(error, BATON_ERROR_UNSUPPORTED, "%.400s is not supported here",
                     text ? text : "a stage");
}

/* ---- Normalizers. Those that are supported commute, so their order is not kept. ---- */

static bool read_nfc(tokenizer *t, const json_object *stage, baton_error *error)
{
    (void)stage;
    (void)error;
    t->nfc = true;
    return true;
}

static bool read_prepend(tokenizer *t, const json_object *stage, baton_error *error)
{
    if (!member_is(stage, "prepend", SPACE_MARK) || t->prefix != PREFIX_NEVER)
        return refuse(stage, error);
    t->prefix = PREFIX_EVERY;
    t->prefix_doubles = true;
    return true;
}

static bool read_replace(tokenizer *t, const json_object *stage, baton_error *error)
{
    if (!member_is(json_member(stage, "pattern"), "String", " ") ||
        !member_is(stage, "content", SPACE_MARK))
        return refuse(stage, error);
    t->vocabulary.alphabet = ALPHABET_SPACE_MARK;
    return true;
}

/* ---- Pre-tokenizers ---- */

/* Splitting sees the text itself, so none may follow the change to the byte alphabet. */
static bool add_split(tokenizer *t, const json_object *stage, const char *pattern, bool literal,
                      split_mode mode, baton_error *error)
{
    if (t->vocabulary.alphabet == ALPHABET_BYTES)
        return refuse(stage, error);
    return splitter_add(&t->splitter, pattern, literal, mode, error);
}

static bool read_split(tokenizer *t, const json_object *stage, baton_error *error)
{
    static const struct {
        const char *behavior;
        bool invert;
        split_mode mode;
    } behaviors[] = {
        {"Isolated", false, SPLIT_AROUND},       {"Isolated", true, SPLIT_AROUND},
        {"MergedWithNext", false, SPLIT_BEFORE}, {"MergedWithPrevious", false, SPLIT_AFTER},
        {"Removed", true, SPLIT_ONLY},
    };
    const char *literal = json_member_string(json_member(stage, "pattern"), "String");
    const char *regex = json_member_string(json_member(stage, "pattern"), "Regex");
    for (size_t i = 0; i < COUNT_OF(behaviors) && (literal || regex); i++)
        if (member_is(stage, "behavior", behaviors[i].behavior) &&
            json_member_flag(stage, "invert", false) == behaviors[i].invert)
            return add_split(t, stage, literal ? literal : regex, literal != NULL,
                             behaviors[i].mode, error);
    return refuse(stage, error);
}

static bool read_digits(tokenizer *t, const json_object *stage, baton_error *error)
{
    bool each = json_member_flag(stage, "individual_digits", false);
    return add_split(t, stage, each ? SPLIT_DIGIT : SPLIT_DIGIT "+", false, SPLIT_AROUND, error);
}

static bool read_punctuation(tokenizer *t, const json_object *stage, baton_error *error)
{
    bool runs = member_is(stage, "behavior", "Contiguous");
    if (!runs && !member_is(stage, "behavior", "Isolated"))
        return refuse(stage, error);
    return add_split(t, stage, runs ? PUNCTUATION "+" : PUNCTUATION, false, SPLIT_AROUND, error);
}

/* A prefix goes before each piece so far, which is before each segment only if nothing has split.
 */
static bool read_byte_level(tokenizer *t, const json_object *stage, baton_error *error)
{
    bool prefix = json_member_flag(stage, "add_prefix_space", true);
    if (t->vocabulary.alphabet != ALPHABET_TEXT || (prefix && t->splitter.count > 0))
        return refuse(stage, error);
    t->prefix = prefix ? PREFIX_EVERY : PREFIX_NEVER;
    t->vocabulary.alphabet = ALPHABET_BYTES;
    return !json_member_flag(stage, "use_regex", true) ||
           splitter_add(&t->splitter, SPLIT_GPT2, false, SPLIT_AROUND, error);
}

static bool read_metaspace(tokenizer *t, const json_object *stage, baton_error *error)
{
    if (!member_is(stage, "replacement", SPACE_MARK) || t->splitter.count > 0 ||
        t->vocabulary.alphabet == ALPHABET_BYTES)
        return refuse(stage, error);
    t->vocabulary.alphabet = ALPHABET_SPACE_MARK;
    bool never = member_is(stage, "prepend_scheme", "never") ||
                 !json_member_flag(stage, "add_prefix_space", true);
    if (t->prefix == PREFIX_NEVER && !never)
        t->prefix = member_is(stage, "prepend_scheme", "first") ? PREFIX_FIRST : PREFIX_EVERY;
    return !json_member_flag(stage, "split", true) ||
           splitter_add(&t->splitter, SPACE_MARK, true, SPLIT_BEFORE, error);
}

/* ---- Post-processors ---- */

static bool extend_frame(tokenizer *t, token_frame *frame, const json_object *stage,
                         const char *name, baton_error *error)
{
    json_object *ids = json_member(json_member(json_member(stage, "special_tokens"), name), "ids");
    if (!json_object_is_type(ids, json_type_array))
        return error_set(error, BATON_ERROR_MODEL, "there are no ids for \"%.100s\"", name);
    for (size_t i = 0; i < json_item_count(ids); i++) {
        json_object *id = json_object_array_get_idx(ids, i);
        int64_t token = json_object_is_type(id, json_type_int) ? json_object_get_int64(id) : -1;
        if (token < 0 || token >= t->vocabulary.count)
            return error_set(error, BATON_ERROR_MODEL,
                             "the id of \"%.100s\" is outside the vocabulary", name);
        if (frame->count == FRAME_MAX_TOKENS)
            return refuse(stage, error);
        frame->tokens[frame->count++] = (baton_token)token;
    }
    return true;
}

static bool read_template(tokenizer *t, const json_object *stage, baton_error *error)
{
    if (t->opening.count > 0 || t->closing.count > 0)
        return refuse(stage, error);
    json_object *items = json_member(stage, "single");
    token_frame *frame = &t->opening;
    for (size_t i = 0; i < json_item_count(items); i++) {
        json_object *item = json_object_array_get_idx(items, i);
        const char *name = json_member_string(json_member(item, "SpecialToken"), "id");
        if (name && !extend_frame(t, frame, stage, name, error))
            return false;
        if (!name && (frame == &t->closing || !json_member(item, "Sequence")))
            return refuse(stage, error);
        if (!name)
            frame = &t->closing;
    }
    return frame == &t->closing || refuse(stage, error);
}

/* ---- Sections ---- */

static const stage_type normalizers[] = {
    {"NFC", read_nfc},
    {"Prepend", read_prepend},
    {"Replace", read_replace},
    {0},
};

static const stage_type pre_tokenizers[] = {
    {"ByteLevel", read_byte_level}, {"Metaspace", read_metaspace},     {"Split", read_split},
    {"Digits", read_digits},        {"Punctuation", read_punctuation}, {0},
};

static const stage_type post_processors[] = {
    {"TemplateProcessing", read_template},
    {"ByteLevel", NULL},
    {0},
};

/* Recurses no deeper than the JSON reader allows a document to be. */
static bool read_stage(tokenizer *t, const section *s, const json_object *stage, baton_error *error)
{
    const char *type = json_member_string(stage, "type");
    if (!type)
        return error_set(error, BATON_ERROR_MODEL, "a stage has no type");
    if (strcmp(type, "Sequence") == 0) {
        json_object *list = json_member(stage, s->list_key);
        if (!json_object_is_type(list, json_type_array))
            return error_set(error, BATON_ERROR_MODEL, "a Sequence has no list %s", s->list_key);
        for (size_t i = 0; i < json_item_count(list); i++)
            if (!read_stage(t, s, json_object_array_get_idx(list, i), error))
                return false;
        return true;
    }
    for (const stage_type *known = s->types; known->type; known++)
        if (strcmp(type, known->type) == 0)
            return !known->read || known->read(t, stage, error);
    return error_set(error, BATON_ERROR_UNSUPPORTED, "the type \"%.100s\" is not supported", type);
}

static bool read_section(tokenizer *t, const json_object *root, section s, baton_error *error)
{
    json_object *stage = json_member(root, s.key);
    return !stage || read_stage(t, &s, stage, error) || error_context(error, "%s", s.key);
}

bool json_stages_read_text(tokenizer *t, const json_object *root, baton_error *error)
{
    if (!read_section(t, root, (section){"normalizer", "normalizers", normalizers}, error))
        return false;
    if (t->prefix != PREFIX_NEVER && t->vocabulary.alphabet != ALPHABET_SPACE_MARK)
        return error_set(error, BATON_ERROR_UNSUPPORTED,
                         "normalizer: Prepend without Replace is not supported");
    return read_section(t, root, (section){"pre_tokenizer", "pretokenizers", pre_tokenizers},
                        error);
}

bool json_stages_read_frame(tokenizer *t, const json_object *root, baton_error *error)
{
    return read_section(t, root, (section){"post_processor", "processors", post_processors}, error);
}
