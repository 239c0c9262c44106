#include "fuzz/support/grammar_walk.h"

#include "text/grammar/grammar.h"

#define WALKS 2
#define LONGEST_WALK 24
#define AUDITED_TOKENS 8

static token_index *vocabulary;

void grammar_walk_open(void)
{
    tokenizer *words = tokenizer_open_folder(data_path("grammar-model").text, NULL);
    require(words);
    vocabulary = token_index_create(words);
    require(vocabulary);
}

/* Often one that closes something, so that replies end. TOKEN_NONE if there is none. */
static baton_token token_draw(const uint64_t *mask, random_source *random)
{
    uint32_t closer = (uint8_t) "\"]},"[random_below(random, 4)];
    if (mask_has(mask, closer))
        return (baton_token)closer;
    uint32_t count = 0;
    for (uint32_t word = 0; word < vocabulary->mask_words; word++)
        count += (uint32_t)__builtin_popcountll(mask[word]);
    uint32_t left = random_below(random, count);
    for (uint32_t token = 0; token < vocabulary->size; token++) {
        if (mask_has(mask, token) && left-- == 0)
            return (baton_token)token;
    }
    return TOKEN_NONE;
}

/* No token that can be taken is missing from the mask. */
static void audit(grammar *rules, grammar_cursor at, const uint64_t *mask, random_source *random)
{
    baton_token tokens[AUDITED_TOKENS];
    uint32_t forced = grammar_forced(rules, at, tokens, AUDITED_TOKENS);
    require(forced == 0 || mask_has(mask, tokens[0]));
    for (uint32_t i = 0; i < AUDITED_TOKENS; i++) {
        baton_token token = (baton_token)random_below(random, vocabulary->size);
        require(mask_has(mask, token) || grammar_count_allowed(rules, at, &token, 1) == 0);
    }
}

static bool holds(const baton_grammar *source, const char *part)
{
    return memmem(source->text, source->length, part, strlen(part)) != NULL;
}

/* True if the reply is complete. A mask holds too much only where items must differ, and nothing
 * only where a token that the text needs has been named, or a filter is in the way. */
static bool walk(grammar *rules, const baton_grammar *source, random_source *random, buffer *reply)
{
    bool is_exact = !holds(source, "uniqueItems");
    bool may_be_stuck = source->kind == BATON_GRAMMAR_GBNF &&
                        (holds(source, "<") || holds(source, "@unless") || holds(source, "closer"));
    grammar_cursor at = grammar_start(rules, TOKEN_NONE);
    for (uint32_t step = 0; step < LONGEST_WALK && !at.finished; step++) {
        grammar_collect(rules, &at, 1);
        const uint64_t *mask = grammar_mask(rules, at, NULL);
        if (!mask)
            return false;
        baton_token token = token_draw(mask, random);
        require(token != TOKEN_NONE || may_be_stuck);
        if (token == TOKEN_NONE)
            return false;
        audit(rules, at, mask, random);
        if (tokenizer_is_end(vocabulary->words, token))
            break;
        size_t length;
        const char *bytes = tokenizer_bytes(vocabulary->words, token, &length);
        if (grammar_advance(rules, &at, token))
            buffer_append(reply, bytes, length);
        else
            require(!is_exact || !grammar_is_sound(rules, NULL));
    }
    return at.complete && grammar_is_sound(rules, NULL);
}

void grammar_walk(const baton_grammar *source, reply_judge *judge)
{
    baton_error error = {0};
    grammar *rules = grammar_compile(source, vocabulary, &error);
    if (!rules) {
        require_refusal(&error);
        return;
    }
    random_source random = random_for(source->text, source->length);
    for (int i = 0; i < WALKS; i++) {
        buffer reply = {0};
        if (walk(rules, source, &random, &reply) && judge)
            judge(source, &reply);
        buffer_free(&reply);
    }
    grammar_free(rules);
}
