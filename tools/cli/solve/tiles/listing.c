/* Prints a pair's tiles on standard output: a table with a row each, or a JSON line each. */
#include "tools/cli/solve/tiles/parts.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "tools/cli/common/command.h"
#include "tools/cli/common/shown_modes.h"

#define FIRST_SHOWN_MODE 4 /* a scene has no tip and tilt */

static enum pd_status print_json(const struct listing *listing, int64_t pair, const struct tile_grid *grid,
                                 const struct tile *tile, struct pd_error *err)
{
    const struct report_context context = {
        .pair = pair,
        .backend = listing->instrument->backend.name,
        .wavelength_nm = listing->instrument->config.settings.wavelength_nm,
        .config = &listing->instrument->config,
        .fields = json_pack("{s{sisisfsfsi}so}", "tile", "column", tile->place[AXIS_X], "row", tile->place[AXIS_Y],
                            "x_px", tile_centre_px(grid, tile, AXIS_X), "y_px", tile_centre_px(grid, tile, AXIS_Y),
                            "size_px", grid->tile_px, "files", pair_source_json_paths(listing->source)),
    };
    return report_print(listing->report, &tile->result, &context, err);
}

static void print_row(const struct tile_grid *grid, const struct tile *tile, const struct shown_modes *shown)
{
    const struct pd_result *result = &tile->result;
    printf("%8.1f %8.1f", tile_centre_px(grid, tile, AXIS_X), tile_centre_px(grid, tile, AXIS_Y));
    if (result->valid) {
        const int first = FIRST_SHOWN_MODE - result->first_mode;
        double total_nm = 0, error_nm = 0;
        for (int i = first; i < result->mode_count; i++) {
            total_nm = hypot(total_nm, result->coefficients_nm[i]);
            error_nm = hypot(error_nm, result->sigma_nm[i]);
        }
        printf(" %6.2f %6.1f %5.1f", result->misfit, total_nm, error_nm);
        for (int i = 0; i < shown->count; i++)
            printf(" %6.1f", shown->modes[i].scale * result->coefficients_nm[shown->modes[i].slot]);
    } else {
        printf("  INVALID");
    }
    for (int bit = 0; pd_flag_text(bit); bit++)
        if (result->flags >> bit & 1)
            printf(" %s", pd_flag_text(bit)->name);
    putchar('\n');
}

static void print_table(const struct listing *listing, int64_t pair, const struct tile_grid *grid)
{
    const struct pd_config *config = &listing->instrument->config;
    struct shown_modes shown;
    shown_modes_list(&shown, pd_config_basis(config), PD_FIRST_MODE, config->settings.last_mode - PD_FIRST_MODE + 1,
                     false);
    printf("%spair %" PRId64 ": %d x %d tiles of %d px over %d x %d px, in %s, backend %s\n", pair ? "\n" : "", pair,
           grid->counts[AXIS_X], grid->counts[AXIS_Y], grid->tile_px, grid->field_px[AXIS_X], grid->field_px[AXIS_Y],
           shown.unit, listing->instrument->backend.name);
    printf("%8s %8s %6s %6s %5s", "x", "y", "misfit", "total", "+/-");
    for (int i = 0; i < shown.count; i++)
        printf(" %6s", shown.modes[i].text.index);
    putchar('\n');
    uint32_t flags = 0;
    for (int i = 0; i < grid->tile_count; i++) {
        print_row(grid, &grid->tiles[i], &shown);
        flags |= grid->tiles[i].result.flags;
    }
    for (int bit = 0; pd_flag_text(bit); bit++)
        if (flags >> bit & 1)
            printf("  %s: %s\n", pd_flag_text(bit)->name, pd_flag_text(bit)->meaning);
}

enum pd_status listing_print(const struct listing *listing, int64_t pair, const struct tile_grid *grid,
                             const char *summary, struct pd_error *err)
{
    if (listing->report->json) {
        for (int i = 0; i < grid->tile_count; i++)
            PD_TRY(print_json(listing, pair, grid, &grid->tiles[i], err));
        command_note("pair %" PRId64 ": %s", pair, summary);
        return PD_OK;
    }
    print_table(listing, pair, grid);
    puts(summary);
    for (int i = 0; i < grid->tile_count && !listing->report->warned_of_swap; i++) {
        listing->report->warned_of_swap = grid->tiles[i].result.flags & PD_FLAG_CHANNELS_SWAPPED;
        if (listing->report->warned_of_swap)
            command_warn("in pair %" PRId64 " the channels may be swapped: check the order of the frames", pair);
    }
    if (fflush(stdout) != 0 || ferror(stdout))
        return pd_fail(err, PD_ERR_SYSTEM, "cannot write to standard output: %s", strerror(errno));
    return PD_OK;
}
