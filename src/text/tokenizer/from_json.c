/* Filling a tokenizer's description from tokenizer.json. */
#include "text/tokenizer/from_json.h"

#include <math.h>

#include "base/numeric.h"
#include "text/tokenizer/json_stages.h"

enum {
    MAX_SPARE_IDS = 1 << 16 /* Ids that no token has. More than this is damage, not padding. */
};

static size_t string_length(const json_object *string)
{
    return (size_t)json_object_get_string_len(string);
}

/* NULL for anything but an object. */
static struct lh_entry *first_member(const json_object *object)
{
    return json_object_is_type(object, json_type_object) ? json_object_get_object(object)->head
                                                         : NULL;
}

/* ---- The model ---- */

static bool check_vocabulary(const json_object *model, json_type type, baton_error *error)
{
    return json_object_is_type(json_member(model, "vocab"), type) ||
           error_set(error, BATON_ERROR_MODEL, "model.vocab must be an %s",
                     json_type_to_name(type));
}

static bool prepare_merging(tokenizer *t, const json_object *model, baton_error *error)
{
    (void)t;
    if (!check_vocabulary(model, json_type_object, error))
        return false;
    if (!json_object_is_type(json_member(model, "merges"), json_type_array))
        return error_set(error, BATON_ERROR_MODEL, "model.merges must be an array");
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < COUNT_OF(affixes); i++)
        if (string_length(json_member(model, affixes[i])) > 0)
            return error_set(error, BATON_ERROR_UNSUPPORTED, "model.%s is not supported",
                             affixes[i]);
    if (json_object_get_double(json_member(model, "dropout")) != 0)
        return error_set(error, BATON_ERROR_UNSUPPORTED, "model.dropout is not supported");
    return true;
}

static bool read_merge(tokenizer *t, json_object *merge, baton_error *error)
{
    if (json_object_is_type(merge, json_type_string))
        return merge_table_add_line(&t->merges, &t->vocabulary, json_object_get_string(merge),
                                    string_length(merge), error);
    bool is_pair = json_item_count(merge) == 2;
    json_object *left = is_pair ? json_object_array_get_idx(merge, 0) : NULL;
    json_object *right = is_pair ? json_object_array_get_idx(merge, 1) : NULL;
    if (string_length(left) == 0 || string_length(right) == 0)
        return error_set(error, BATON_ERROR_MODEL,
                         "merge %zu must be a string, or a pair of strings", t->merges.count);
    return merge_table_add_pair(&t->merges, &t->vocabulary, json_object_get_string(left),
                                string_length(left), json_object_get_string(right),
                                string_length(right), error);
}

static void read_unknown(tokenizer *t, const json_object *model)
{
    const char *unknown = json_member_string(model, "unk_token");
    t->unknown = unknown ? tokenizer_find(t, unknown, strlen(unknown)) : TOKEN_NONE;
}

static bool read_merging(tokenizer *t, const json_object *model, baton_error *error)
{
    json_object *merges = json_member(model, "merges");
    for (size_t i = 0; i < json_item_count(merges); i++)
        if (!read_merge(t, json_object_array_get_idx(merges, i), error))
            return false;
    t->whole_words = json_member_flag(model, "ignore_merges", false);
    t->fuse_unknown = json_member_flag(model, "fuse_unk", false);
    read_unknown(t, model);
    return true;
}

static bool prepare_wordpiece(tokenizer *t, const json_object *model, baton_error *error)
{
    const char *mark = json_member_string(model, "continuing_subword_prefix");
    if ((mark && strcmp(mark, PIECE_MARK) != 0) || t->vocabulary.alphabet != ALPHABET_TEXT)
        return error_set(error, BATON_ERROR_UNSUPPORTED,
                         "WordPiece is supported only on plain text, with the prefix " PIECE_MARK);
    tokenizer_use_wordpiece(t);
    return check_vocabulary(model, json_type_object, error);
}

static bool read_wordpiece(tokenizer *t, const json_object *model, baton_error *error)
{
    json_object *longest = json_member(model, "max_input_chars_per_word");
    if (longest &&
        (!json_object_is_type(longest, json_type_int) || json_object_get_int64(longest) < 0))
        return error_set(error, BATON_ERROR_MODEL,
                         "model.max_input_chars_per_word must be a count");
    if (longest)
        t->longest_word = (size_t)json_object_get_int64(longest);
    read_unknown(t, model);
    return true;
}

/* Each entry is [spelling, score]. */
static bool prepare_unigram(tokenizer *t, const json_object *model, baton_error *error)
{
    if (json_member_flag(model, "byte_fallback", false) || t->vocabulary.alphabet == ALPHABET_BYTES)
        return error_set(error, BATON_ERROR_UNSUPPORTED, "Unigram on bytes is not supported");
    t->words = WORDS_UNIGRAM;
    json_object *vocab = json_member(model, "vocab");
    for (size_t id = 0; id < json_item_count(vocab); id++) {
        json_object *entry = json_object_array_get_idx(vocab, id);
        json_object *score =
            json_item_count(entry) == 2 ? json_object_array_get_idx(entry, 1) : NULL;
        bool is_number = json_object_is_type(score, json_type_double) ||
                         json_object_is_type(score, json_type_int);
        if (!is_number || !isfinite(json_object_get_double(score)) ||
            !json_object_is_type(json_object_array_get_idx(entry, 0), json_type_string))
            return error_set(error, BATON_ERROR_MODEL,
                             "entry %zu of model.vocab must be a string and a score", id);
    }
    return check_vocabulary(model, json_type_array, error);
}

static bool read_unigram(tokenizer *t, const json_object *model, baton_error *error)
{
    json_object *vocab = json_member(model, "vocab");
    json_object *unknown = json_member(model, "unk_id");
    int64_t id = json_object_is_type(unknown, json_type_int) ? json_object_get_int64(unknown) : -1;
    if (unknown && (id < 0 || id >= t->vocabulary.count))
        return error_set(error, BATON_ERROR_MODEL, "model.unk_id is outside the vocabulary");
    t->unknown = (baton_token)id;
    if (!unigram_table_init(&t->unigram, &t->vocabulary, error))
        return false;
    for (size_t token = 0; token < json_item_count(vocab); token++) {
        json_object *score = json_object_array_get_idx(json_object_array_get_idx(vocab, token), 1);
        unigram_table_set(&t->unigram, (baton_token)token, json_object_get_double(score));
    }
    return true;
}

typedef bool model_reader(tokenizer *t, const json_object *model, baton_error *error);

typedef struct {
    const char *type;
    model_reader *prepare; /* Before the vocabulary is read... */
    model_reader *read;    /* ...and after. */
} model_type;

static const model_type model_types[] = {
    {"BPE", prepare_merging, read_merging},
    {"WordPiece", prepare_wordpiece, read_wordpiece},
    {"Unigram", prepare_unigram, read_unigram},
};

/* Old files do not name the type. */
static const model_type *find_model_type(const json_object *model, baton_error *error)
{
    const char *type = json_member_string(model, "type");
    json_object *vocab = json_member(model, "vocab");
    if (!type && (json_member(model, "merges") || !vocab))
        type = "BPE";
    else if (!type)
        type = json_object_is_type(vocab, json_type_array) ? "Unigram" : "WordPiece";
    for (size_t i = 0; i < COUNT_OF(model_types); i++)
        if (strcmp(type, model_types[i].type) == 0)
            return &model_types[i];
    error_set(error, BATON_ERROR_UNSUPPORTED,
              "the tokenizer model \"%.100s\" is not supported; BPE, WordPiece and Unigram are",
              type);
    return NULL;
}

/* ---- The vocabulary: model.vocab, and added_tokens, which may repeat it or extend it ---- */

static bool count_id(const json_object *id, const char *spelling, uint64_t limit, uint64_t *count,
                     baton_error *error)
{
    int64_t value = json_object_is_type(id, json_type_int) ? json_object_get_int64(id) : -1;
    if (value < 0 || (uint64_t)value >= limit)
        return error_set(error, BATON_ERROR_MODEL,
                         "the id of the token \"%.100s\" must be an integer below %zu", spelling,
                         (size_t)limit);
    *count = MAX(*count, (uint64_t)value + 1);
    return true;
}

/* Checks every id, and counts up to the highest. */
static bool count_tokens(json_object *vocab, const json_object *added, uint64_t *count,
                         baton_error *error)
{
    if (added && !json_object_is_type(added, json_type_array))
        return error_set(error, BATON_ERROR_MODEL, "added_tokens must be an array");
    *count = json_item_count(vocab);
    uint64_t named = first_member(vocab) ? (uint64_t)json_object_object_length(vocab) : *count;
    uint64_t limit = named + json_item_count(added) + MAX_SPARE_IDS;
    for (struct lh_entry *entry = first_member(vocab); entry; entry = entry->next)
        if (!count_id(lh_entry_v(entry), lh_entry_k(entry), limit, count, error))
            return false;
    for (size_t i = 0; i < json_item_count(added); i++) {
        json_object *token = json_object_array_get_idx(added, i);
        const char *content = json_member_string(token, "content");
        if (!content)
            return error_set(error, BATON_ERROR_MODEL, "added token %zu has no content", i);
        if (!count_id(json_member(token, "id"), content, limit, count, error))
            return false;
    }
    return true;
}

static bool define_normal(vocabulary *v, const char *spelling, const json_object *number,
                          bool byte_fallback, baton_error *error)
{
    uint32_t id = (uint32_t)json_object_get_int64(number);
    if (v->entries[id].kind != TOKEN_UNUSED)
        return error_set(error, BATON_ERROR_MODEL, "model.vocab has two tokens with the id %u", id);
    size_t length = strlen(spelling);
    bool is_byte = byte_fallback && vocabulary_named_byte(spelling, length) >= 0;
    return vocabulary_define(v, id, spelling, length, is_byte ? TOKEN_BYTE : TOKEN_NORMAL, error);
}

static bool define_added(vocabulary *v, const json_object *token, baton_error *error)
{
    const char *content = json_member_string(token, "content");
    size_t length = string_length(json_member(token, "content"));
    if (json_member_flag(token, "single_word", false))
        return error_set(error, BATON_ERROR_UNSUPPORTED,
                         "the added token \"%.100s\" has single_word, which is not supported",
                         content);
    /* GGUF's converter goes by this shape too, so a model behaves the same in both formats. */
    bool barred =
        length > 4 && memcmp(content, "<|", 2) == 0 && memcmp(content + length - 2, "|>", 2) == 0;
    bool control = barred || json_member_flag(token, "special", false);
    uint32_t id = (uint32_t)json_object_get_int64(json_member(token, "id"));
    if (!vocabulary_define(v, id, content, length, control ? TOKEN_CONTROL : TOKEN_ADDED, error))
        return false;
    v->entries[id].is_normalised = json_member_flag(token, "normalized", false);
    v->entries[id].strips_left = json_member_flag(token, "lstrip", false);
    v->entries[id].strips_right = json_member_flag(token, "rstrip", false);
    return true;
}

static bool read_vocabulary(vocabulary *v, const json_object *model, const json_object *added,
                            baton_error *error)
{
    json_object *vocab = json_member(model, "vocab");
    uint64_t count = 0;
    if (!count_tokens(vocab, added, &count, error) || !vocabulary_init(v, count, error))
        return false;
    bool byte_fallback = json_member_flag(model, "byte_fallback", false);
    for (struct lh_entry *entry = first_member(vocab); entry; entry = entry->next)
        if (!define_normal(v, lh_entry_k(entry), lh_entry_v(entry), byte_fallback, error))
            return false;
    for (size_t id = 0; id < json_item_count(vocab); id++) {
        json_object *spelling = json_object_array_get_idx(json_object_array_get_idx(vocab, id), 0);
        if (!vocabulary_define(v, (uint32_t)id, json_object_get_string(spelling),
                               string_length(spelling), TOKEN_NORMAL, error))
            return false;
    }
    for (size_t i = 0; i < json_item_count(added); i++)
        if (!define_added(v, json_object_array_get_idx(added, i), error))
            return false;
    return vocabulary_seal(v, error);
}

bool tokenizer_read_json(tokenizer *t, const json_object *root, baton_error *error)
{
    json_object *model = json_member(root, "model");
    const model_type *type = find_model_type(model, error);
    return type && json_stages_read_text(t, root, error) && type->prepare(t, model, error) &&
           read_vocabulary(&t->vocabulary, model, json_member(root, "added_tokens"), error) &&
           type->read(t, model, error) && json_stages_read_frame(t, root, error);
}
