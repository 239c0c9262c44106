/* Grammars in the engine, and on damaged text. tests/python has what they must match. */
#include <math.h>
#include <stdlib.h>

#include "base/numeric.h"
#include "base/utf8.h"
#include "support/replies.h"
#include "support/testing.h"
#include "text/grammar/grammar.h"

static const char records[] =
    "{\"type\": \"array\", \"minItems\": 1000, \"items\": {\"required\": [\"name\", \"n\"], "
    "\"properties\": {\"name\": {\"type\": \"string\", \"maxLength\": 9, \"pattern\": \"^\\\\S\"}, "
    "\"n\": {\"oneOf\": [{\"type\": \"integer\", \"multipleOf\": 3}, {\"enum\": [\"a\", [1.5]]}]}, "
    "\"more\": {\"$ref\": \"#/items\"}, \"set\": {\"uniqueItems\": true, \"maxItems\": 3}}}}";

static baton_grammar source_of(baton_grammar_kind kind, const char *text)
{
    return (baton_grammar){kind, text, strlen(text)};
}

static baton_params constrained(const baton_engine *engine, uint32_t topic, int64_t max_tokens)
{
    baton_params params = params_of(engine, topic, 0, 20, max_tokens);
    params.grammar = source_of(BATON_GRAMMAR_JSON_SCHEMA, records);
    return params;
}

/* ---- In the engine ---- */

/* The choices share a grammar, so each meets a cache that the others have filled. */
static void company_and_pauses_change_no_bit(void **state)
{
    (void)state;
    static reply alone, single, crowded;
    baton_engine *engine = engine_start(tiny_options());
    single = request_run(engine, constrained(engine, 0, 700));
    baton_params params = constrained(engine, 0, 700);
    params.choices = 3;
    alone = request_run(engine, params);
    assert_int_equal(status_of(engine).pauses, 0);
    baton_close(engine);
    assert_memory_equal(&single.choices[0], &alone.choices[0], sizeof(transcript));
    assert_string_not_equal(alone.choices[0].text, alone.choices[1].text);
    assert_contains(alone.choices[2].text, "\"name\":");

    baton_options options = tiny_options();
    options.kv_tokens = 1100;
    engine = engine_start(options);
    params = constrained(engine, 0, 700);
    params.choices = 3;
    crowded = request_run(engine, params);
    assert_true(status_of(engine).pauses > 0);
    assert_true(replies_equal(&crowded, &alone));
    baton_close(engine);
}

static void a_choice_ends_when_nothing_can_follow(void **state)
{
    (void)state;
    baton_engine *engine = engine_start(tiny_options());
    for (int64_t max_tokens = 3; max_tokens <= 5; max_tokens++) {
        baton_params params = params_of(engine, 0, 0, 20, max_tokens);
        params.grammar = source_of(BATON_GRAMMAR_GBNF, "root ::= [0-9]{3} <|tool|>");
        reply got = request_run(engine, params);
        assert_int_equal(got.usage.generated_tokens, MIN(max_tokens, 4));
        assert_int_equal(got.choices[0].finish,
                         max_tokens < 4 ? BATON_FINISH_LENGTH : BATON_FINISH_END_TOKEN);
    }
    baton_close(engine);
}

static void an_end_token_waits_for_a_match_and_bans_are_kept(void **state)
{
    (void)state;
    baton_engine *engine = engine_start(tiny_options());
    baton_params params = params_of(engine, 0, 0, 20, 50);
    params.grammar = source_of(BATON_GRAMMAR_REGEX, "a{7,}");
    params.ignore_eos = false;
    params.biases = (baton_bias[]){{TINY_EOS, 100}, {'a', -INFINITY}};
    params.bias_count = 1;
    reply got = request_run(engine, params);
    assert_string_equal(got.choices[0].text, "aaaaaaa");
    assert_int_equal(got.choices[0].finish, BATON_FINISH_END_TOKEN);
    params.bias_count = 2;
    got = request_run(engine, params);
    assert_int_equal(got.ending, BATON_EVENT_FAILED);
    assert_int_equal(got.error.status, BATON_ERROR_INVALID);
    assert_contains(got.error.message, "banned");

    baton_request *request;
    params.grammar = source_of(BATON_GRAMMAR_REGEX, "a\xff");
    assert_int_equal(baton_submit(engine, &params, &request, &got.error), BATON_ERROR_INVALID);
    assert_string_equal(got.error.field, "grammar");
    baton_close(engine);
}

/* ---- On their own ---- */

static token_index *index_open(void)
{
    gguf_file file;
    require(gguf_open(&file, tiny_options().model_path, NULL));
    tokenizer *words = tokenizer_open_gguf(&file, NULL);
    gguf_close(&file);
    require(words);
    token_index *index = token_index_create(words);
    require(index);
    return index;
}

static void index_close(token_index *index)
{
    tokenizer_close((tokenizer *)index->words);
    token_index_free(index);
}

static void forced_tokens_run_up_to_the_next_choice(void **state)
{
    (void)state;
    token_index *index = index_open();
    baton_grammar source = source_of(BATON_GRAMMAR_GBNF, "root ::= \"a hi\" <|tool|> \"b\" [cd]");
    grammar *rules = grammar_compile(&source, index, NULL);
    require(rules);
    grammar_cursor start = grammar_start(rules, 'x');
    baton_token expected[] = {'a', TINY_WORD, TINY_CONTROL, 'b', 'd', 'd'}, forced[8];
    assert_int_equal(grammar_forced(rules, start, forced, 2), 2);
    assert_int_equal(grammar_forced(rules, start, forced, 8), 4);
    assert_memory_equal(forced, expected, 4 * sizeof *forced);
    assert_int_equal(grammar_count_allowed(rules, start, expected, 6), 5);
    expected[2] = 'b';
    assert_int_equal(grammar_count_allowed(rules, start, expected, 6), 2);
    grammar_free(rules);
    index_close(index);
}

/* Each count is a new state, so these make more terms than a store can hold. */
static void a_long_reply_outlives_its_derivatives(void **state)
{
    (void)state;
    token_index *index = index_open();
    baton_grammar source =
        source_of(BATON_GRAMMAR_REGEX, "(?:a(?:(?:b{1,60}c){1,2}d){1,2}){40000}");
    grammar *rules = grammar_compile(&source, index, NULL);
    require(rules);
    grammar_cursor cursors[2] = {grammar_start(rules, 'x'), grammar_start(rules, 'x')};
    assert_true(grammar_advance(rules, &cursors[1], 'a'));
    for (uint32_t round = 0; round < 40000; round++) {
        assert_false(cursors[0].complete);
        grammar_collect(rules, cursors, 2);
        require(mask_has(grammar_mask(rules, cursors[0], NULL), 'a'));
        for (const char *next = "abbbbbbbbbbbbbbbbbbbbbbbbbbbbbbcd"; *next; next++)
            require(grammar_advance(rules, &cursors[0], *next));
    }
    assert_true(cursors[0].complete);
    assert_int_equal(grammar_count_allowed(rules, cursors[1], (baton_token[]){'b', 'c', 'a'}, 3),
                     2);
    grammar_free(rules);
    index_close(index);
}

/* Whatever compiles must never reach a dead end, and must yield valid UTF-8. */
static void walk(grammar *rules, const token_index *index, random_source *random)
{
    grammar_cursor at = grammar_start(rules, 'x');
    buffer text = {0};
    for (int step = 0; step < 30 && !at.finished && grammar_mask(rules, at, NULL); step++) {
        uint32_t first = random_below(random, index->size), tried = 0;
        baton_token token;
        do
            token = (baton_token)((first + tried) % index->size);
        while (!grammar_advance(rules, &at, token) && ++tried < index->size);
        assert_true(tried < index->size || !grammar_is_sound(rules, NULL));
        if (token < 256)
            buffer_append_byte(&text, (char)token);
    }
    if (at.complete)
        assert_int_equal(utf8_valid_length(buffer_string(&text), text.length), text.length);
    buffer_free(&text);
}

static void damaged_text_is_refused_or_works(void **state)
{
    (void)state;
    const baton_grammar seeds[] = {
        source_of(BATON_GRAMMAR_JSON_SCHEMA, records),
        source_of(BATON_GRAMMAR_REGEX, "^(?!ab)(?i:[^\\d-]{1,3}|\\u00e9\\x41+?)*(?=.$)[a-z]$"),
        source_of(BATON_GRAMMAR_GBNF,
                  "root ::= @budget(3, a) <|tool|> (b | [^\\n]{2,4})* # c\na ::= @without(\"x\")\n"
                  "b ::= \"(\" b? \")\" | @until(\"ab\") | @json({}, {\"quote\": \"'\"})"),
    };
    token_index *index = index_open();
    random_source random = {1};
    uint32_t compiled = 0;
    for (uint32_t round = 0; round < 600; round++) {
        baton_grammar source = seeds[round % COUNT_OF(seeds)];
        source.length -= random_below(&random, 8) ? 0 : random_below(&random, source.length);
        char *text = malloc(source.length); /* No more, so that a sanitizer sees a read beyond. */
        require(text);
        memcpy(text, source.text, source.length);
        for (uint32_t edits = random_below(&random, 3); edits > 0; edits--)
            text[random_below(&random, source.length)] = text[random_below(&random, source.length)];
        source.text = text;
        baton_error error = {0};
        grammar *rules = grammar_compile(&source, index, &error);
        free(text);
        assert_int_equal(error.status, rules ? BATON_OK : BATON_ERROR_INVALID);
        compiled += rules != NULL;
        if (rules)
            walk(rules, index, &random);
        grammar_free(rules);
    }
    assert_in_range(compiled, 200, 520);
    index_close(index);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(company_and_pauses_change_no_bit),
        cmocka_unit_test(a_choice_ends_when_nothing_can_follow),
        cmocka_unit_test(an_end_token_waits_for_a_match_and_bans_are_kept),
        cmocka_unit_test(forced_tokens_run_up_to_the_next_choice),
        cmocka_unit_test(a_long_reply_outlives_its_derivatives),
        cmocka_unit_test(damaged_text_is_refused_or_works),
    };
    return cmocka_run_group_tests(tests, tiny_setup, tiny_teardown);
}
