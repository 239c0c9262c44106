#include "bench/series.h"

#include <math.h>
#include <stdlib.h>

#include "base/buffer.h"

bool series_add(series *list, double value)
{
    if (!array_reserve(&list->values, &list->capacity, list->count + 1, sizeof value))
        return false;
    list->values[list->count++] = value;
    return true;
}

static int compare_values(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

series_summary series_summarise(series *list)
{
    if (list->count == 0)
        return (series_summary){NAN, NAN, NAN, NAN};
    qsort(list->values, list->count, sizeof *list->values, compare_values);
    size_t last = list->count - 1;
    double median = (list->values[last / 2] + list->values[list->count / 2]) / 2;
    double range = list->values[last] - list->values[0];
    return (series_summary){median, list->values[0], list->values[last],
                            range > 0 ? range / median : 0};
}

void series_free(series *list)
{
    free(list->values);
    *list = (series){0};
}
