/* The keys are those of FileSaver.getDescriptionString in ImageJ 1.x. */
#include "proto/image/imagej.h"

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* `line_start` is a line break, the key and "=". Leaves *value as it is if there is no such line. */
static bool get_number(const char *description, const char *line_start, double *value)
{
    const char *line = strstr(description, line_start);
    if (!line)
        return true;
    const char *text = line + strlen(line_start);
    char *end;
    *value = strtod(text, &end);
    return end > text && (!*end || *end == '\n' || *end == '\r') && isfinite(*value);
}

static bool get_count(const char *description, const char *line_start, int *count)
{
    double value = *count;
    if (!get_number(description, line_start, &value) || value < 1 || value > INT32_MAX || value != floor(value))
        return false;
    *count = (int)value;
    return true;
}

bool pd_imagej_parse(struct pd_imagej *imagej, const char *description)
{
    enum { STRAIGHT_LINE = 0, NO_FUNCTION = 20 };
    *imagej = (struct pd_imagej){ .image_count = 1, .channel_count = 1, .slice_count = 1, .frame_count = 1, .gain = 1 };
    if (!description || strncmp(description, "ImageJ=", strlen("ImageJ=")) != 0)
        return true;
    imagej->is_present = true;
    imagej->is_colour = strstr(description, "\n8bitcolor=true");
    double function = NO_FUNCTION;
    if (!get_count(description, "\nimages=", &imagej->image_count) ||
        !get_count(description, "\nchannels=", &imagej->channel_count) ||
        !get_count(description, "\nslices=", &imagej->slice_count) ||
        !get_count(description, "\nframes=", &imagej->frame_count) || !get_number(description, "\ncf=", &function))
        return false;
    /* Signed 16-bit pixels are stored unsigned, under the line -32768 + x. Any curve is left out, since it is the
     * stored counts that are linear in the light. */
    return function != STRAIGHT_LINE ||
           (get_number(description, "\nc0=", &imagej->offset) && get_number(description, "\nc1=", &imagej->gain));
}
