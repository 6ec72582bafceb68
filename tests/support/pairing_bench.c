/* Encodes frames into messages for a pairing, and counts what becomes of each. */
#include "tests/support/pairing_bench.h"

#include <string.h>

void pairing_bench_config(struct pd_config *config, const char *pairing_keys, const char *other_lines)
{
    char text[1024];
    const int length =
        snprintf(text, sizeof text,
                 "optics = { wavelength_nm = 630; sampling = 2; }; frame = { size = %d; };"
                 "channels = ( { origin = [0, 0]; }, { defocus_waves_pv = 1; origin = [%d, 0]; } );"
                 "detector = { electrons_per_count = 1; read_noise = 1; saturation = 1e6; };"
                 "estimator = { object = \"point\"; last_mode = 6; }; pairing = { %s }; %s",
                 PAIRING_SIDE_PX, strstr(pairing_keys, "split") ? PAIRING_SIDE_PX : 0, pairing_keys, other_lines);
    ck_assert_ok(pd_config_parse(config, "pairing.cfg", text, (size_t)length, &err));
}

static void count(void *listener, enum pd_counter counter, uint64_t number, const char *reason)
{
    struct pairing_bench *bench = listener;
    bench->counts[counter] += number;
    if (reason)
        snprintf(bench->reason, sizeof bench->reason, "%s", reason);
}

void pairing_bench_open(struct pairing_bench *bench, const char *pairing_keys)
{
    *bench = (struct pairing_bench){ 0 };
    pairing_bench_config(&bench->config, pairing_keys, "");
    pairing_bench_start(bench);
}

void pairing_bench_start(struct pairing_bench *bench)
{
    bench->context = (struct pairing_context){ .count = count, .listener = bench };
    ck_assert_ok(pairing_create(&bench->pairing, &bench->config, &err));
    pixel_buffer_init_spare(&bench->arrival.buffer, 0);
    pixel_buffer_init_spare(&bench->context.sum, 1);
}

void pairing_bench_close(struct pairing_bench *bench)
{
    pairing_abandon(bench->pairing, &bench->context, PD_COUNT_DROPPED_UNPAIRED, "the end");
    const uint64_t *counts = bench->counts;
    ck_assert_uint_eq(counts[PD_COUNT_RECEIVED],
                      counts[PD_COUNT_PUBLISHED] + counts[PD_COUNT_MERGED] + pd_counters_dropped(counts));
    pixel_buffer_empty(&bench->arrival.buffer);
    pairing_destroy(&bench->pairing);
    pd_config_release(&bench->config);
}

bool pairing_bench_send(struct pairing_bench *bench, const struct pd_frames_message *frames, float fill, int64_t now_ns)
{
    float pixels[PAIRING_AREA_PX];
    for (int i = 0; i < PAIRING_AREA_PX; i++)
        pixels[i] = fill;
    struct pd_message message = { .type = PD_MESSAGE_FRAMES, .frames = *frames };
    for (int i = 0; i < frames->channel_count; i++)
        if (!frames->frames[i].pixels)
            message.frames.frames[i] = (struct pd_frame){ pixels, PD_PIXEL_F32, PAIRING_SIDE_PX, PAIRING_SIDE_PX };
    struct pixel_buffer buffer = { 0 };
    size_t size = 0;
    if (pd_message_measure(&message, &size, NULL) != PD_OK || zmq_msg_init_size(&buffer.bytes, size) != 0 ||
        pd_message_encode(&message, zmq_msg_data(&buffer.bytes), size, &size, NULL) != PD_OK ||
        pd_message_decode(zmq_msg_data(&buffer.bytes), size, &message, NULL, NULL) != PD_OK)
        ck_abort_msg("the test's message cannot be sent");
    pairing_expire(bench->pairing, &bench->context, now_ns);
    const struct delivery delivery = { &message.frames, &buffer, now_ns, now_ns, 0, 0 };
    const bool is_pair = pairing_take(bench->pairing, &bench->context, &delivery, &bench->arrival);
    zmq_msg_close(&buffer.bytes);
    bench->counts[PD_COUNT_RECEIVED]++;
    bench->counts[PD_COUNT_PUBLISHED] += is_pair;
    return is_pair;
}

float first_pixel(const struct pd_pair *pair, int channel)
{
    float value;
    memcpy(&value, pair->frames[channel].pixels, sizeof value);
    return value;
}
