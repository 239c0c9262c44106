#include "hub/local_models.h"

#include <stdlib.h>
#include <strings.h>

#include "base/buffer.h"

bool stored_add(stored_models *models, const stored_model *item, baton_error *error)
{
    if (!array_reserve(&models->items, &models->capacity, models->count + 1, sizeof *item))
        return error_no_memory(error);
    models->items[models->count++] = *item;
    return true;
}

static int compare_names(const void *a, const void *b)
{
    return strcasecmp(((const stored_model *)a)->name, ((const stored_model *)b)->name);
}

void stored_sort(stored_models *models)
{
    if (models->count > 0)
        qsort(models->items, models->count, sizeof *models->items, compare_names);
}

void stored_free(stored_models *models)
{
    free(models->items);
}
