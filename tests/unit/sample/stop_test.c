#include <stdlib.h>

#include "base/numeric.h"
#include "base/utf8.h"
#include "sample/stop.h"
#include "support/testing.h"

#define BAD "\xEF\xBF\xBD"
#define STRING(text)                                \
    {                                               \
        .bytes = (text), .length = sizeof(text) - 1 \
    }

/* Pushes the pieces between the bars of `input` as tokens 0, 1, 2 and so on. `expected` has the
 * text that each releases and a bar, then '!' for a stop or else the text released at the end.
 * A piece that opens with '<' is hidden. */
static void check(const baton_stop *stops, size_t count, const char *input, const char *expected)
{
    stop_set *set = stop_set_create(stops, count, 100, (baton_monitor){0}, NULL);
    require(set);
    stop_matcher *matcher = stop_matcher_create(set);
    buffer out = {0};
    bool stopped = false;
    for (baton_token token = 0; *input && !stopped; token++) {
        size_t length = strcspn(input, "|");
        stopped = *input == '<' ? stop_matcher_push_hidden(matcher, token, input, length, &out)
                                : stop_matcher_push(matcher, token, input, length, &out);
        buffer_append_string(&out, stopped ? "|!" : "|");
        input += length + (input[length] == '|');
    }
    stop_matcher_finish(matcher, &out);
    assert_string_equal(buffer_string(&out), expected);
    buffer_free(&out);
    stop_matcher_free(matcher);
    stop_set_free(set);
}

static void test_characters_are_held_until_whole(void **state)
{
    (void)state;
    check(NULL, 0, "a\xF0\x9F|\xA6|\xA9z", "a||\xF0\x9F\xA6\xA9z|");
    check(NULL, 0, "\xE4|\xE4|\xE4", "|" BAD "|" BAD "|" BAD);
    check(NULL, 0, "\x80|x", BAD "|x|");
}

static void test_strings_are_held_until_settled(void **state)
{
    (void)state;
    const baton_stop days[] = {STRING("u, Fri, S")};
    check(days, 1, " Thu|,| Fri|,| Sat|,", " Th|||||!");
    check(days, 1, " Thu|,| Fry| Thu", " Th||u, Fry| Th|u");
    const baton_stop several[] = {STRING("abcd"), STRING("c"), STRING("bc")};
    check(several, 3, "xabcd", "xa|!");
}

static void test_token_runs(void **state)
{
    (void)state;
    const baton_stop hit[] = {{.tokens = (baton_token[]){1, 2, 3}, .length = 3}, STRING("e!")};
    check(hit, 2, "a|bb||d|e", "a||||!");
    check(hit, 2, "a|bb|c", "a|||bbc");
    check(hit, 2, "a|bb|c|e!z", "a|||bbc|!");
    check(hit, 2, "a|bb|c|e!", "a||||!");
    check(hit, 1, "\xC3|\xA9|c|d", "|||" BAD "|!");
    const baton_stop miss[] = {{.tokens = (baton_token[]){1, 2, 9}, .length = 3}};
    check(miss, 1, "a|bb|c|d", "a|||bbcd|");
}

static void test_hidden_tokens_match_but_never_show(void **state)
{
    (void)state;
    const baton_stop stops[] = {STRING("a<x>b")};
    check(stops, 1, "za|<x>|b", "z|||!");
    check(stops, 1, "za|<x>|c|<y>|a|<x>", "z||ac||||a");
}

/* Where the text ends, by comparing every stop at every place; SIZE_MAX if none is there. */
static size_t search(const baton_stop *stops, size_t count, const char *text, size_t length)
{
    for (size_t end = 1; end <= length; end++) {
        for (size_t start = 0; start < end; start++) {
            for (size_t i = 0; i < count; i++) {
                if (stops[i].length == end - start &&
                    memcmp(text + start, stops[i].bytes, end - start) == 0)
                    return start;
            }
        }
    }
    return SIZE_MAX;
}

static void test_any_split_gives_the_same_text(void **state)
{
    (void)state;
    /* The first five are valid, and so can be in a stop. */
    static const char *const parts[] = {"a", "a", "b", "é", "🦩", "\xC3", "\xA9", "\xF0\x9F"};
    random_source source = {3};
    int stopped_rounds = 0;
    for (int round = 0; round < 5000; round++) {
        buffer strings[4] = {0}, expected = {0}, out = {0}, *text = &strings[3];
        baton_stop stops[3];
        for (int i = 0; i < 4; i++) {
            for (uint32_t left = i < 3 ? 2 + random_below(&source, 4) : 40; left > 0; left--)
                buffer_append_string(&strings[i], parts[random_below(&source, i < 3 ? 5 : 8)]);
            if (i < 3)
                stops[i] = (baton_stop){.bytes = strings[i].bytes, .length = strings[i].length};
        }
        size_t end = search(stops, 3, text->bytes, text->length);
        utf8_append_mended(&expected, text->bytes, MIN(end, text->length));

        stop_set *set = stop_set_create(stops, 3, 1, (baton_monitor){0}, NULL);
        stop_matcher *matcher = stop_matcher_create(set);
        bool stopped = false;
        for (size_t at = 0; at < text->length && !stopped;) {
            size_t size = random_below(&source, 7);
            size = MIN(size, text->length - at);
            stopped = stop_matcher_push(matcher, 0, text->bytes + at, size, &out);
            assert_int_equal(utf8_valid_length(out.bytes, out.length), out.length);
            at += size;
        }
        stop_matcher_finish(matcher, &out);
        assert_int_equal(stopped, end != SIZE_MAX);
        assert_string_equal(buffer_string(&out), buffer_string(&expected));
        stopped_rounds += stopped;
        stop_matcher_free(matcher);
        stop_set_free(set);
        for (int i = 0; i < 4; i++)
            buffer_free(&strings[i]);
        buffer_free(&expected);
        buffer_free(&out);
    }
    assert_in_range(stopped_rounds, 1000, 4000);
}

static void test_bad_stops_are_refused(void **state)
{
    (void)state;
    static const char zeros[STOP_MAX_LENGTH + 1];
    static const baton_stop many[STOP_MAX_COUNT + 1];
    const baton_stop bad[] = {
        STRING(""),
        STRING("\xC3"),
        {.length = 1},
        {.bytes = zeros, .length = sizeof zeros},
        {.tokens = (baton_token[]){1, 100}, .length = 2},
        {.tokens = (baton_token[]){-1}, .length = 1},
    };
    baton_error error;
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_null(stop_set_create(&bad[i], 1, 100, (baton_monitor){0}, &error));
        assert_string_equal(error.field, "stop");
    }
    assert_null(stop_set_create(many, COUNT_OF(many), 100, (baton_monitor){0}, &error));
    assert_contains(error.message, "257 stops");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_characters_are_held_until_whole),
        cmocka_unit_test(test_strings_are_held_until_settled),
        cmocka_unit_test(test_token_runs),
        cmocka_unit_test(test_hidden_tokens_match_but_never_show),
        cmocka_unit_test(test_any_split_gives_the_same_text),
        cmocka_unit_test(test_bad_stops_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
