/* Keeps each edge's plain values, and multiplies its field by what the step across it does. */
#include "lib/optics/edges.h"

#include <stdlib.h>
#include <string.h>

enum pd_status pd_edges_init(struct pd_edges *edges, const struct pd_segments *segments, size_t samples, int channels,
                             struct pd_error *err)
{
    *edges = (struct pd_edges){ 0 };
    if (segments->count == 0)
        return PD_OK;
    *edges = (struct pd_edges){ .segments = segments,
                                .channels = channels,
                                .edges = calloc(samples, sizeof *edges->edges),
                                .plain = calloc(samples * (size_t)(1 + channels), sizeof *edges->plain) };
    return edges->edges && edges->plain ? PD_OK : pd_fail(err, PD_ERR_NOMEM, "no memory for the segments' edges");
}

void pd_edges_free(struct pd_edges *edges)
{
    free(edges->edges);
    free(edges->plain);
    *edges = (struct pd_edges){ 0 };
}

void pd_edges_note(struct pd_edges *edges, size_t sample, double x, double y, double width, double rad_per_nm)
{
    if (!edges->segments)
        return;
    const struct pd_cover cover = pd_segments_cover(edges->segments, x, y, width);
    if (cover.count > 1)
        edges->edges[edges->count++] = (struct pd_edge){ sample, (float)rad_per_nm, cover };
}

static void apply(const struct pd_edges *edges, struct pd_optics *optics)
{
    const size_t samples = (size_t)pd_pupil_samples(&optics->shape);
    const float *plain = edges->plain;
    for (int i = 0; i < edges->count; i++) {
        const struct pd_edge *edge = &edges->edges[i];
        const pd_complex factor =
            pd_segments_edge_factor(edges->segments, &edge->cover, edges->modes_nm, edge->rad_per_nm);
        const float turn_rad = atan2f(factor.im, factor.re);
        optics->amplitude[edge->sample] = *plain++ * sqrtf(factor.re * factor.re + factor.im * factor.im);
        for (size_t channel = 0; channel < (size_t)edges->channels; channel++)
            optics->diversity_rad[channel * samples + edge->sample] = *plain++ + turn_rad;
    }
}

void pd_edges_correct(struct pd_edges *edges, struct pd_optics *optics)
{
    const size_t samples = (size_t)pd_pupil_samples(&optics->shape);
    float *plain = edges->plain;
    for (int i = 0; i < edges->count; i++) {
        *plain++ = optics->amplitude[edges->edges[i].sample];
        for (size_t channel = 0; channel < (size_t)edges->channels; channel++)
            *plain++ = optics->diversity_rad[channel * samples + edges->edges[i].sample];
    }
    apply(edges, optics);
}

bool pd_edges_follow(struct pd_edges *edges, const float *modes_nm, struct pd_optics *optics)
{
    bool has_changed = false;
    for (int i = 0; edges->count > 0 && i < pd_segments_mode_count(edges->segments); i++) {
        has_changed |= edges->modes_nm[i] != modes_nm[i];
        edges->modes_nm[i] = modes_nm[i];
    }
    if (has_changed)
        apply(edges, optics);
    return has_changed;
}
