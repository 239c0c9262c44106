#include "text/tokenizer/json_stages.h"

#include "base/numeric.h"

#define PUNCTUATION "[" PUNCTUATION_CLASS "]"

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

/* ---- Normalizers. Prepend, and Replace of every space, take effect after all the others. ---- */

static bool add_step(tokenizer *t, const json_object *stage, normalise_step step,
                     baton_error *error)
{
    bool commutes = step == NORMALISE_NFC || step == NORMALISE_NFD || step == NORMALISE_LOWERCASE;
    if (!commutes && (t->prefix != PREFIX_NEVER || t->vocabulary.alphabet == ALPHABET_SPACE_MARK))
        return refuse(stage, error);
    return normaliser_add(&t->normaliser, step, error);
}

static bool read_plain_step(tokenizer *t, const json_object *stage, baton_error *error)
{
    normalise_step step = member_is(stage, "type", "NFC")         ? NORMALISE_NFC
                          : member_is(stage, "type", "NFD")       ? NORMALISE_NFD
                          : member_is(stage, "type", "Lowercase") ? NORMALISE_LOWERCASE
                                                                  : NORMALISE_DROP_MARKS;
    return add_step(t, stage, step, error);
}

static bool read_strip(tokenizer *t, const json_object *stage, baton_error *error)
{
    return (!json_member_flag(stage, "strip_left", true) ||
            add_step(t, stage, NORMALISE_STRIP_LEFT, error)) &&
           (!json_member_flag(stage, "strip_right", true) ||
            add_step(t, stage, NORMALISE_STRIP_RIGHT, error));
}

static bool read_precompiled(tokenizer *t, const json_object *stage, baton_error *error)
{
    const char *text = json_member_string(stage, "precompiled_charsmap");
    if (!text || !*text)
        return true;
    if (t->normaliser.map.unit_count > 0)
        return refuse(stage, error);
    return character_map_load_base64(&t->normaliser.map, text, strlen(text), error) &&
           add_step(t, stage, NORMALISE_BY_MAP, error);
}

static bool read_bert_normalizer(tokenizer *t, const json_object *stage, baton_error *error)
{
    bool lowercase = json_member_flag(stage, "lowercase", true);
    bert_normalisation options = {
        .clean = json_member_flag(stage, "clean_text", true),
        .space_ideographs = json_member_flag(stage, "handle_chinese_chars", true),
        .drop_accents = json_member_flag(stage, "strip_accents", lowercase),
        .lowercase = lowercase,
    };
    if (t->prefix != PREFIX_NEVER || t->vocabulary.alphabet == ALPHABET_SPACE_MARK)
        return refuse(stage, error);
    return normaliser_add_bert(&t->normaliser, options, error);
}

static bool read_prepend(tokenizer *t, const json_object *stage, baton_error *error)
{
    if (!member_is(stage, "prepend", SPACE_MARK) || t->prefix != PREFIX_NEVER)
        return refuse(stage, error);
    t->prefix = PREFIX_EVERY;
    t->prefix_doubles = true;
    return true;
}

/* Where a run of spaces becomes one mark, the pre-tokenizer makes marks of the other spaces too. */
static bool read_replace(tokenizer *t, const json_object *stage, baton_error *error)
{
    const json_object *pattern = json_member(stage, "pattern");
    bool to_mark = member_is(stage, "content", SPACE_MARK);
    if (member_is(pattern, "Regex", " {2,}") && (to_mark || member_is(stage, "content", " ")))
        return add_step(t, stage, NORMALISE_SQUEEZE, error);
    if (!member_is(pattern, "String", " ") || !to_mark)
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

static bool read_whitespace_split(tokenizer *t, const json_object *stage, baton_error *error)
{
    t->splits_at_whitespace |= t->splitter.count == 0;
    return add_split(t, stage, "\\S+", false, SPLIT_ONLY, error);
}

static bool read_bert_split(tokenizer *t, const json_object *stage, baton_error *error)
{
    return add_split(t, stage, SPLIT_BERT, false, SPLIT_ONLY, error);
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

/* After a split at whitespace each word gets a prefix, as if one space had joined them. */
static bool read_metaspace(tokenizer *t, const json_object *stage, baton_error *error)
{
    bool never = member_is(stage, "prepend_scheme", "never") ||
                 !json_member_flag(stage, "add_prefix_space", true);
    bool by_word = t->splits_at_whitespace && t->splitter.count == 1 && !never &&
                   !member_is(stage, "prepend_scheme", "first") &&
                   json_member_flag(stage, "split", true);
    if (!member_is(stage, "replacement", SPACE_MARK) || (t->splitter.count > 0 && !by_word) ||
        t->vocabulary.alphabet == ALPHABET_BYTES)
        return refuse(stage, error);
    if (by_word && (t->prefix != PREFIX_NEVER || t->vocabulary.alphabet == ALPHABET_SPACE_MARK))
        return refuse(stage, error);
    t->joins_words = by_word;
    t->vocabulary.alphabet = ALPHABET_SPACE_MARK;
    if (t->prefix == PREFIX_NEVER && !never)
        t->prefix = member_is(stage, "prepend_scheme", "first") ? PREFIX_FIRST : PREFIX_EVERY;
    return !json_member_flag(stage, "split", true) ||
           splitter_add(&t->splitter, SPACE_MARK, true, SPLIT_BEFORE, error);
}

/* ---- Post-processors ---- */

static bool read_id(const tokenizer *t, const json_object *id, const char *name, baton_token *token,
                    baton_error *error)
{
    int64_t value = json_object_is_type(id, json_type_int) ? json_object_get_int64(id) : -1;
    *token = (baton_token)value;
    return (value >= 0 && value < t->vocabulary.count) ||
           error_set(error, BATON_ERROR_MODEL, "the id of \"%.100s\" is outside the vocabulary",
                     name);
}

static bool extend_frame(tokenizer *t, token_frame *frame, const json_object *stage,
                         const char *name, baton_error *error)
{
    json_object *ids = json_member(json_member(json_member(stage, "special_tokens"), name), "ids");
    if (!json_object_is_type(ids, json_type_array))
        return error_set(error, BATON_ERROR_MODEL, "there are no ids for \"%.100s\"", name);
    for (size_t i = 0; i < json_item_count(ids); i++) {
        baton_token token;
        if (!read_id(t, json_object_array_get_idx(ids, i), name, &token, error))
            return false;
        if (frame->count == FRAME_MAX_TOKENS)
            return refuse(stage, error);
        frame->tokens[frame->count++] = token;
    }
    return true;
}

/* Fills the frames before, between and after `texts` texts. */
static bool read_frames(tokenizer *t, const json_object *stage, const json_object *items,
                        token_frame *const *frames, size_t texts, baton_error *error)
{
    size_t seen = 0;
    for (size_t i = 0; i < json_item_count(items); i++) {
        json_object *item = json_object_array_get_idx(items, i);
        const char *name = json_member_string(json_member(item, "SpecialToken"), "id");
        if (name && !extend_frame(t, frames[seen], stage, name, error))
            return false;
        if (!name && (seen++ == texts || !json_member(item, "Sequence")))
            return refuse(stage, error);
    }
    return seen == texts || refuse(stage, error);
}

static int32_t item_type(const json_object *item)
{
    json_object *special = json_member(item, "SpecialToken");
    return json_object_get_int(
        json_member(special ? special : json_member(item, "Sequence"), "type_id"));
}

/* Only a reranker needs pairs, so a template for them that cannot be used is no failure. */
static void read_pair(tokenizer *t, const json_object *stage)
{
    json_object *items = json_member(stage, "pair");
    pair_frame pair = {.exists = true};
    token_frame *const frames[] = {&pair.opening, &pair.middle, &pair.closing};
    if (!read_frames(t, stage, items, frames, 2, NULL))
        return;
    size_t texts = 0;
    for (size_t i = 0; i < json_item_count(items) && texts < 2; i++) {
        json_object *item = json_object_array_get_idx(items, i);
        bool is_text = json_member(item, "Sequence");
        texts += is_text;
        pair.middle_of_first += texts == 1 && !is_text && item_type(item) == 0;
        pair.is_typed = item_type(item) != 0;
    }
    pair.middle_of_first = MIN(pair.middle_of_first, pair.middle.count);
    t->pair = pair;
}

static bool read_template(tokenizer *t, const json_object *stage, baton_error *error)
{
    if (t->opening.count > 0 || t->closing.count > 0)
        return refuse(stage, error);
    read_pair(t, stage);
    token_frame *const frames[] = {&t->opening, &t->closing};
    return read_frames(t, stage, json_member(stage, "single"), frames, 1, error);
}

/* A token is given as [spelling, id]. */
static bool read_listed_id(const tokenizer *t, const json_object *stage, const char *key,
                           baton_token *token, baton_error *error)
{
    json_object *listed = json_member(stage, key);
    json_object *id = json_item_count(listed) == 2 ? json_object_array_get_idx(listed, 1) : NULL;
    return read_id(t, id, key, token, error);
}

static bool read_bert_frame(tokenizer *t, const json_object *stage, baton_error *error)
{
    baton_token start;
    baton_token separator;
    if (t->opening.count > 0 || t->closing.count > 0)
        return refuse(stage, error);
    if (!read_listed_id(t, stage, "cls", &start, error) ||
        !read_listed_id(t, stage, "sep", &separator, error))
        return false;
    tokenizer_frame_as_bert(t, start, separator, member_is(stage, "type", "BertProcessing"));
    return true;
}

/* ---- Sections ---- */

static const stage_type normalizers[] = {
    {"NFC", read_plain_step},
    {"NFD", read_plain_step},
    {"Lowercase", read_plain_step},
    {"StripAccents", read_plain_step},
    {"Strip", read_strip},
    {"Precompiled", read_precompiled},
    {"BertNormalizer", read_bert_normalizer},
    {"Prepend", read_prepend},
    {"Replace", read_replace},
    {0},
};

static const stage_type pre_tokenizers[] = {
    {"ByteLevel", read_byte_level},
    {"Metaspace", read_metaspace},
    {"Split", read_split},
    {"Digits", read_digits},
    {"Punctuation", read_punctuation},
    {"WhitespaceSplit", read_whitespace_split},
    {"BertPreTokenizer", read_bert_split},
    {0},
};

static const stage_type post_processors[] = {
    {"TemplateProcessing", read_template},
    {"BertProcessing", read_bert_frame},
    {"RobertaProcessing", read_bert_frame},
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
