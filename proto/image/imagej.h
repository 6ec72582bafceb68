/* What ImageJ says of a stack in a TIFF's first ImageDescription: lines of key=value, after one of "ImageJ=version". */
#ifndef PD_PROTO_IMAGE_IMAGEJ_H
#define PD_PROTO_IMAGE_IMAGEJ_H

#include <stdbool.h>

struct pd_imagej {
    bool is_present;
    int image_count;
    int channel_count, slice_count, frame_count; /* planes run through channels first, and through frames last */
    bool is_colour;                              /* the pixels index a palette, and are not counts under a LUT */
    double offset, gain;                         /* ImageJ shows offset + gain * the stored integer */
};

/* `description` may be NULL or another program's, which gives one uncalibrated image. False if a number is damaged. */
bool pd_imagej_parse(struct pd_imagej *imagej, const char *description);

#endif
