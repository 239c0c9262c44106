/* The suffix index against a plain search, the sessions' texts, and following an edited copy. */
#include "base/numeric.h"
#include "propose/lookup.h"
#include "propose/session_texts.h"
#include "propose/suffix_index.h"
#include "support/testing.h"

#define COUNT 600

static uint32_t longest_by_search(const baton_token *tokens, uint32_t count)
{
    uint32_t longest = 0;
    for (uint32_t next = 1; next < count; next++) {
        uint32_t length = 0;
        while (length < next && tokens[next - 1 - length] == tokens[count - 1 - length])
            length++;
        longest = MAX(longest, length);
    }
    return longest < 2 ? 0 : MIN(longest, SUFFIX_LONGEST);
}

static void the_index_finds_the_longest_match(void **state)
{
    (void)state;
    uint32_t long_matches = 0;
    for (uint64_t seed = 0; seed < 12; seed++) {
        random_source random = {seed};
        baton_token tokens[COUNT];
        suffix_index index;
        require(suffix_index_init(&index, COUNT, COUNT));
        for (uint32_t at = 0, from = 0; at < COUNT; at++, from++) {
            if (at > 0 && random_below(&random, 40) == 0)
                from = random_below(&random, at);
            bool copies = from < at && at / 100 % 2;
            tokens[at] = copies ? tokens[from] : (baton_token)random_below(&random, 8 + 4 * seed);
            suffix_index_add(&index, tokens + at, 1);
            suffix_match match = suffix_index_find(&index, tokens, at + 1, 0);
            assert_int_equal(match.length, longest_by_search(tokens, at + 1));
            assert_memory_equal(tokens + match.next - match.length, tokens + at + 1 - match.length,
                                match.length * sizeof *tokens);
            long_matches += match.length > 20;
        }
        suffix_index_free(&index);
    }
    assert_true(long_matches > 100);
}

static void a_session_keeps_each_turn_once_and_the_oldest_go(void **state)
{
    (void)state;
    static session_texts texts;
    static baton_token tokens[SESSION_TEXT_TOKENS + 10];
    for (size_t i = 0; i < COUNT_OF(tokens); i++)
        tokens[i] = (baton_token)i;
    session_texts_add(&texts, 1, tokens, 10);
    session_texts_add(&texts, 1, tokens, 30);
    const session_text *text = session_texts_find(&texts, 1);
    require(text);
    assert_int_equal(text->count, 31);
    session_texts_add(&texts, 1, tokens + 5, 20);
    assert_int_equal(text->count, 31 + 21);
    assert_int_equal(text->tokens[30], SUFFIX_BREAK);
    session_texts_add(&texts, 1, tokens, COUNT_OF(tokens));
    assert_int_equal(text->count, SESSION_TEXT_TOKENS);
    assert_int_equal(text->tokens[text->count - 2], COUNT_OF(tokens) - 1);
    for (uint64_t session = 2; session <= SESSION_TEXTS + 1; session++)
        session_texts_add(&texts, session, tokens, 3);
    assert_null(session_texts_find(&texts, 1));
    assert_null(session_texts_find(&texts, 0));
    assert_int_equal(session_texts_find(&texts, SESSION_TEXTS + 1)->count, 4);
    session_texts_free(&texts);
}

/* The tokens of the reply that the source's first guess gets wrong, or has no guess for. */
static uint32_t misses_count(proposer *source, proposal_subject subject)
{
    require(source);
    proposal query = {.subject = &subject, .max_count = 8};
    uint32_t misses = 0;
    for (subject.count = subject.prompt_count + 1; subject.count < subject.capacity;
         subject.count++) {
        query.count = 0;
        source->propose(source, &(proposal *){&query}, 1, 0);
        misses += query.count == 0 || query.tokens[0] != subject.tokens[subject.count];
    }
    source->leave(source, &query, true);
    source->close(source);
    return misses;
}

static void a_copy_is_taken_up_again_one_token_after_an_edit(void **state)
{
    (void)state;
    baton_token tokens[2 * COUNT];
    uint32_t count = 0;
    for (; count < 200; count++)
        tokens[count] = (baton_token)count;
    for (baton_token token = 0; token < 200; token++) {
        if (token == 40 || token == 120) /* A replacement, and an insertion. */
            tokens[count++] = 900 + token / 2;
        if (token != 40 && (token < 80 || token >= 90)) /* And a deletion. */
            tokens[count++] = token;
    }
    proposal_subject subject = {.tokens = tokens, .prompt_count = 200, .capacity = count};
    /* Each edit costs its own token and the next, and a deletion only the next. A match needs two
     * tokens to start with. */
    assert_int_equal(misses_count(lookup_open_history(1000), subject), 1 + 2 + 1 + 2);
    subject.expected =
        prediction_create(tokens[199], (baton_run){tokens, 200}, (baton_monitor){0}, NULL);
    assert_int_equal(misses_count(lookup_open_prediction(1000), subject), 2 + 1 + 2);
    prediction_release(subject.expected);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_index_finds_the_longest_match),
        cmocka_unit_test(a_session_keeps_each_turn_once_and_the_oldest_go),
        cmocka_unit_test(a_copy_is_taken_up_again_one_token_after_an_edit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
