#include "bench/timing.h"

#include <math.h>

#include "base/numeric.h"

double timing_first_token_ms(const bench_stream *stream)
{
    const series *arrivals = &stream->arrivals_ms;
    return (arrivals->count ? arrivals->values[0] : stream->ended_ms) - stream->sent_ms;
}

double timing_prefill_rate(const bench_stream *stream)
{
    int64_t computed = stream->prompt_tokens - MAX(stream->cached_tokens, 0);
    return (double)computed * 1e3 / timing_first_token_ms(stream);
}

/* Measured from one of the stream's own pieces to another, so that it does not matter where in a
 * step the period starts. Its tokens are taken to be spread evenly over its pieces. */
static double rate_within(const bench_stream *stream, double from_ms, double to_ms)
{
    const double *times = stream->arrivals_ms.values;
    size_t first = 0, last = stream->arrivals_ms.count - 1;
    while (first < last && times[first] < from_ms)
        first++;
    while (last > first && times[last] > to_ms)
        last--;
    double piece_tokens = (double)stream->generated_tokens / (double)stream->arrivals_ms.count;
    double took_ms = times[last] - times[first];
    return took_ms > 0 ? (double)(last - first) * piece_tokens * 1e3 / took_ms : NAN;
}

double timing_decode_rate(const bench_stream *streams, size_t count)
{
    double from_ms = -INFINITY, to_ms = INFINITY, rate = 0;
    for (size_t i = 0; i < count; i++) {
        const series *arrivals = &streams[i].arrivals_ms;
        if (arrivals->count == 0)
            return NAN;
        from_ms = fmax(from_ms, arrivals->values[0]);
        to_ms = fmin(to_ms, arrivals->values[arrivals->count - 1]);
    }
    for (size_t i = 0; i < count; i++)
        rate += rate_within(&streams[i], from_ms, to_ms);
    return rate;
}

double timing_wall_ms(const bench_stream *streams, size_t count)
{
    double end_ms = -INFINITY;
    for (size_t i = 0; i < count; i++)
        end_ms = fmax(end_ms, streams[i].ended_ms);
    return end_ms - streams[0].sent_ms;
}

bool timing_add_gaps(const bench_stream *stream, double from_ms, double to_ms, series *gaps)
{
    const double *times = stream->arrivals_ms.values;
    for (size_t i = 1; i < stream->arrivals_ms.count; i++) {
        if (times[i] > from_ms && times[i - 1] < to_ms &&
            !series_add(gaps, times[i] - times[i - 1]))
            return false;
    }
    return true;
}
