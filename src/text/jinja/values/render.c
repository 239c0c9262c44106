#include "text/jinja/values/render.h"

#include "base/numeric.h"

void render_review(render *run)
{
    static const char unwanted[] = "the render was cancelled";
    if (run->steps > run->most_steps)
        render_fail(run, "rendering takes more than %zu steps", run->most_steps);
    if (run->wanted && !run->wanted(run->wanted_context))
        guard_stop(&run->guard, BATON_ERROR_UNAVAILABLE, unwanted, sizeof unwanted - 1);
    run->review_at_steps = MIN(run->steps + REVIEW_STEPS, run->most_steps);
}
