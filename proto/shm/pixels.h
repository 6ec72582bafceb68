/* The copy of a frame into a lane. */
#ifndef PD_PROTO_SHM_PIXELS_H
#define PD_PROTO_SHM_PIXELS_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* As memcpy, but past this core's cache, as a frame grabber writes. A GPU reads pixels from there twice as fast. */
void pd_lane_copy_pixels(void *to, const void *from, size_t bytes);

#ifdef __cplusplus
}
#endif
#endif
