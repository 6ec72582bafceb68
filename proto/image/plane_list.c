/* Parses a list of planes into ranges, so that its memory does not depend on how many it names. */
#include "proto/image/plane_list.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* Takes a number, with any spaces round it. */
static bool take_number(const char **at, int64_t *value)
{
    *at += strspn(*at, " ");
    if (!isdigit((unsigned char)**at))
        return false;
    char *end;
    *value = strtoll(*at, &end, 10);
    *at = end + strspn(end, " ");
    return *value >= 1 && *value <= INT32_MAX;
}

static bool take_mark(const char **at, char mark)
{
    const bool is_there = **at == mark;
    *at += is_there;
    return is_there;
}

static bool take_range(const char **at, struct pd_plane_range *range)
{
    int64_t first, step = 1;
    if (!take_number(at, &first))
        return false;
    int64_t last = first;
    if (take_mark(at, '-') && !(take_number(at, &last) && (!take_mark(at, '-') || take_number(at, &step))))
        return false;
    *range = (struct pd_plane_range){ first - 1, last < first ? -step : step, llabs(last - first) / step + 1 };
    return true;
}

enum pd_status pd_plane_list_parse(struct pd_plane_list *list, const char *text, struct pd_error *err)
{
    *list = (struct pd_plane_list){ 0 };
    const char *at = text;
    do {
        if (list->range_count == PD_MAX_PLANE_RANGES)
            return pd_fail(err, PD_ERR_INPUT, "it has more than %d entries; join them in ranges, such as 3-9 or 1-21-3",
                           PD_MAX_PLANE_RANGES);
        struct pd_plane_range *range = &list->ranges[list->range_count++];
        if (!take_range(&at, range) || (*at && *at != ','))
            return pd_fail(
                err, PD_ERR_INPUT,
                "'%.100s' is no list of planes; count them from 1, and write 2,5,8, or 3-9, or 1-21-3 for every third",
                text);
        const int64_t highest = range->first + (range->step > 0 ? range->step * (range->count - 1) : 0);
        list->highest = highest > list->highest ? highest : list->highest;
        list->count += range->count;
    } while (take_mark(&at, ','));
    return PD_OK;
}

int64_t pd_plane_list_at(const struct pd_plane_list *list, int64_t index)
{
    const struct pd_plane_range *range = list->ranges;
    for (; index >= range->count; range++)
        index -= range->count;
    return range->first + index * range->step;
}
