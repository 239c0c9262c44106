#include "compute/rollback.h"

rollback_plan rollback_plan_of(const step_span *span)
{
    uint32_t start = span->position - span->accepted;
    uint32_t places = span->accepted + span->rows;
    return (rollback_plan){.starts_empty = start == 0,
                           .replayed = span->accepted,
                           .cuts = {.places = places,
                                    .firm = places - span->guessed,
                                    .saved = span->save_at ? span->save_at - start : 0}};
}

bool rollback_next(rollback_cuts cuts, rollback_segment *segment)
{
    uint32_t first = segment->end;
    uint32_t end = first < cuts.saved ? cuts.saved : first < cuts.firm ? cuts.firm : cuts.places;
    *segment = (rollback_segment){first, end, .is_guess = first >= cuts.firm,
                                  .then_saves = end == cuts.saved, .then_keeps = end == cuts.firm};
    return first < end;
}
