#include "text/tokenizer/from_vocabulary.h"

#include "base/file.h"
#include "base/numeric.h"

enum {
    ROLE_START,
    ROLE_SEPARATOR,
    ROLE_UNKNOWN,
    ROLE_COUNT = 5,
};

static const char *const role_keys[ROLE_COUNT] = {"cls_token", "sep_token", "unk_token",
                                                  "pad_token", "mask_token"};

/* Other classes keep a file of this name too, and cut words otherwise. */
typedef struct {
    const char *name; /* Without the "Fast" that may follow. */
    const char *model_type;
    const char *frame;
    const char *roles[ROLE_COUNT];
} tokenizer_class;

#define BERT_ROLES                                   \
    {                                                \
        "[CLS]", "[SEP]", "[UNK]", "[PAD]", "[MASK]" \
    }

static const tokenizer_class classes[] = {
    {"BertTokenizer", "bert", "BertProcessing", BERT_ROLES},
    {"BertTokenizer", "nomic_bert", "BertProcessing", BERT_ROLES},
    {"DistilBertTokenizer", "distilbert", "BertProcessing", BERT_ROLES},
    {"MPNetTokenizer", "mpnet", "RobertaProcessing", {"<s>", "</s>", "[UNK]", "<pad>", "<mask>"}},
};

typedef struct {
    const vocabulary_company *company;
    const tokenizer_class *class;
    json_object *vocab;
    json_object *added;
    bool failed; /* For want of memory. */
} draft;

static const tokenizer_class *find_class(const vocabulary_company *company, baton_error *error)
{
    const char *name = json_member_string(company->config, "tokenizer_class");
    const char *type = json_member_string(company->model_config, "model_type");
    if (!name)
        name = json_member_string(company->model_config, "tokenizer_class");
    for (size_t i = 0; i < COUNT_OF(classes); i++) {
        if (name ? text_opens_with(name, strlen(name), classes[i].name)
                 : !type || strcmp(type, classes[i].model_type) == 0)
            return &classes[i];
    }
    error_set(error, BATON_ERROR_UNSUPPORTED,
              "is the vocabulary of a %.80s, and baton reads only BERT's WordPiece without a "
              "tokenizer.json",
              name ? name : type);
    return NULL;
}

/* Of two lines that are alike, the later one counts. */
static void add_lines(draft *self, buffer *text)
{
    int64_t id = 0;
    for (size_t at = 0; at < text->length && id <= VOCABULARY_MAX_TOKENS; id++) {
        char *line = text->bytes + at;
        size_t length = strcspn(line, "\n");
        at += length + 1;
        line[length] = 0;
        if (length > 0)
            json_put(&self->failed, self->vocab, line, json_object_new_int64(id));
    }
}

static void add_token(draft *self, const char *content, json_object *id, bool is_special)
{
    json_object *token = json_put(&self->failed, self->added, NULL, json_object_new_object());
    json_put(&self->failed, token, "content", json_object_new_string(content));
    json_put(&self->failed, token, "id", json_object_get(id));
    json_put(&self->failed, token, "special", json_object_new_boolean(is_special));
    json_put(&self->failed, token, "normalized", json_object_new_boolean(!is_special));
}

static const char *role_spelling(const draft *self, size_t role)
{
    json_object *named = json_member(self->company->token_map, role_keys[role]);
    if (!named)
        named = json_member(self->company->config, role_keys[role]);
    const char *spelling = json_object_is_type(named, json_type_string)
                               ? json_object_get_string(named)
                               : json_member_string(named, "content");
    return spelling ? spelling : self->class->roles[role];
}

static bool add_tokens(draft *self, baton_error *error)
{
    json_object *listed = self->company->added;
    if (listed) {
        json_object_iter member;
        json_object_object_foreachC(listed, member)
        {
            if (member.val)
                add_token(self, member.key, member.val, false);
        }
    }
    for (size_t role = 0; role < ROLE_COUNT; role++) {
        const char *spelling = role_spelling(self, role);
        json_object *id = json_member(self->vocab, spelling);
        if (id)
            add_token(self, spelling, id, true);
        else if (role <= ROLE_UNKNOWN && !self->failed)
            return error_set(error, BATON_ERROR_MODEL, "has no line %.80s, which is the %s",
                             spelling, role_keys[role]);
    }
    return true;
}

static json_object *add_stage(draft *self, json_object *root, const char *key, const char *type)
{
    json_object *stage = json_put(&self->failed, root, key, json_object_new_object());
    json_put(&self->failed, stage, "type", json_object_new_string(type));
    return stage;
}

static void add_frame_token(draft *self, json_object *frame, const char *key, size_t role)
{
    const char *spelling = role_spelling(self, role);
    json_object *pair = json_put(&self->failed, frame, key, json_object_new_array());
    json_put(&self->failed, pair, NULL, json_object_new_string(spelling));
    json_put(&self->failed, pair, NULL, json_object_get(json_member(self->vocab, spelling)));
}

static void add_stages(draft *self, json_object *root)
{
    static const char *const options[][2] = {{"do_lower_case", "lowercase"},
                                             {"strip_accents", "strip_accents"},
                                             {"tokenize_chinese_chars", "handle_chinese_chars"}};
    json_object *letters = add_stage(self, root, "normalizer", "BertNormalizer");
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        json_object *value = json_member(self->company->config, options[i][0]);
        if (value)
            json_put(&self->failed, letters, options[i][1], json_object_get(value));
    }
    add_stage(self, root, "pre_tokenizer", "BertPreTokenizer");
    json_object *frame = add_stage(self, root, "post_processor", self->class->frame);
    add_frame_token(self, frame, "cls", ROLE_START);
    add_frame_token(self, frame, "sep", ROLE_SEPARATOR);
}

static bool fill(draft *self, json_object *root, buffer *text, baton_error *error)
{
    json_object *model = add_stage(self, root, "model", "WordPiece");
    json_put(&self->failed, model, "unk_token",
             json_object_new_string(role_spelling(self, ROLE_UNKNOWN)));
    self->vocab = json_put(&self->failed, model, "vocab", json_object_new_object());
    self->added = json_put(&self->failed, root, "added_tokens", json_object_new_array());
    add_lines(self, text);
    if (!add_tokens(self, error))
        return false;
    add_stages(self, root);
    return !self->failed || error_no_memory(error);
}

json_object *vocabulary_file_read(const char *path, const vocabulary_company *company,
                                  baton_error *error)
{
    buffer text = {0};
    json_object *root = NULL;
    if (file_read_text(path, &text, error)) {
        root = json_object_new_object();
        draft self = {company, find_class(company, error), .failed = !root};
        if (!self.class || !fill(&self, root, &text, error)) {
            error_context(error, "%s", path);
            json_object_put(root);
            root = NULL;
        }
    }
    buffer_free(&text);
    return root;
}
