#include "compute/ops/clip.h"

#include "base/elementary.h"
#include "base/numeric.h"

#define OP_STRUCT clip_op

static const op_field fields[] = {
    NUMBER_FIELD(value), NUMBER_FIELD(heads),  POINTER_FIELD(ROLE_FLOATS, scales),
    NUMBER_FIELD(limit), NUMBER_FIELD(growth), NUMBER_FIELD(growth_start),
};

float clip_growth(const clip_op *clip, uint32_t position)
{
    if (clip->growth == 0 || position < clip->growth_start)
        return 1;
    return (float)(1 + clip->growth * log_f64((position + 1.0) / clip->growth_start));
}

const op_declaration clip_declaration = {fields, .field_count = COUNT_OF(fields)};
