/* Non-temporal stores, where the processor has them. */
#include "proto/shm/pixels.h"

#include <stdint.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

void pd_lane_copy_pixels(void *to, const void *from, size_t bytes)
{
    size_t done = 0;
#ifdef __SSE2__
    for (; (uintptr_t)to % sizeof(__m128i) == 0 && done + sizeof(__m128i) <= bytes; done += sizeof(__m128i))
        _mm_stream_si128((__m128i *)((char *)to + done), _mm_loadu_si128((const __m128i *)((const char *)from + done)));
    _mm_sfence();
#endif
    memcpy((char *)to + done, (const char *)from + done, bytes - done);
}
