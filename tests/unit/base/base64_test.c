#include <string.h>

#include "base/base64.h"
#include "base/numeric.h"
#include "support/testing.h"

static bool decodes(const char *text, size_t length)
{
    buffer bytes = {0};
    bool ok = base64_decode(&bytes, text, length);
    buffer_free(&bytes);
    return ok;
}

static void assert_decodes_to(const char *text, size_t length, const void *expected, size_t size)
{
    buffer bytes = {0};
    buffer_append_byte(&bytes, '>');
    assert_true(base64_decode(&bytes, text, length));
    assert_int_equal(bytes.length, 1 + size);
    assert_memory_equal(bytes.bytes + 1, expected, size);
    buffer_free(&bytes);
}

static void test_known_texts(void **state)
{
    (void)state;
    static const char *const pairs[][2] = {
        {"", ""},        {"f", "Zg=="},        {"fo", "Zm8="},
        {"foo", "Zm9v"}, {"foob", "Zm9vYg=="}, {"\xFB\xFF\xFE", "+//+"}};
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        buffer text = {0};
        base64_encode(&text, pairs[i][0], strlen(pairs[i][0]));
        assert_string_equal(buffer_string(&text), pairs[i][1]);
        assert_decodes_to(text.bytes, text.length, pairs[i][0], strlen(pairs[i][0]));
        buffer_free(&text);
    }
}

static void test_padding_and_spare_bits_are_free(void **state)
{
    (void)state;
    static const char *const pairs[][2] = {{"f", "Zg"},   {"f", "Zg="},    {"f", "Zh=="},
                                           {"fo", "Zm8"}, {"fo", "Zm8=="}, {"foo", "Zm9v=="},
                                           {"", "=="}};
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        assert_decodes_to(pairs[i][1], strlen(pairs[i][1]), pairs[i][0], strlen(pairs[i][0]));
}

static void test_what_is_refused(void **state)
{
    (void)state;
    static const char *const texts[] = {
        "Z",    "Z==",      "Zm9vY",        "Zg===",    "===",    "Zg==Zg==",
        "    ", "    Zm9v", "Zm9v\r\n\r\n", "Zm9v----", "Zg==\n", "Zm9v    Zm9v"};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_false(decodes(texts[i], strlen(texts[i])));
}

/* At both ends, and on both sides of the cut between two pieces. */
static void test_only_the_alphabet_is_taken(void **state)
{
    (void)state;
    static const char alphabet[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    static const size_t places[] = {0, 2, 4095, 4096, 4102};
    char text[4103];
    for (int byte = 0; byte < 256; byte++) {
        for (size_t i = 0; i < COUNT_OF(places); i++) {
            memset(text, 'x', sizeof text);
            text[places[i]] = (char)byte;
            bool is_padding = byte == '=' && places[i] == sizeof text - 1;
            assert_int_equal(decodes(text, sizeof text),
                             is_padding || (byte && strchr(alphabet, byte)));
        }
    }
}

static void test_long_texts_come_back(void **state)
{
    (void)state;
    random_source random = {1};
    uint8_t bytes[6148];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)random_bits(&random);
    for (size_t size = 6140; size <= sizeof bytes; size++) {
        buffer text = {0};
        base64_encode(&text, bytes, size);
        assert_int_equal(text.length, divide_up(size, 3) * 4);
        assert_decodes_to(text.bytes, text.length, bytes, size);
        buffer_free(&text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_known_texts),
        cmocka_unit_test(test_padding_and_spare_bits_are_free),
        cmocka_unit_test(test_what_is_refused),
        cmocka_unit_test(test_only_the_alphabet_is_taken),
        cmocka_unit_test(test_long_texts_come_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
