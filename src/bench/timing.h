/* Figures from the times at which streams' output arrived. Each is NaN when the streams do not
 * show it. Unless it says otherwise, a function takes only streams that have ended. */
#pragma once

#include "bench/client.h"

/* From sending to the first output, or to the end if there was none. */
double timing_first_token_ms(const bench_stream *stream);
/* Prompt tokens a second, of those that were not cached. */
double timing_prefill_rate(const bench_stream *stream);
/* Tokens a second over all the streams, while every one of them was generating. */
double timing_decode_rate(const bench_stream *streams, size_t count);
/* From the first request to the last end. */
double timing_wall_ms(const bench_stream *streams, size_t count);
/* Adds the times between pieces of output that reach into this period. The stream may be open. */
bool timing_add_gaps(const bench_stream *stream, double from_ms, double to_ms, series *gaps);
