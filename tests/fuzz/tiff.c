/* Any file is refused with a reason, or is a TIFF whose planes can be read or are refused. */
#include <sys/mman.h>
#include <unistd.h>

#include "proto/image/tiff.h"
#include "tests/fuzz/target.h"

#define MAX_READ_PX (1 << 20)

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    const int fd = memfd_create("tiff", MFD_CLOEXEC);
    REQUIRE(fd >= 0 && write(fd, bytes, size) == (ssize_t)size);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    struct pd_tiff *tiff = NULL;
    struct pd_tiff_shape shape;
    struct pd_error why = { 0 };
    if (pd_is_tiff(path) && pd_tiff_open(&tiff, &shape, path, &why) == PD_OK) {
        const int64_t plane_count = (int64_t)shape.channel_count * shape.slice_count * shape.frame_count;
        const size_t plane_px = (size_t)shape.width_px * (size_t)shape.height_px;
        REQUIRE(plane_count >= 1 && plane_count <= (int64_t)size && plane_px >= 1);
        float *pixels = plane_px <= MAX_READ_PX ? malloc(plane_px * sizeof *pixels) : NULL;
        const int64_t planes[] = { plane_count - 1, 0, plane_count / 2 };
        for (int i = 0; pixels && i < 3; i++)
            REQUIRE(pd_tiff_read_plane(tiff, planes[i], pixels, &why) == PD_OK || why.message[0]);
        REQUIRE(pd_tiff_read_plane(tiff, plane_count, pixels, NULL) != PD_OK);
        free(pixels);
    } else {
        REQUIRE(!tiff && (why.message[0] || !pd_is_tiff(path)));
    }
    pd_tiff_close(&tiff);
    close(fd);
    return 0;
}
