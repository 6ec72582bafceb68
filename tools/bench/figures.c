/* Percentiles and histograms of times as JSON, and aligned tables and bar charts printed from JSON. */
#include "tools/bench/figures.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

#define MAX_COLUMNS 20
#define BAR_WIDTH 50

json_t *figure_number(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

static double percentile_us(const struct latency *times, double fraction, int64_t min_count)
{
    return times->count >= min_count ? (double)latency_percentile_ns(times, fraction) / 1e3 : NAN;
}

double figure_median_us(const struct latency *times)
{
    return percentile_us(times, 0.5, 1);
}

json_t *figure_times(const struct latency *times)
{
    return json_pack("{sI so so so so}", "count", (json_int_t)times->count, "median_us",
                     figure_number(figure_median_us(times)), "p99_us", figure_number(percentile_us(times, 0.99, 100)),
                     "p999_us", figure_number(percentile_us(times, 0.999, 1000)), "max_us",
                     figure_number(percentile_us(times, 1, 1)));
}

json_t *figure_histogram(const struct latency *times)
{
    static const int steps[] = { 100, 125, 160, 200, 250, 320, 400, 500, 630, 800 };
    json_t *bins = json_array();
    int64_t counted = 0, from_ns = 0;
    for (int64_t decade = 1; counted < times->count; decade *= 10) {
        for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
            const int64_t to_ns = steps[i] * decade, within = latency_count_within(times, to_ns);
            if (within > counted)
                json_array_append_new(bins, json_pack("{sf sf sI}", "from_us", (double)from_ns / 1e3, "to_us",
                                                      (double)to_ns / 1e3, "count", (json_int_t)(within - counted)));
            counted = within;
            from_ns = to_ns;
        }
    }
    return bins;
}

json_t *figure_rows(json_t *figures, const char *name)
{
    json_object_set_new(figures, name, json_array());
    return json_object_get(figures, name);
}

static const json_t *find(const json_t *figures, const char *path)
{
    const size_t length = strcspn(path, ".");
    const json_t *member = json_object_getn(figures, path, length);
    return path[length] ? find(member, path + length + 1) : member;
}

double figure_at(const json_t *figures, const char *path)
{
    const json_t *value = find(figures, path);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

struct cell {
    char text[96];
};

/* A real has three figures, or all of those before its point. */
static struct cell cell_of(const json_t *value)
{
    struct cell cell = { "-" };
    const double number = json_number_value(value);
    if (json_is_string(value))
        snprintf(cell.text, sizeof cell.text, "%s", json_string_value(value));
    else if (json_is_boolean(value))
        snprintf(cell.text, sizeof cell.text, "%s", json_is_true(value) ? "yes" : "no");
    else if (json_is_number(value))
        snprintf(cell.text, sizeof cell.text, json_is_integer(value) || fabs(number) >= 100 ? "%.0f" : "%.3g", number);
    return cell;
}

void figure_print_table(const char *title, const struct column *columns, const json_t *rows)
{
    const size_t row_count = json_array_size(rows);
    if (row_count == 0)
        return;
    int widths[MAX_COLUMNS] = { 0 }, count = 0; /* negative for text, which is set to the left */
    for (; count < MAX_COLUMNS && columns[count].heading; count++) {
        size_t width = strlen(columns[count].heading);
        bool is_text = false;
        for (size_t row = 0; row < row_count; row++) {
            const json_t *value = find(json_array_get(rows, row), columns[count].path);
            const struct cell cell = cell_of(value);
            width = strlen(cell.text) > width ? strlen(cell.text) : width;
            is_text |= json_is_string(value);
        }
        widths[count] = !is_text ? (int)width : columns[count + 1].heading ? -(int)width : 0;
    }
    printf("\n%s\n", title);
    for (int i = 0; i < count; i++)
        printf("  %*s", widths[i], columns[i].heading);
    putchar('\n');
    for (size_t row = 0; row < row_count; row++) {
        for (int i = 0; i < count; i++)
            printf("  %*s", widths[i], cell_of(find(json_array_get(rows, row), columns[i].path)).text);
        putchar('\n');
    }
    fflush(stdout);
}

void figure_print_histogram(const char *title, const json_t *bins)
{
    double max_count = 0;
    for (size_t i = 0; i < json_array_size(bins); i++)
        max_count = fmax(max_count, figure_at(json_array_get(bins, i), "count"));
    if (max_count == 0)
        return;
    printf("\n%s\n", title);
    for (size_t i = 0; i < json_array_size(bins); i++) {
        const json_t *bin = json_array_get(bins, i);
        const double count = figure_at(bin, "count");
        printf("  %7g to %-7g %6.0f  ", figure_at(bin, "from_us"), figure_at(bin, "to_us"), count);
        for (int mark = 0; mark < (int)ceil(BAR_WIDTH * count / max_count); mark++)
            putchar('#');
        putchar('\n');
    }
}
