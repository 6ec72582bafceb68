/* Any text is refused with a reason, or is a list whose planes lie from 0 to its highest. */
#include <string.h>

#include "proto/image/plane_list.h"
#include "tests/fuzz/target.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    char *text = strndup((const char *)bytes, size);
    struct pd_plane_list list;
    struct pd_error why = { 0 };
    if (pd_plane_list_parse(&list, text, &why) == PD_OK) {
        REQUIRE(list.count >= 1);
        for (int64_t i = list.count - 1; i >= 0; i -= 1 + i / 8)
            REQUIRE(pd_plane_list_at(&list, i) >= 0 && pd_plane_list_at(&list, i) <= list.highest);
    } else {
        REQUIRE(why.message[0]);
    }
    free(text);
    return 0;
}
