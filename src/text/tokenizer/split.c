#include "text/tokenizer/split.h"

#include "base/numeric.h"
#include "base/utf8.h"

/* Unicode's White_Space, which is what \s means in tokenizer.json. PCRE2's also takes U+180E. */
#define WHITESPACE "\\t-\\r\\x{85}\\p{Z}"

enum {
    /* A match may backtrack this much, which allows any linear pattern and stops a runaway. */
    STEPS_AT_LEAST = 1000000,
    STEPS_PER_BYTE = 16,
};

/* Rewrites one of Oniguruma's patterns for PCRE2. False for what PCRE2 would misread: a class
 * inside a class, and the intersection of two. */
static bool translate_pattern(const char *pattern, buffer *out)
{
    bool in_class = false;
    for (const char *at = pattern; *at; at++) {
        if (at[0] == '\\' && at[1]) {
            at++;
            if (*at == 's')
                buffer_append_string(out, in_class ? WHITESPACE : "[" WHITESPACE "]");
            else if (*at == 'S' && !in_class)
                buffer_append_string(out, "[^" WHITESPACE "]");
            else
                buffer_append(out, at - 1, 2);
            continue;
        }
        if (in_class && (at[0] == '[' || (at[0] == '&' && at[1] == '&')))
            return false;
        in_class = *at == '[' || (in_class && *at != ']');
        buffer_append_byte(out, *at);
    }
    return true;
}

static pcre2_code *compile_pattern(const char *pattern, uint32_t options, baton_error *error)
{
    int code;
    PCRE2_SIZE offset;
    pcre2_code *compiled = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                                         PCRE2_UTF | options, &code, &offset, NULL);
    if (!compiled) {
        PCRE2_UCHAR reason[128];
        pcre2_get_error_message(code, reason, sizeof reason);
        error_set(error, BATON_ERROR_UNSUPPORTED, "%s", (const char *)reason);
        return NULL;
    }
    /* Where a system forbids the JIT, matching falls back to the interpreter. */
    pcre2_jit_compile(compiled, PCRE2_JIT_COMPLETE);
    return compiled;
}

static pcre2_code *compile_expression(const char *pattern, baton_error *error)
{
    buffer translated = {0};
    pcre2_code *compiled = NULL;
    if (!translate_pattern(pattern, &translated))
        error_set(error, BATON_ERROR_UNSUPPORTED, "it nests or intersects character classes");
    else if (translated.failed)
        error_no_memory(error);
    else
        compiled = compile_pattern(buffer_string(&translated),
                                   PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, error);
    buffer_free(&translated);
    return compiled;
}

bool splitter_add(splitter *s, const char *pattern, bool literal, split_mode mode,
                  baton_error *error)
{
    if (s->count == SPLIT_MAX_RULES)
        return error_set(error, BATON_ERROR_UNSUPPORTED,
                         "more than %d split patterns are not supported", SPLIT_MAX_RULES);
    pcre2_code *compiled = literal ? compile_pattern(pattern, PCRE2_LITERAL, error)
                                   : compile_expression(pattern, error);
    if (!compiled)
        return error_context(error, "cannot use the split pattern \"%.400s\"", pattern);
    s->rules[s->count++] = (split_rule){compiled, mode};
    return true;
}

void splitter_free(splitter *s)
{
    for (uint32_t i = 0; i < s->count; i++)
        pcre2_code_free(s->rules[i].pattern);
}

/* ---- Running ---- */

typedef struct {
    const splitter *splitter;
    pcre2_match_data *match;
    pcre2_match_context *limits;
    split_visitor *visit;
    void *context;
    baton_error *error;
} split_run;

/* The next match at or after `from`. When there is none, an empty one at the end. */
static bool find_match(split_run *run, const split_rule *rule, const char *text, size_t length,
                       size_t from, baton_range *found)
{
    /* A repeated group can fill the JIT's small stack; the interpreter keeps its own on the heap.
     */
    int result = PCRE2_ERROR_JIT_STACKLIMIT;
    for (uint32_t jit = 0; result == PCRE2_ERROR_JIT_STACKLIMIT; jit = PCRE2_NO_JIT)
        result = pcre2_match(rule->pattern, (PCRE2_SPTR)text, length, from,
                             PCRE2_NO_UTF_CHECK | jit, run->match, run->limits);
    const PCRE2_SIZE *offsets = pcre2_get_ovector_pointer(run->match);
    *found = (baton_range){length, length};
    if (result >= 0 && offsets[0] >= from && offsets[1] >= offsets[0])
        *found = (baton_range){offsets[0], offsets[1]};
    if (result >= PCRE2_ERROR_NOMATCH)
        return true;
    PCRE2_UCHAR reason[128];
    pcre2_get_error_message(result, reason, sizeof reason);
    return error_set(run->error, BATON_ERROR_INVALID,
                     "the model's split pattern gave up on this text: %s", (const char *)reason);
}

/* Recurses once for each rule, and no deeper. */
static bool split_piece(split_run *run, uint32_t depth, const char *text, size_t length)
{
    if (length == 0)
        return true;
    if (depth == run->splitter->count)
        return run->visit(run->context, text, length);
    const split_rule *rule = &run->splitter->rules[depth];
    size_t cut = 0;
    for (size_t from = 0; from < length;) {
        baton_range found;
        if (!find_match(run, rule, text, length, from, &found))
            return false;
        if (rule->mode != SPLIT_AFTER) {
            if (rule->mode != SPLIT_ONLY &&
                !split_piece(run, depth + 1, text + cut, found.start - cut))
                return false;
            cut = found.start;
        }
        if (rule->mode != SPLIT_BEFORE) {
            if (!split_piece(run, depth + 1, text + cut, found.end - cut))
                return false;
            cut = found.end;
        }
        from = found.end;
        int32_t skipped;
        if (found.start == found.end && from < length)
            from += utf8_decode(text + from, length - from, &skipped);
    }
    return rule->mode == SPLIT_ONLY || split_piece(run, depth + 1, text + cut, length - cut);
}

bool splitter_run(const splitter *s, const char *text, size_t length, split_visitor *visit,
                  void *context, baton_error *error)
{
    split_run run = {
        .splitter = s,
        .match = pcre2_match_data_create(1, NULL),
        .limits = pcre2_match_context_create(NULL),
        .visit = visit,
        .context = context,
        .error = error,
    };
    bool ok = (run.match && run.limits) || error_no_memory(error);
    if (ok) {
        uint64_t steps = STEPS_AT_LEAST + (uint64_t)length * STEPS_PER_BYTE;
        pcre2_set_match_limit(run.limits, (uint32_t)MIN(steps, UINT32_MAX));
        ok = split_piece(&run, 0, text, length);
    }
    pcre2_match_data_free(run.match);
    pcre2_match_context_free(run.limits);
    return ok;
}
