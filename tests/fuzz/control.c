/* Any bytes are refused with a reason that a reply can carry, or are a request within its limits. As a peer's stream,
 * they measure the same however they are split. */
#include <string.h>

#include "proto/control/json.h"
#include "proto/control/zmtp_meter.h"
#include "tests/fuzz/target.h"

static void meter(const uint8_t *bytes, size_t size, bool has_greeted)
{
    struct zmtp_meter whole = { .has_greeted = has_greeted }, split = whole;
    zmtp_meter_feed(&whole, bytes, size);
    for (size_t at = 0; at < size; at++)
        zmtp_meter_feed(&split, bytes + at, 1);
    REQUIRE(whole.multipart_bytes == split.multipart_bytes && whole.total_bytes == split.total_bytes &&
            whole.is_unreadable == split.is_unreadable);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    meter(bytes, size, false);
    meter(bytes, size, true);
    struct control_request request, again;
    struct pd_error why = { 0 };
    if (control_request_parse(&request, (const char *)bytes, size, &why) != PD_OK) {
        json_t *reason = json_text(why.message);
        REQUIRE(json_string_length(reason) > 0);
        json_decref(reason);
        return 0;
    }
    REQUIRE(request.average_count >= 1 && request.average_count <= CONTROL_MAX_AVERAGE);
    REQUIRE(request.timeout_s >= CONTROL_MIN_TIMEOUT_S && request.timeout_s <= CONTROL_MAX_TIMEOUT_S);
    char *text = control_request_text(&request);
    REQUIRE(text && control_request_parse(&again, text, strlen(text), NULL) == PD_OK);
    REQUIRE(again.command == request.command && again.deadline_ns == request.deadline_ns &&
            again.average_count == request.average_count && again.timeout_s == request.timeout_s &&
            again.takes_replayed == request.takes_replayed);
    free(text);
    return 0;
}
