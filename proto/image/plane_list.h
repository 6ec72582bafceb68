/* A choice of planes, written as in ImageJ's Make Substack: "2,5,8", "3-9", "9-3" or "1-21-3", counted from 1. */
#ifndef PD_PROTO_IMAGE_PLANE_LIST_H
#define PD_PROTO_IMAGE_PLANE_LIST_H

#include <stdint.h>

#include "phasediv/error.h"

#define PD_MAX_PLANE_RANGES 64

struct pd_plane_list {
    struct pd_plane_range {
        int64_t first, step, count; /* from 0 */
    } ranges[PD_MAX_PLANE_RANGES];
    int range_count;
    int64_t count;   /* of planes; 0: there is no list */
    int64_t highest; /* from 0 */
};

enum pd_status pd_plane_list_parse(struct pd_plane_list *list, const char *text, struct pd_error *err);

/* Both count from 0, and `index` is below list->count. */
int64_t pd_plane_list_at(const struct pd_plane_list *list, int64_t index);

#endif
