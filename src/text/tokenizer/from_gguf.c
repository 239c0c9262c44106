/* Filling a tokenizer's description from GGUF metadata. */
#include "text/tokenizer/description.h"

#include <inttypes.h>
#include <math.h>

#include "base/numeric.h"
#include "text/tokenizer/gguf_repairs.h"
#include "text/tokenizer/presets.h"

#define KEY(name) "tokenizer.ggml." name
#define SHOWN(string) (int)MIN((string).length, 100), (string).bytes /* For "%.*s". */

typedef struct {
    const char *name; /* The value of tokenizer.ggml.model. */
    alphabet alphabet;
    word_model words;
    bool by_score;  /* SentencePiece, which lists no merges and has a space prefix by default. */
    bool needs_bos; /* Whatever the file says: Gemma 4's first ones are wrong. */
} algorithm;

static const algorithm algorithms[] = {
    {"gpt2", ALPHABET_BYTES, WORDS_MERGED, .by_score = false},
    {"llama", ALPHABET_SPACE_MARK, WORDS_MERGED, .by_score = true},
    {"gemma4", ALPHABET_SPACE_MARK, WORDS_MERGED, .needs_bos = true},
    {"bert", ALPHABET_PIECES, WORDS_WORDPIECE, .by_score = false},
    {"t5", ALPHABET_SPACE_MARK, WORDS_UNIGRAM, .by_score = true},
};

/* By the format's token type. Old converters wrote 0 for "undefined". */
static const token_kind kinds[] = {
    TOKEN_NORMAL, TOKEN_NORMAL, TOKEN_CONTROL, TOKEN_CONTROL, TOKEN_ADDED, TOKEN_UNUSED, TOKEN_BYTE,
};

/* ---- Typed keys. One that is absent leaves the result alone; one of another type is an error. */

static bool bad_key(const char *key, const char *expected, baton_error *error)
{
    return error_set(error, BATON_ERROR_MODEL, "%s must be %s", key, expected);
}

static bool read_flag(const gguf_file *file, const char *key, bool *flag, baton_error *error)
{
    const gguf_value *value = gguf_find(file, key);
    return !value || gguf_bool(value, 0, flag) || bad_key(key, "a boolean", error);
}

static bool read_name(const gguf_file *file, const char *key, slice *name, baton_error *error)
{
    const gguf_value *value = gguf_find(file, key);
    return !value || gguf_text(value, 0, name) || bad_key(key, "a string", error);
}

static bool read_token(const tokenizer *t, const gguf_file *file, const char *key,
                       baton_token *token, baton_error *error)
{
    const gguf_value *value = gguf_find(file, key);
    int64_t id = *token;
    if (value && !gguf_integer(value, 0, &id))
        return bad_key(key, "an integer", error);
    if (id == UINT32_MAX) /* Converters write -1 into an unsigned key. */
        id = TOKEN_NONE;
    if (id < TOKEN_NONE || id >= t->vocabulary.count)
        return error_set(error, BATON_ERROR_MODEL,
                         "%s is %" PRId64 ", but the vocabulary has %u tokens", key, id,
                         t->vocabulary.count);
    *token = (baton_token)id;
    return true;
}

/* A list that the file must have. */
static const gguf_value *find_strings(const gguf_file *file, const char *key, baton_error *error)
{
    const gguf_value *value = gguf_find(file, key);
    if (value && value->is_array && value->type == GGUF_STRING)
        return value;
    bad_key(key, value ? "an array of strings" : "present", error);
    return NULL;
}

/* ---- The parts ---- */

static bool key_is(const gguf_file *file, const char *key, const char *text)
{
    return gguf_text_is(gguf_find(file, key), 0, text);
}

/* Ollama calls Gemma 4's tokenizer SentencePiece, though its scores mean nothing. */
static bool is_gemma4_by_another_name(const gguf_file *file)
{
    return key_is(file, KEY("model"), "llama") &&
           (key_is(file, KEY("pre"), "gemma4") ||
            (key_is(file, "general.architecture", "gemma4") && gguf_find(file, KEY("merges"))));
}

static const algorithm *find_algorithm(const gguf_file *file, baton_error *error)
{
    slice name;
    if (!gguf_text(gguf_find(file, KEY("model")), 0, &name)) {
        error_set(error, BATON_ERROR_MODEL, "has no tokenizer: no string " KEY("model"));
        return NULL;
    }
    if (is_gemma4_by_another_name(file))
        name = slice_of_string("gemma4");
    for (size_t i = 0; i < COUNT_OF(algorithms); i++)
        if (strlen(algorithms[i].name) == name.length &&
            memcmp(algorithms[i].name, name.bytes, name.length) == 0)
            return &algorithms[i];
    error_set(error, BATON_ERROR_UNSUPPORTED,
              "the tokenizer model \"%.*s\" is not supported; gpt2, llama, gemma4, bert and t5 are",
              SHOWN(name));
    return NULL;
}

/* The converter marks WordPiece's starts of words, where the model marks the other pieces. */
static bool define_token(vocabulary *v, uint32_t id, slice spelling, token_kind kind,
                         baton_error *error)
{
    const size_t mark = strlen(SPACE_MARK);
    if (v->alphabet != ALPHABET_PIECES || kind == TOKEN_CONTROL ||
        spelling.length > VOCABULARY_MAX_SPELLING)
        return vocabulary_define(v, id, spelling.bytes, spelling.length, kind, error);
    if (spelling.length >= mark && memcmp(spelling.bytes, SPACE_MARK, mark) == 0)
        return vocabulary_define(v, id, spelling.bytes + mark, spelling.length - mark, kind, error);
    char piece[sizeof PIECE_MARK + VOCABULARY_MAX_SPELLING];
    size_t length = kind == TOKEN_NORMAL ? strlen(PIECE_MARK) : 0;
    memcpy(piece, PIECE_MARK, sizeof PIECE_MARK);
    memcpy(piece + length, spelling.bytes, spelling.length);
    return vocabulary_define(v, id, piece, length + spelling.length, kind, error);
}

static bool read_vocabulary(tokenizer *t, const gguf_file *file, bool by_score, baton_error *error)
{
    vocabulary *v = &t->vocabulary;
    const gguf_value *tokens = find_strings(file, KEY("tokens"), error);
    const gguf_value *types = gguf_find(file, KEY("token_type"));
    if (!tokens || !vocabulary_init(v, tokens->count, error))
        return false;
    for (uint32_t id = 0; id < v->count; id++) {
        slice spelling = tokens->strings[id];
        bool names_byte = v->alphabet == ALPHABET_SPACE_MARK &&
                          vocabulary_named_byte(spelling.bytes, spelling.length) >= 0;
        token_kind kind = names_byte ? TOKEN_BYTE : TOKEN_NORMAL;
        int64_t type = 0;
        if (types && (types->count != v->count || !gguf_integer(types, id, &type)))
            return bad_key(KEY("token_type"), "an integer for each token", error);
        if (type < 0 || type >= (int64_t)COUNT_OF(kinds))
            return error_set(error, BATON_ERROR_MODEL, "token %u has the unknown type %" PRId64, id,
                             type);
        if (kinds[type] != TOKEN_NORMAL)
            kind = kinds[type];
        if (!define_token(v, id, spelling, kind, error))
            return false;
    }
    if (by_score && t->words == WORDS_MERGED)
        repair_symbols(v, gguf_find(file, KEY("scores")));
    return repair_token_kinds(v, file, error) && vocabulary_seal(v, error);
}

static bool read_merges(tokenizer *t, const gguf_file *file, baton_error *error)
{
    const gguf_value *merges = find_strings(file, KEY("merges"), error);
    for (size_t i = 0; merges && i < merges->count; i++)
        if (!merge_table_add_line(&t->merges, &t->vocabulary, merges->strings[i].bytes,
                                  merges->strings[i].length, error))
            return false;
    return merges != NULL;
}

static bool read_scores(tokenizer *t, const gguf_file *file, baton_error *error)
{
    const gguf_value *scores = gguf_find(file, KEY("scores"));
    bool is_unigram = t->words == WORDS_UNIGRAM;
    if (is_unigram && !unigram_table_init(&t->unigram, &t->vocabulary, error))
        return false;
    bool by_id = !is_unigram && scores_are_lost(&t->vocabulary, scores);
    for (baton_token token = 0; token < (baton_token)t->vocabulary.count; token++) {
        double score;
        if (!gguf_number(scores, (size_t)token, &score) || isnan(score) ||
            scores->count != t->vocabulary.count)
            return bad_key(KEY("scores"), "a number for each token", error);
        if (tokenizer_kind(t, token) != TOKEN_NORMAL)
            continue;
        if (by_id)
            score = score_from_id(&t->vocabulary, token);
        if (is_unigram)
            unigram_table_set(&t->unigram, token, score);
        else if (!merge_table_add_scored(&t->merges, &t->vocabulary, token, (float)score, error))
            return false;
    }
    return true;
}

/* Ollama writes "default" for every pattern that it does not know. */
static const preset *find_preset(const gguf_file *file, baton_error *error)
{
    slice name = {"", 0};
    const gguf_value *tokens = find_strings(file, KEY("tokens"), error);
    if (!tokens || !read_name(file, KEY("pre"), &name, error))
        return NULL;
    bool is_named = name.length > 0 && !key_is(file, KEY("pre"), "default");
    const preset *found = is_named ? preset_find(name) : preset_recognise(tokens);
    slice architecture = {"", 0};
    gguf_text(gguf_find(file, "general.architecture"), 0, &architecture);
    if (!found && !is_named)
        found = preset_of_architecture(architecture);
    if (!found && is_named)
        error_set(error, BATON_ERROR_UNSUPPORTED, "the pre-tokenizer \"%.*s\" is not supported",
                  SHOWN(name));
    else if (!found)
        error_set(error, BATON_ERROR_MODEL,
                  "does not say how to split text: " KEY(
                      "pre") " is missing or \"default\", and baton does not know this vocabulary; "
                             "convert the model again, or name its pre-tokenizer with "
                             "`gguf-new-metadata --pre-tokenizer NAME`");
    return found;
}

static bool read_preset(tokenizer *t, const gguf_file *file, bool *add_bos, bool *nfc,
                        baton_error *error)
{
    const preset *found = find_preset(file, error);
    if (!found)
        return false;
    *nfc = found->nfc;
    t->whole_words = found->whole_words;
    *add_bos = found->add_bos;
    for (size_t i = 0; i < PRESET_MAX_PATTERNS && found->patterns[i]; i++)
        if (!splitter_add(&t->splitter, found->patterns[i], false, SPLIT_AROUND, error))
            return false;
    return true;
}

static bool read_character_map(tokenizer *t, const gguf_file *file, baton_error *error)
{
    const gguf_value *map = gguf_find(file, KEY("precompiled_charsmap"));
    if (map && map->type != GGUF_U8 && map->type != GGUF_I8)
        return bad_key(KEY("precompiled_charsmap"), "an array of bytes", error);
    if (map && map->count > 0 &&
        !(character_map_load(&t->normaliser.map, map->data, map->count, error) &&
          normaliser_add(&t->normaliser, NORMALISE_BY_MAP, error)))
        return false;
    return read_flag(file, KEY("remove_extra_whitespaces"), &t->joins_words, error);
}

static bool read_normalisation(tokenizer *t, const gguf_file *file, bool nfc, baton_error *error)
{
    bert_normalisation letters = {0};
    return read_flag(file, KEY("normalizer.nfc"), &nfc, error) &&
           read_flag(file, KEY("normalizer.lowercase"), &letters.lowercase, error) &&
           read_flag(file, KEY("normalizer.strip_accents"), &letters.drop_accents, error) &&
           (!nfc || normaliser_add(&t->normaliser, NORMALISE_NFC, error)) &&
           normaliser_add_bert(&t->normaliser, letters, error) &&
           (t->words != WORDS_UNIGRAM || read_character_map(t, file, error));
}

/* Gemma has no prefix, which Ollama's files do not say. Byte-level files carry the flag too, where
 * it has never had an effect. A scheme comes from a Metaspace stage, which doubles no space. */
static bool read_prefix(tokenizer *t, const gguf_file *file, bool usual, baton_error *error)
{
    static const char scheme[] = KEY("metaspace.prepend_scheme");
    bool is_gemma = key_is(file, "general.architecture", "gemma2") ||
                    key_is(file, "general.architecture", "gemma3") ||
                    key_is(file, "general.architecture", "gemma4");
    bool first = key_is(file, scheme, "first");
    bool prefix = first || (usual && !is_gemma);
    if (!read_flag(file, KEY("add_space_prefix"), &prefix, error))
        return false;
    prefix &= t->vocabulary.alphabet != ALPHABET_BYTES && !key_is(file, scheme, "never");
    t->prefix = !prefix ? PREFIX_NEVER : first ? PREFIX_FIRST : PREFIX_EVERY;
    t->prefix_doubles = !gguf_find(file, scheme);
    return true;
}

/* SentencePiece's usual ids, for a file that does not give them. */
static baton_token control_or_none(const tokenizer *t, baton_token token)
{
    bool applies = t->vocabulary.alphabet == ALPHABET_SPACE_MARK;
    return applies && tokenizer_kind(t, token) == TOKEN_CONTROL ? token : TOKEN_NONE;
}

static bool read_special_tokens(tokenizer *t, const gguf_file *file, const algorithm *kind,
                                bool add_bos, baton_error *error)
{
    bool is_t5 = t->words == WORDS_UNIGRAM;
    baton_token unknown = control_or_none(t, is_t5 ? 2 : 0);
    t->bos = is_t5 ? TOKEN_NONE : control_or_none(t, 1);
    t->eos = control_or_none(t, is_t5 ? 1 : 2);
    baton_token end_of_turn = TOKEN_NONE;
    baton_token end_of_message = TOKEN_NONE;
    bool add_eos = is_t5;
    if (!read_token(t, file, KEY("unknown_token_id"), &unknown, error) ||
        !read_token(t, file, KEY("bos_token_id"), &t->bos, error) ||
        !read_token(t, file, KEY("eos_token_id"), &t->eos, error) ||
        !read_token(t, file, KEY("eot_token_id"), &end_of_turn, error) ||
        !read_token(t, file, KEY("eom_token_id"), &end_of_message, error) ||
        !read_flag(file, KEY("add_bos_token"), &add_bos, error) ||
        !read_flag(file, KEY("add_eos_token"), &add_eos, error))
        return false;
    repair_role(&t->vocabulary, t->bos);
    repair_role(&t->vocabulary, t->eos);
    add_bos |= kind->needs_bos;
    /* A byte-level file names its end token as the unknown one, but drops a byte that it lacks. */
    t->unknown = t->vocabulary.alphabet == ALPHABET_BYTES ? TOKEN_NONE : unknown;
    t->fuse_unknown = true;
    t->opening = (token_frame){{t->bos}, add_bos && t->bos != TOKEN_NONE};
    t->closing = (token_frame){{t->eos}, add_eos && t->eos != TOKEN_NONE};
    if (t->opening.count > 0 && t->closing.count > 0)
        tokenizer_frame_as_bert(t, t->bos, t->eos,
                                key_is(file, "general.architecture", "modern-bert"));
    tokenizer_add_end_token(t, end_of_turn);
    tokenizer_add_end_token(t, end_of_message);
    const gguf_value *ends = gguf_find(file, KEY("eos_token_ids")); /* Ollama's. */
    int64_t end;
    for (size_t i = 0; gguf_integer(ends, i, &end); i++)
        tokenizer_add_end_token(t, end);
    return true;
}

/* ---- WordPiece ---- */

static bool read_bert_normalisation(tokenizer *t, const gguf_file *file, baton_error *error)
{
    bert_normalisation options = {
        .clean = true, .space_ideographs = true, .lowercase = !vocabulary_is_cased(&t->vocabulary)};
    if (!read_flag(file, KEY("normalizer.lowercase"), &options.lowercase, error))
        return false;
    options.drop_accents = options.lowercase;
    return read_flag(file, KEY("normalizer.strip_accents"), &options.drop_accents, error) &&
           normaliser_add_bert(&t->normaliser, options, error) &&
           splitter_add(&t->splitter, SPLIT_BERT, false, SPLIT_ONLY, error);
}

static baton_token find_spelling(const tokenizer *t, const char *spelling)
{
    return tokenizer_find(t, spelling, strlen(spelling));
}

/* Converters have named the first token in two ways, and the format misspells "separator". */
static bool read_bert_tokens(tokenizer *t, const gguf_file *file, baton_error *error)
{
    baton_token start = find_spelling(t, "[CLS]");
    baton_token separator = find_spelling(t, "[SEP]");
    t->unknown = find_spelling(t, "[UNK]");
    if (!read_token(t, file, KEY("unknown_token_id"), &t->unknown, error) ||
        !read_token(t, file, KEY("bos_token_id"), &start, error) ||
        !read_token(t, file, KEY("cls_token_id"), &start, error) ||
        !read_token(t, file, KEY("seperator_token_id"), &separator, error))
        return false;
    if (start == TOKEN_NONE || separator == TOKEN_NONE)
        return error_set(error, BATON_ERROR_MODEL, "the vocabulary lacks [CLS] or [SEP]");
    tokenizer_frame_as_bert(t, start, separator, true);
    return true;
}

/* ---- The whole ---- */

static bool describe(tokenizer *t, const gguf_file *file, baton_error *error)
{
    const algorithm *kind = find_algorithm(file, error);
    if (!kind)
        return false;
    if (kind->words == WORDS_WORDPIECE) {
        tokenizer_use_wordpiece(t);
        return read_vocabulary(t, file, kind->by_score, error) &&
               read_bert_normalisation(t, file, error) && read_bert_tokens(t, file, error);
    }
    t->vocabulary.alphabet = kind->alphabet;
    t->words = kind->words;
    bool add_bos = kind->words == WORDS_MERGED;
    bool nfc = false;
    return (kind->alphabet != ALPHABET_BYTES || read_preset(t, file, &add_bos, &nfc, error)) &&
           read_normalisation(t, file, nfc, error) && read_prefix(t, file, kind->by_score, error) &&
           read_vocabulary(t, file, kind->by_score, error) &&
           (kind->by_score ? read_scores : read_merges)(t, file, error) &&
           read_special_tokens(t, file, kind, add_bos, error);
}

tokenizer *tokenizer_open_gguf(const gguf_file *file, baton_error *error)
{
    tokenizer *t = tokenizer_create(error);
    if (t && describe(t, file, error) && tokenizer_finish(t, error)) {
        repair_stripping(t, file);
        return t;
    }
    tokenizer_close(t);
    return NULL;
}
