#include "text/tokenizer/presets.h"

#include "base/numeric.h"
#include "text/tokenizer/split.h"

/* The publishers' patterns are assembled from a few parts. */
#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define SYMBOLS " ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define THREE_DIGITS "\\p{N}{1,3}"
/* Groups of three, counted from a number's end. Only the first looks that far, so that a long
 * number does not take quadratic time. */
#define THOUSANDS "(?<=\\p{N})\\p{N}{3}|" THREE_DIGITS "(?=(?:\\p{N}{3})*+(?!\\p{N}))"
#define THREE_ASCII_DIGITS "[0-9][0-9][0-9]"

#define BY_WORD(digits) CONTRACTION "|" LEAD "\\p{L}+|" digits "|" SYMBOLS "[\\r\\n]*|" SPACES
#define BY_CASE(ending, digits)                                                                \
    LEAD UPPER "*" LOWER "+" ending "|" LEAD UPPER "+" LOWER "*" ending "|" digits "|" SYMBOLS \
               "[\\r\\n/]*|" SPACES
#define BY_WORD_WITH_MARKS                              \
    CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|" SPLIT_DIGIT \
                "| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES
#define DEEPSEEK_V3                                                          \
    "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+|" \
    " ?[\\p{P}\\p{S}]+[\\r\\n]*|" SPACES
/* The letters that have a case, but for some scripts' and those of mathematics. */
#define DEEPSEEK_LETTER                                                                 \
    "(?:(?![\\x{560}-\\x{588}\\x{10C7}-\\x{10FF}\\x{1C80}-\\x{1C8F}\\x{2D00}-\\x{2D2F}" \
    "\\x{A790}-\\x{A7FF}\\x{AB30}-\\x{AB6F}\\x{10570}-\\x{105BF}\\x{10D40}-\\x{10D8F}"  \
    "\\x{16E40}-\\x{1DFFF}])\\p{L&})"

static const preset presets[] = {
    {"llama-bpe llama3 llama-v3 falcon3 falcon-h1 lfm2 midm-2.0",
     {BY_WORD(THREE_DIGITS)},
     .whole_words = true,
     .add_bos = true},
    {"glm4 glm5", {BY_WORD(THREE_DIGITS)}, .whole_words = true},
    {"smaug-bpe dbrx", .patterns = {BY_WORD(THREE_DIGITS)}},
    {"qwen2 deepseek-r1-qwen", {BY_WORD(SPLIT_DIGIT)}, .nfc = true},
    {"qwen35", {BY_WORD_WITH_MARKS}, .nfc = true},
    {"stablelm2 megrez", .patterns = {BY_WORD(SPLIT_DIGIT)}},
    {"tekken pixtral", {BY_CASE("", SPLIT_DIGIT)}, .whole_words = true, .add_bos = true},
    {"tekken-num3", {BY_CASE("", THOUSANDS)}, .whole_words = true, .add_bos = true},
    {"gpt-4o llama4", .patterns = {BY_CASE(CONTRACTION "?", THREE_DIGITS)}},
    {"inkling2", {BY_CASE(CONTRACTION "?", THREE_DIGITS)}, .whole_words = true},
    {"gpt-2 phi-2 roberta-bpe", .patterns = {SPLIT_GPT2}},
    {"mpt olmo modern-bert", {SPLIT_GPT2}, .nfc = true},
    {"smollm starcoder refact command-r minerva-7b", .patterns = {SPLIT_DIGIT, SPLIT_GPT2}},
    {"falcon", .patterns = {"[\\p{P}$+<=>^~|`]+", SPLIT_GPT2, THREE_ASCII_DIGITS}},
    {"deepseek-coder", .patterns = {"[\\r\\n]", "\\s?\\p{L}+", "\\s?\\p{P}+",
                                    "[\\x{800}-\\x{9FA5}\\x{AC00}-\\x{D7FF}]+", SPLIT_DIGIT}},
    {"deepseek-llm",
     .patterns =
         {"[\\r\\n]", "\\s?" DEEPSEEK_LETTER "+",
          "\\s?[!-/"
          ":-~\\x{FF01}-\\x{FF0F}\\x{FF1A}-\\x{FF5E}\\x{2018}-\\x{201F}\\x{3000}-\\x{3002}]+",
          "\\s+$", "[\\x{800}-\\x{9FA5}\\x{AC00}-\\x{D7FF}]+", "\\p{N}+"}},
    {"deepseek-v3 joyai-llm",
     .patterns = {THREE_DIGITS, "[\\x{4E00}-\\x{9FA5}\\x{3040}-\\x{30FF}]+", DEEPSEEK_V3}},
};

const preset *preset_find(slice name)
{
    for (size_t i = 0; i < COUNT_OF(presets); i++) {
        for (const char *at = presets[i].names; *at; at += *at == ' ') {
            size_t length = strcspn(at, " ");
            if (length == name.length && memcmp(at, name.bytes, length) == 0)
                return &presets[i];
            at += length;
        }
    }
    return NULL;
}

/* A vocabulary is known by tokens late in it, whose ids follow from all of its training. */
static const struct {
    const char *preset;
    struct {
        uint32_t id;
        const char *spelling;
    } landmarks[2];
} vocabularies[] = {
    {"llama-bpe", {{127962, "seniz"}, {20000, "itis"}}},
    {"qwen2", {{151643, "<|endoftext|>"}, {20000, "LANG"}}},
    {"qwen35", {{248044, "<|endoftext|>"}, {248046, "<|im_end|>"}}},
    {"gpt-4o", {{199999, "<|endoftext|>"}, {200002, "<|return|>"}}},
    {"gpt-2", {{50251, "ominated"}, {20012, "Community"}}},
    {"smollm", {{49151, "ectable"}, {20003, "discovery"}}},
    {"starcoder", {{49151, "sdb"}, {20000, "zc"}}},
    {"refact", {{49151, "getOptions"}, {20000, "possible"}}},
    {"deepseek-coder", {{31997, "alsa"}, {20001, "variable"}}},
    {"mpt", {{50252, "ferenced"}, {20007, "Double"}}},
    {"falcon", {{65022, "lerweile"}, {20000, "amples"}}},
};

const preset *preset_of_architecture(slice architecture)
{
    static const struct {
        const char *architecture;
        const char *preset;
    } usual[] = {{"gptoss", "gpt-4o"},   {"lfm2", "lfm2"},          {"lfm2moe", "lfm2"},
                 {"mistral3", "tekken"}, {"nemotron_h", "pixtral"}, {"nemotron_h_moe", "pixtral"}};
    for (size_t i = 0; i < COUNT_OF(usual); i++) {
        slice name = slice_of_string(usual[i].architecture);
        if (name.length == architecture.length &&
            memcmp(name.bytes, architecture.bytes, name.length) == 0)
            return preset_find(slice_of_string(usual[i].preset));
    }
    return NULL;
}

const preset *preset_recognise(const gguf_value *tokens)
{
    for (size_t i = 0; i < COUNT_OF(vocabularies); i++) {
        bool matches = true;
        for (size_t mark = 0; mark < COUNT_OF(vocabularies[i].landmarks); mark++)
            matches &= gguf_text_is(tokens, vocabularies[i].landmarks[mark].id,
                                    vocabularies[i].landmarks[mark].spelling);
        const char *name = vocabularies[i].preset;
        if (matches)
            return preset_find(slice_of_string(name));
    }
    return NULL;
}
