/* Redraws the daemon's state and its last result in place, in as many columns as the terminal holds. */
#include "tools/cli/watch/parts.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "tools/cli/common/report.h"
#include "tools/cli/common/shown_modes.h"
#include "tools/cli/common/text.h"

#define CURSOR_HOME "\033[H"
#define CLEAR_LINE "\033[2K"
#define CLEAR_BELOW "\033[J"
#define BOLD "\033[1m"
#define DIM "\033[2m"
#define PLAIN "\033[0m"

#define MAX_COLUMNS 400
#define FIGURES_WIDTH 23 /* of a cell without its name: the index, the value, its error bar, and gaps */
#define MIN_NAME_WIDTH 12
#define MAX_NAME_WIDTH 26

struct screen {
    int columns, rows_left;
};

/* A line that would wrap or scroll the screen is cut, or left out. */
__attribute__((format(printf, 3, 4))) static void put_line(struct screen *screen, const char *style, const char *format,
                                                           ...)
{
    char text[MAX_COLUMNS + 1];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (screen->rows_left-- > 0)
        printf(CLEAR_LINE "%s%.*s" PLAIN "\n", style, screen->columns, text);
}

/* Down the first column, then down the next, in as few columns as hold them all. */
static void put_modes(struct screen *screen, const char *style, const struct pd_coefficients_message *result)
{
    const struct pd_modes *modes = &result->coefficients;
    struct shown_modes shown;
    shown_modes_list(&shown, modes->basis, modes->first_mode, modes->count, result->has_tip_tilt);
    const int count = shown.count, max_rows = screen->rows_left - 2;
    if (count < 1 || max_rows < 1)
        return;
    const int max_columns = (int)fmax(1, floor((double)screen->columns / (FIGURES_WIDTH + MIN_NAME_WIDTH)));
    const int columns = (int)fmin(max_columns, ceil((double)count / max_rows));
    const int rows = (int)fmin(max_rows, ceil((double)count / columns));
    const int name_width = (int)fmax(0, fmin(MAX_NAME_WIDTH, floor((double)screen->columns / columns) - FIGURES_WIDTH));
    for (int row = -1; row < rows; row++) {
        char line[MAX_COLUMNS + 1] = "";
        for (int column = 0; column < columns && column * rows + row < count; column++) {
            char *end = line + strlen(line);
            const size_t room = sizeof line - strlen(line);
            const struct shown_mode *cell = &shown.modes[row < 0 ? 0 : column * rows + row];
            if (row < 0)
                snprintf(end, room, "%-*s %8s %6s  ", name_width + 5,
                         order_chosen() == PD_ORDER_NOLL ? "mode" : pd_orders[order_chosen()].title, shown.unit, "+/-");
            else
                snprintf(end, room, "%-4s %-*.*s %8.12s %6.12s  ", cell->text.index, name_width, name_width,
                         cell->text.name, coefficient_text(modes->basis, cell->scale * modes->nm[cell->slot]).text,
                         coefficient_text(modes->basis, cell->scale * result->sigma_nm[cell->slot]).text);
        }
        put_line(screen, style, "%s", line);
    }
    if (rows * columns < count)
        put_line(screen, style, "(%d more modes need a larger window)", count - rows * columns);
}

static void put_result(struct screen *screen, const struct live_view *view)
{
    const struct pd_coefficients_message *result = view->result;
    const char *style = view->stale ? DIM : "";
    double variance_nm2 = 0;
    for (int i = 0; i < result->coefficients.count; i++)
        if (result->coefficients.first_mode + i >= 4)
            variance_nm2 += (double)result->coefficients.nm[i] * result->coefficients.nm[i];
    char size[48];
    snprintf(size, sizeof size, result->coefficients.basis > PD_BASIS_FILE ? "norm %.3g" : "%.1f nm RMS",
             sqrt(variance_nm2));
    if (view->stale)
        put_line(screen, BOLD, "STALE: the result below is %.0f s old", (double)view->result_age_ns / 1e9);
    put_line(screen, style, "result %" PRIu64 "%s: %s, %s, %s, misfit %.2f, latency %s", result->stamp.sequence,
             result->stamp.replayed ? " (replayed)" : "", result->stamp.valid ? "valid" : "INVALID",
             pd_lock_name(result->lock), size, result->misfit, duration_text(report_latency_ns(result)).text);
    for (int bit = 0; pd_flag_text(bit); bit++)
        if (result->stamp.flags >> bit & 1)
            put_line(screen, style, "  %s: %s", pd_flag_text(bit)->name, pd_flag_text(bit)->meaning);
    for (enum image_metric metric = 0; metric < IMAGE_METRICS; metric++) {
        const struct text_line line = metric_text(result, metric);
        if (line.text[0])
            put_line(screen, style, "%s", line.text);
    }
    for (enum result_remark remark = 0; remark < RESULT_REMARKS; remark++) {
        const struct text_line line = remark_text(result, remark);
        if (line.text[0])
            put_line(screen, style, "%s", line.text);
    }
    put_line(screen, "", "%s", "");
    if (result->stamp.valid)
        put_modes(screen, style, result);
}

void live_table_draw(const struct live_view *view)
{
    struct winsize size = { 0 };
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || !size.ws_col || !size.ws_row)
        size = (struct winsize){ .ws_row = 24, .ws_col = 80 };
    struct screen screen = { size.ws_col < MAX_COLUMNS ? size.ws_col : MAX_COLUMNS, size.ws_row - 1 };
    fputs(CURSOR_HOME, stdout);
    put_line(&screen, BOLD, "%s", view->status);
    if (view->daemon) {
        const uint64_t *counts = view->daemon->counters;
        put_line(&screen, "",
                 "%s: %" PRIu64 " published (%" PRIu64 " invalid, %" PRIu64 " late), %" PRIu64 " skipped, %" PRIu64
                 " dropped",
                 view->daemon->backend, counts[PD_COUNT_PUBLISHED], counts[PD_COUNT_INVALID], counts[PD_COUNT_LATE],
                 counts[PD_COUNT_SKIPPED], pd_counters_dropped(counts));
    }
    if (view->result)
        put_result(&screen, view);
    fputs(CLEAR_BELOW, stdout);
    fflush(stdout);
}
