/* A Hugging Face folder's tokenizer: tokenizer.json or else vocab.txt, and what the files beside it
 * add. */
#include <stdlib.h>

#include "base/file.h"
#include "base/numeric.h"
#include "text/tokenizer/from_json.h"
#include "text/tokenizer/from_vocabulary.h"
#include "text/tokenizer/json_stages.h"

enum {
    TOKENIZER,
    TOKENIZER_CONFIG,
    TOKEN_MAP,
    MODEL_CONFIG,
    ADDED_TOKENS, /* It counts only beside vocab.txt. */
    FILE_COUNT,
};

typedef struct {
    buffer path;
    json_object *root; /* NULL for a file that is absent. */
} json_file;

static bool json_file_read(json_file *file, baton_error *error)
{
    file->root = json_read_object(file->path.bytes, error);
    if (!file->root && error && error->status == BATON_ERROR_INVALID)
        error->status = BATON_ERROR_MODEL;
    return file->root;
}

static bool optional_file_read(json_file *file, baton_error *error)
{
    return !file_exists(file->path.bytes) || json_file_read(file, error);
}

/* With neither file, the error names tokenizer.json. */
static bool main_file_read(json_file *files, const char *folder, baton_error *error)
{
    json_file *main_file = &files[TOKENIZER];
    buffer path = {0};
    buffer_printf(&path, "%s/vocab.txt", folder);
    if (path.failed || file_exists(main_file->path.bytes) || !file_exists(path.bytes)) {
        buffer_free(&path);
        return json_file_read(main_file, error);
    }
    buffer_free(&main_file->path);
    main_file->path = path;
    if (!optional_file_read(&files[ADDED_TOKENS], error))
        return false;
    vocabulary_company company = {files[TOKENIZER_CONFIG].root, files[TOKEN_MAP].root,
                                  files[MODEL_CONFIG].root, files[ADDED_TOKENS].root};
    main_file->root = vocabulary_file_read(path.bytes, &company, error);
    return main_file->root;
}

static bool files_read(json_file *files, const char *folder, baton_error *error)
{
    static const char *const names[FILE_COUNT] = {"tokenizer.json", "tokenizer_config.json",
                                                  "special_tokens_map.json", "config.json",
                                                  "added_tokens.json"};
    for (size_t i = 0; i < FILE_COUNT; i++) {
        buffer_printf(&files[i].path, "%s/%s", folder, names[i]);
        if (files[i].path.failed)
            return error_no_memory(error);
    }
    return optional_file_read(&files[TOKENIZER_CONFIG], error) &&
           optional_file_read(&files[TOKEN_MAP], error) &&
           optional_file_read(&files[MODEL_CONFIG], error) && main_file_read(files, folder, error);
}

/* ---- Added tokens that only tokenizer_config.json has ---- */

static int64_t last_added_id(const json_object *added)
{
    int64_t last = -1;
    for (size_t i = 0; i < json_item_count(added); i++)
        last = MAX(last,
                   json_object_get_int64(json_member(json_object_array_get_idx(added, i), "id")));
    return last;
}

/* transformers appends them to the vocabulary. */
static bool append_configured_tokens(const json_file *files, baton_error *error)
{
    json_object *configured = json_member(files[TOKENIZER_CONFIG].root, "added_tokens_decoder");
    json_object *added = json_member(files[TOKENIZER].root, "added_tokens");
    json_object *vocab = json_member(json_member(files[TOKENIZER].root, "model"), "vocab");
    if (!json_object_is_type(configured, json_type_object) ||
        !json_object_is_type(added, json_type_array))
        return true;
    int64_t size = json_object_is_type(vocab, json_type_object) ? json_object_object_length(vocab)
                                                                : (int64_t)json_item_count(vocab);
    int64_t last = MAX(size - 1, last_added_id(added));
    json_object_iter member;
    json_object_object_foreachC(configured, member)
    {
        int64_t id = strtoll(member.key, NULL, 10);
        if (id <= last || !json_member_string(member.val, "content"))
            continue;
        json_object *number = json_object_new_int64(id);
        if (!number || json_object_object_add(member.val, "id", number) != 0) {
            json_object_put(number);
            return error_no_memory(error);
        }
        if (json_object_array_add(added, member.val) != 0)
            return error_no_memory(error);
        json_object_get(member.val);
    }
    return true;
}

/* ---- The tokenizer's class ---- */

/* SentencePiece drops the whitespace at a text's end for these models, and transformers' classes do
 * too. Many of their tokenizer.json files would make a token of it. */
static bool class_joins_words(const json_file *files)
{
    static const struct {
        const char *class;
        const char *model_type;
    } joiners[] = {{"T5Tokenizer", "t5"},
                   {"XLMRobertaTokenizer", "xlm-roberta"},
                   {"CamembertTokenizer", "camembert"}};
    const char *class = json_member_string(files[TOKENIZER_CONFIG].root, "tokenizer_class");
    const char *type = json_member_string(files[MODEL_CONFIG].root, "model_type");
    if (!class)
        class = json_member_string(files[MODEL_CONFIG].root, "tokenizer_class");
    for (size_t i = 0; i < COUNT_OF(joiners); i++) {
        if (class ? text_opens_with(class, strlen(class), joiners[i].class)
                  : type && strcmp(type, joiners[i].model_type) == 0)
            return true;
    }
    return false;
}

/* ---- Roles ---- */

/* A token is named by a string or a {content} object. The first file to name it wins. */
static bool read_role(tokenizer *t, const json_object *root, const char *key, baton_token *token,
                      baton_error *error)
{
    json_object *role = json_member(root, key);
    if (!role || *token != TOKEN_NONE)
        return true;
    const char *name = json_object_is_type(role, json_type_string)
                           ? json_object_get_string(role)
                           : json_member_string(role, "content");
    if (!name)
        return error_set(error, BATON_ERROR_MODEL, "%s must be a string, or have a content", key);
    *token = tokenizer_find(t, name, strlen(name));
    if (*token != TOKEN_NONE)
        t->vocabulary.entries[*token].kind = TOKEN_CONTROL;
    return true;
}

static bool read_roles(tokenizer *t, const json_file *file, baton_error *error)
{
    return (read_role(t, file->root, "bos_token", &t->bos, error) &&
            read_role(t, file->root, "eos_token", &t->eos, error)) ||
           error_context(error, "%s", file->path.bytes);
}

/* ---- The whole ---- */

static bool describe(tokenizer *t, const json_file *files, baton_error *error)
{
    if (!append_configured_tokens(files, error))
        return false;
    if (!tokenizer_read_json(t, files[TOKENIZER].root, error))
        return error_context(error, "%s", files[TOKENIZER].path.bytes);
    t->joins_words |=
        t->words == WORDS_UNIGRAM && t->prefix == PREFIX_EVERY && class_joins_words(files);
    return read_roles(t, &files[TOKENIZER_CONFIG], error) &&
           read_roles(t, &files[TOKEN_MAP], error);
}

tokenizer *tokenizer_open_folder(const char *folder, baton_error *error)
{
    json_file files[FILE_COUNT] = {0};
    tokenizer *t = tokenizer_create(error);
    bool ok = t && files_read(files, folder, error) && describe(t, files, error);
    for (size_t i = 0; i < FILE_COUNT; i++) {
        buffer_free(&files[i].path);
        json_object_put(files[i].root);
    }
    if (ok && tokenizer_finish(t, error))
        return t;
    tokenizer_close(t);
    return NULL;
}
