/* The plan of every small span, against what its fields say in positions. */
#include "compute/rollback.h"
#include "support/testing.h"

#define MOST 5

static void check_span(step_span span)
{
    rollback_plan plan = rollback_plan_of(&span);
    uint32_t reached = span.position - span.accepted; /* The positions that the state has seen. */
    uint32_t last_firm = span.position + span.rows - span.guessed;
    assert_int_equal(plan.starts_empty, reached == 0);
    assert_int_equal(plan.replayed, span.accepted);
    uint32_t segments = 0;
    uint32_t kept = 0;
    uint32_t saved = 0;
    uint32_t place = 0;
    for (rollback_segment at = {0}; rollback_next(plan.cuts, &at); segments++) {
        assert_true(at.first == place && at.end > place);
        place = at.end;
        assert_int_equal(at.is_guess, reached >= last_firm);
        reached += at.end - at.first;
        assert_int_equal(at.is_guess, reached > last_firm);
        kept += at.then_keeps ? reached : 0;
        saved += at.then_saves ? reached : 0;
    }
    assert_int_equal(reached, span.position + span.rows);
    assert_int_equal(kept, last_firm);
    assert_int_equal(saved, span.save_at);
    assert_int_equal(segments,
                     1 + (span.guessed > 0) + (span.save_at > 0 && span.save_at < last_firm));
    assert_in_range(segments, 1, ROLLBACK_MAX_SEGMENTS);
}

static void check_guesses_and_checkpoints(step_span span)
{
    for (span.guessed = 0; span.guessed < span.rows; span.guessed++) {
        span.save_at = 0;
        check_span(span);
        for (span.save_at = span.position - span.accepted + 1;
             span.save_at <= span.position + span.rows - span.guessed; span.save_at++)
            check_span(span);
    }
}

static void segments_end_only_where_the_state_is_wanted(void **state)
{
    (void)state;
    for (uint32_t position = 0; position <= MOST; position++) {
        for (uint32_t accepted = 0; accepted <= position; accepted++) {
            for (uint32_t rows = 1; rows <= MOST; rows++)
                check_guesses_and_checkpoints(
                    (step_span){.position = position, .rows = rows, .accepted = accepted});
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(segments_end_only_where_the_state_is_wanted)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
