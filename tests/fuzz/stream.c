/* Any header is refused with a reason, or gives a layout whose parts lie in order within the file. */
#include <semaphore.h>
#include <string.h>

#include "tests/fuzz/target.h"
#include "tools/bridges/common/stream_layout.h"

static void check(const struct stream_header *header, size_t file_bytes)
{
    struct stream_layout layout;
    struct pd_error why = { 0 };
    if (stream_parse(&layout, header, file_bytes, &why) != PD_OK) {
        REQUIRE(why.message[0]);
        return;
    }
    const struct stream_shape *shape = &layout.shape;
    const double slices = shape->slice_count, semaphores = layout.semaphore_count;
    const double pixel_bytes = slices * shape->width * shape->height * (double)stream_type_bytes(shape->type);
    REQUIRE(pixel_bytes >= 1 && pixel_bytes == slices * (double)layout.slice_bytes && layout.pixels >= sizeof *header);
    REQUIRE((double)layout.pixels + pixel_bytes <= (double)layout.keywords);
    REQUIRE(layout.keywords + (size_t)layout.keyword_count * STREAM_KEYWORD_BYTES <= layout.semaphores);
    REQUIRE((double)layout.semaphores + (semaphores + 1) * sizeof(sem_t) <= (double)layout.readers);
    REQUIRE((double)layout.readers + 4 * semaphores <= (double)layout.writers);
    REQUIRE((double)layout.writers + 4 * semaphores <= (double)file_bytes);
    REQUIRE(!layout.slice_times || (double)layout.slice_times + 40 * slices <= (double)file_bytes);
    REQUIRE((layout.pixels | layout.semaphores | layout.readers | layout.slice_times) % 8 == 0);
}

/* Also in a file of the size that it implies, which chance would seldom find. */
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct stream_header header = { 0 };
    struct stream_layout implied;
    memcpy(&header, bytes, size < sizeof header ? size : sizeof header);
    check(&header, size);
    if (stream_lay_out(&implied, &header, sizeof header, NULL) == PD_OK)
        check(&header, implied.file_bytes);
    return 0;
}
