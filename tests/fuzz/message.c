/* Any bytes are refused with a cause, or are a message that can be encoded, and that encodes the same ever after. */
#include <math.h>
#include <string.h>

#include "phasediv/message.h"
#include "tests/fuzz/target.h"

static uint8_t *encode(const struct pd_message *message, size_t *size)
{
    REQUIRE(pd_message_measure(message, size, NULL) == PD_OK);
    uint8_t *bytes = malloc(*size);
    REQUIRE(bytes && pd_message_encode(message, bytes, *size, size, NULL) == PD_OK);
    return bytes;
}

static void check_result(const struct pd_coefficients_message *result)
{
    REQUIRE(result->coefficients.count <= PD_MAX_MODE && result->output.count <= PD_MAX_OUTPUTS);
    for (int i = 0; i < result->coefficients.count; i++)
        REQUIRE(isfinite(result->coefficients.nm[i]) && isfinite(result->sigma_nm[i]));
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct pd_message message, again;
    struct pd_error why = { 0 };
    enum pd_counter cause = PD_COUNT_RECEIVED;
    if (pd_message_decode(bytes, size, &message, &cause, &why) != PD_OK) {
        REQUIRE(why.message[0] && strstr(pd_counter_name(cause), "dropped_"));
        return 0;
    }
    if (message.type == PD_MESSAGE_COEFFICIENTS)
        check_result(&message.coefficients);
    size_t first_size, second_size;
    uint8_t *first = encode(&message, &first_size);
    REQUIRE(pd_message_decode(first, first_size, &again, NULL, NULL) == PD_OK);
    uint8_t *second = encode(&again, &second_size);
    REQUIRE(first_size == second_size && memcmp(first, second, first_size) == 0);
    free(first);
    free(second);
    return 0;
}
