/* An encoder's input: one text or a pair, cut to a length, with special tokens around them. */
#include "text/tokenizer/description.h"

#include <string.h>

#include "base/numeric.h"

bool tokenizer_has_pairs(const tokenizer *t)
{
    return t->pair.exists;
}

size_t tokenizer_frame_size(const tokenizer *t, bool is_pair)
{
    return is_pair ? t->pair.opening.count + t->pair.middle.count + t->pair.closing.count
                   : t->opening.count + t->closing.count;
}

/* The longer text loses first. When both are cut, it keeps any odd token. */
static void share_room(size_t *first, size_t *second, size_t room)
{
    size_t *shorter = *first > *second ? second : first;
    size_t *longer = *first > *second ? first : second;
    *shorter = MIN(*shorter, room / 2);
    *longer = MIN(*longer, room - *shorter);
}

static size_t put(baton_token *out, size_t at, const baton_token *tokens, size_t count)
{
    for (size_t i = 0; i < count; i++)
        out[at++] = tokens[i];
    return at;
}

static bool has_tokens_at(token_run run, size_t at, const baton_token *tokens, size_t count)
{
    return count == 0 || memcmp(run.tokens + at, tokens, count * sizeof *tokens) == 0;
}

bool tokenizer_unframe(const tokenizer *t, token_run *run)
{
    size_t size = tokenizer_frame_size(t, false);
    if (size == 0 || run->count < size ||
        !has_tokens_at(*run, 0, t->opening.tokens, t->opening.count) ||
        !has_tokens_at(*run, run->count - t->closing.count, t->closing.tokens, t->closing.count))
        return false;
    *run = (token_run){run->tokens + t->opening.count, run->count - size};
    return true;
}

token_run token_run_cut(token_run run, size_t most, bool at_start)
{
    if (run.count <= most)
        return run;
    return (token_run){run.tokens + (at_start ? run.count - most : 0), most};
}

framed_input pair_runs_frame(const pair_runs *frame, token_run first, token_run second,
                             size_t limit, bool cut_start, baton_token *out)
{
    size_t first_count = first.count, second_count = second.count;
    share_room(&first_count, &second_count,
               limit - frame->opening.count - frame->middle.count - frame->closing.count);
    size_t at = put(out, 0, frame->opening.tokens, frame->opening.count);
    size_t middle = put(out, at, token_run_cut(first, first_count, cut_start).tokens, first_count);
    at = put(out, middle, frame->middle.tokens, frame->middle.count);
    at = put(out, at, token_run_cut(second, second_count, cut_start).tokens, second_count);
    return (framed_input){put(out, at, frame->closing.tokens, frame->closing.count), middle};
}

framed_input tokenizer_frame(const tokenizer *t, token_run first, const token_run *second,
                             size_t limit, bool cut_start, baton_token *out)
{
    if (!second) {
        first = token_run_cut(first, limit - tokenizer_frame_size(t, false), cut_start);
        size_t at = put(out, 0, t->opening.tokens, t->opening.count);
        at = put(out, at, first.tokens, first.count);
        return (framed_input){put(out, at, t->closing.tokens, t->closing.count), 0};
    }
    const pair_frame *pair = &t->pair;
    pair_runs frame = {{pair->opening.tokens, pair->opening.count},
                       {pair->middle.tokens, pair->middle.count},
                       {pair->closing.tokens, pair->closing.count}};
    framed_input input = pair_runs_frame(&frame, first, *second, limit, cut_start, out);
    input.second_start = pair->is_typed ? input.second_start + pair->middle_of_first : 0;
    return input;
}
