#include "hub/local_models.h"

#include <stdlib.h>
#include <strings.h>

#include "base/buffer.h"

bool local_models_add(local_models *models, const local_model *item, baton_error *error)
{
    if (!array_reserve(&models->items, &models->capacity, models->count + 1, sizeof *item))
        return error_no_memory(error);
    models->items[models->count++] = *item;
    return true;
}

static int compare_names(const void *a, const void *b)
{
    return strcasecmp(((const local_model *)a)->name, ((const local_model *)b)->name);
}

void local_models_sort(local_models *models)
{
    if (models->count > 0)
        qsort(models->items, models->count, sizeof *models->items, compare_names);
}

void local_models_free(local_models *models)
{
    free(models->items);
}
