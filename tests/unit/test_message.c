/* Encoding and decoding. tests/e2e/wire.py checks the same bytes against the manual. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "phasediv/message.h"
#include "proto/wire/wire.h"
#include "tests/support/suite.h"

#define ROOM_BYTES 32768
#define SIDE_LIMIT_PX 12

static unsigned seed;
static uint8_t pixels[PD_MAX_CHANNELS][SIDE_LIMIT_PX * SIDE_LIMIT_PX * 4];
static float outputs[PD_MAX_OUTPUTS];

static int draw(int limit)
{
    return rand_r(&seed) % limit;
}

static void scramble(void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)draw(256);
}
#define SCRAMBLE(field) scramble(&(field), sizeof(field))

static void draw_modes(struct pd_modes *modes, int count)
{
    if (count == 0)
        return;
    modes->basis = (uint16_t)(1 + draw(3));
    modes->count = (uint16_t)count;
    modes->first_mode = (uint16_t)(1 + draw(PD_MAX_MODE - count + 1));
    for (int i = 0; i < count; i++)
        modes->nm[i] = (float)(draw(2001) - 1000) / 7;
}

static void draw_plane(struct pd_frame *plane, enum pd_pixel_type type, int index)
{
    SCRAMBLE(pixels[index]);
    plane->pixels = pixels[index];
    plane->type = type;
    plane->width_px = 1 + draw(SIDE_LIMIT_PX);
    plane->height_px = 1 + draw(SIDE_LIMIT_PX);
}

/* Mostly two. */
static uint8_t draw_channel_count(void)
{
    return (uint8_t)(draw(2) ? PD_CHANNELS : 1 + draw(draw(2) ? 3 : PD_MAX_CHANNELS));
}

static void draw_stamp(struct pd_stamp *stamp, size_t channel_count)
{
    scramble(stamp, offsetof(struct pd_stamp, exposure_clock) + 1);
    SCRAMBLE(stamp->waited_us);
    scramble(stamp->exposures, channel_count * sizeof *stamp->exposures);
}

static void draw_frames(struct pd_frames_message *frames)
{
    const enum pd_pixel_type type = 1 + draw(3);
    frames->channel_count = draw_channel_count();
    frames->first_channel = (uint8_t)draw(PD_MAX_CHANNELS + 1 - frames->channel_count);
    for (int i = 0; i < frames->channel_count; i++) {
        draw_plane(&frames->frames[i], type, i);
        SCRAMBLE(frames->notes.exposures[i]);
    }
    scramble(&frames->notes, offsetof(struct pd_frame_notes, replayed) + 1);
    SCRAMBLE(frames->sent_ns);
    SCRAMBLE(frames->sender_id);
    SCRAMBLE(frames->notes.motion_epoch);
    SCRAMBLE(frames->notes.coadded);
    draw_modes(&frames->notes.mirror_change, draw(2) * draw(PD_MAX_MODE + 1));
}

static void draw_label(struct pd_label *label)
{
    SCRAMBLE(label->checksum);
    for (int i = draw(PD_LABEL_NAME_BYTES - 1); i >= 0; i--)
        label->name[i] = (char)(' ' + draw(224));
}

static void draw_output(struct pd_output *output, int count)
{
    draw_label(&output->reference);
    draw_label(&output->matrix);
    output->count = (uint32_t)count;
    output->takes_motion = (uint8_t)draw(2);
    output->values = outputs;
    for (int i = 0; i < count; i++)
        outputs[i] = (float)(draw(2001) - 1000) / 9;
}

static void draw_calibration(struct pd_coefficients_message *result)
{
    result->tail_rms_nm = 12.5F;
    SCRAMBLE(result->calibration.differing);
    for (int i = 0; i < PD_SLOW_COUNT; i++) {
        result->calibration.values[i] = (float)draw(100) / 7;
        result->calibration.sigmas[i] = (float)(1 + draw(100)) / 9;
    }
}

static void draw_coefficients(struct pd_coefficients_message *result)
{
    result->channel_count = draw_channel_count();
    draw_stamp(&result->stamp, result->channel_count);
    SCRAMBLE(result->skipped);
    SCRAMBLE(result->dropped);
    SCRAMBLE(result->lock);
    SCRAMBLE(result->has_tip_tilt);
    SCRAMBLE(result->iterations);
    for (int c = 0; c < result->channel_count; c++) {
        SCRAMBLE(result->saturated_px[c]);
        SCRAMBLE(result->bad_px[c]);
        SCRAMBLE(result->cosmic_px[c]);
        result->flux_counts[c] = 1e9F * (float)(1 + c);
        if (c >= PD_CHANNELS)
            result->later_registrations[c - PD_CHANNELS].shift_y_px = (float)draw(100) / 7;
    }
    result->strehl = 0.75F;
    result->halo_share = 0.125F;
    result->misfit = 1.25F;
    result->wavelength_nm = 632.8;
    snprintf(result->backend, sizeof result->backend, "fifteen letters");
    draw_modes(&result->coefficients, 1 + draw(PD_MAX_MODE));
    for (int i = 0; i < result->coefficients.count; i++)
        result->sigma_nm[i] = (float)draw(100) / 3;
    result->has_registration = (uint8_t)draw(2);
    if (result->has_registration) {
        result->shift_x_px = 0.5F;
        result->shift_y_px = -3;
        result->gain = 0.9F;
    }
    draw_modes(&result->provisional, draw(2) * result->coefficients.count);
    draw_modes(&result->dither, draw(2) * result->coefficients.count);
    if (draw(2))
        draw_label(&result->basis_file);
    if (draw(2))
        draw_output(&result->output, 1 + draw(200));
    result->has_sharpness = (uint8_t)draw(2);
    result->sharpness = result->has_sharpness ? 0.375F : 0;
    if (draw(2))
        result->motion = (struct pd_motion){ 1 + draw(6), (uint32_t)draw(1000), 1.5F, -2.5F, 80, -130, 0.625F };
    if (draw(2))
        draw_calibration(result);
}

static void draw_message(struct pd_message *message, enum pd_message_type type)
{
    memset(message, 0, sizeof *message);
    message->type = type;
    if (type == PD_MESSAGE_FRAMES) {
        draw_frames(&message->frames);
    } else if (type == PD_MESSAGE_COEFFICIENTS) {
        draw_coefficients(&message->coefficients);
    } else if (type == PD_MESSAGE_IMAGE) {
        draw_stamp(&message->image.stamp, PD_CHANNELS);
        message->image.channel_count = draw_channel_count();
        SCRAMBLE(message->image.kind);
        draw_plane(&message->image.image, 1 + draw(3), 0);
    } else {
        scramble(&message->heartbeat, offsetof(struct pd_heartbeat_message, image_rate_hz));
        scramble(message->heartbeat.counters, PD_KNOWN_COUNTERS * sizeof(uint64_t));
        message->heartbeat.image_rate_hz = 2.5F;
        message->heartbeat.preview_rate_hz = 25;
        SCRAMBLE(message->heartbeat.previews_wanted);
        snprintf(message->heartbeat.backend, sizeof message->heartbeat.backend, "cpu");
    }
}

static struct pd_frame *plane_of(struct pd_message *message, int index)
{
    if (message->type == PD_MESSAGE_FRAMES && index < message->frames.channel_count)
        return &message->frames.frames[index];
    return message->type == PD_MESSAGE_IMAGE && index == 0 ? &message->image.image : NULL;
}

static size_t plane_bytes(const struct pd_frame *plane)
{
    return (size_t)plane->width_px * plane->height_px * pd_pixel_bytes(plane->type);
}

static size_t encode(const struct pd_message *message, uint8_t *bytes)
{
    size_t size = 0;
    ck_assert_ok(pd_message_encode(message, bytes, ROOM_BYTES, &size, &err));
    return size;
}

START_TEST(every_field_survives_at_any_alignment)
{
    seed = (unsigned)_i;
    for (int round = 0; round < 200; round++) {
        struct pd_message sent, got;
        memset(&got, 0, sizeof got);
        uint8_t room[ROOM_BYTES + 8], *bytes = room + round % 8;
        draw_message(&sent, _i);
        const size_t size = encode(&sent, bytes);
        ck_assert_ok(pd_message_decode(bytes, size, &got, NULL, &err));
        for (int i = 0; plane_of(&got, i); i++) {
            struct pd_frame *plane = plane_of(&got, i);
            ck_assert_ptr_eq(plane->pixels, bytes + pd_message_plane_offset(&sent, i));
            ck_assert_uint_eq(pd_message_plane_offset(&sent, i) % 64, 0);
            ck_assert_mem_eq(plane->pixels, pixels[i], plane_bytes(plane));
            plane->pixels = pixels[i];
        }
        if (_i == PD_MESSAGE_COEFFICIENTS && got.coefficients.output.count) {
            ck_assert_mem_eq(got.coefficients.output.values, outputs, got.coefficients.output.count * sizeof(float));
            got.coefficients.output.values = outputs;
        }
        ck_assert_mem_eq((const uint8_t *)&got, (const uint8_t *)&sent, sizeof sent);
    }
}

START_TEST(no_byte_of_the_buffer_leaks_into_a_message)
{
    seed = (unsigned)_i;
    struct pd_message message;
    uint8_t clean[ROOM_BYTES] = { 0 }, dirty[ROOM_BYTES];
    memset(dirty, 0xAA, sizeof dirty);
    draw_message(&message, _i);
    const size_t size = encode(&message, clean);
    ck_assert_uint_eq(encode(&message, dirty), size);
    ck_assert_mem_eq(clean, dirty, size);
    ck_assert_uint_eq(dirty[size], 0xAA);
    ck_assert_int_eq(pd_message_encode(&message, dirty, size - 1, &(size_t){ 0 }, NULL), PD_ERR_INPUT);
}

START_TEST(every_truncation_is_short)
{
    seed = (unsigned)_i;
    struct pd_message message;
    uint8_t bytes[ROOM_BYTES];
    draw_message(&message, _i);
    for (size_t size = encode(&message, bytes); size-- > 0;) {
        enum pd_counter cause;
        ck_assert_int_eq(pd_message_decode(bytes, size, &message, &cause, NULL), PD_ERR_INPUT);
        ck_assert_int_eq(cause, PD_COUNT_DROPPED_SHORT);
    }
}

/* The copy has exactly the message's length, so that AddressSanitizer sees any read beyond it. */
START_TEST(a_damaged_message_is_refused_or_stays_within_its_bytes)
{
    seed = (unsigned)_i;
    int refused = 0;
    for (int round = 0; round < 3000; round++) {
        struct pd_message message;
        uint8_t bytes[ROOM_BYTES];
        draw_message(&message, _i);
        const uint32_t whole = (uint32_t)encode(&message, bytes), size = whole - (uint32_t)(draw(4) ? 0 : draw(64));
        memcpy(bytes + 12, &size, sizeof size);
        for (int hits = draw(6); hits > 0; hits--)
            bytes[draw(draw(2) ? 192 : (int)size)] = (uint8_t)(draw(2) ? 255 : draw(256));
        uint8_t *copy = malloc(size);
        ck_assert_ptr_nonnull(copy);
        memcpy(copy, bytes, size);
        if (pd_message_decode(copy, size, &message, NULL, NULL) != PD_OK)
            refused++;
        else
            for (int i = 0; plane_of(&message, i); i++)
                ck_assert((const uint8_t *)plane_of(&message, i)->pixels + plane_bytes(plane_of(&message, i)) <=
                          copy + size);
        free(copy);
    }
    ck_assert(refused > 300 && refused < 2700);
}

START_TEST(a_longer_header_and_unknown_blocks_are_passed_over)
{
    seed = (unsigned)_i;
    static const uint8_t unknown_block[16] = { 0xEE, 0, 0, 0, 3, 0, 0, 0, 'n', 'e', 'w' };
    struct pd_message message;
    uint8_t bytes[ROOM_BYTES], later[ROOM_BYTES], again[ROOM_BYTES];
    draw_message(&message, _i);
    const size_t size = encode(&message, bytes), header_bytes = bytes[8] + 256 * (size_t)bytes[9];
    memcpy(later, bytes, header_bytes);
    memset(later + header_bytes, 0x55, 64);
    memcpy(later + header_bytes + 64, bytes + header_bytes, size - header_bytes);
    memcpy(later + size + 64, unknown_block, sizeof unknown_block);
    const uint32_t lengths[] = { (uint32_t)header_bytes + 64, (uint32_t)(size + 64 + sizeof unknown_block) };
    memcpy(later + 8, lengths, sizeof lengths);

    ck_assert_ok(pd_message_decode(later, lengths[1], &message, NULL, &err));
    ck_assert_uint_eq(encode(&message, again), size);
    ck_assert_mem_eq(again, bytes, size);
}

static void assert_unsendable(const struct pd_message *message, const char *words)
{
    struct pd_error err;
    ck_assert_int_eq(pd_message_measure(message, &(size_t){ 0 }, &err), PD_ERR_INPUT);
    ck_assert_msg(strstr(err.message, words), "%s", err.message);
}

START_TEST(the_longest_result_has_room_and_its_output_is_checked)
{
    struct pd_error why;
    struct pd_message message;
    draw_message(&message, PD_MESSAGE_COEFFICIENTS);
    struct pd_coefficients_message *result = &message.coefficients;
    draw_modes(&result->coefficients, PD_MAX_MODE);
    draw_modes(&result->provisional, PD_MAX_MODE);
    draw_modes(&result->dither, PD_MAX_MODE);
    result->channel_count = PD_MAX_CHANNELS;
    result->grace_us = 1;
    draw_label(&result->basis_file);
    draw_output(&result->output, PD_MAX_OUTPUTS);
    result->has_registration = result->has_sharpness = 1;
    result->motion.status = PD_MOTION_VALID;
    draw_calibration(result);
    static uint8_t bytes[PD_WIRE_RESULT_BYTES(PD_MAX_OUTPUTS)];
    size_t size = 0;
    ck_assert_ok(pd_message_encode(&message, bytes, sizeof bytes, &size, &err));

    result->motion.y_px = NAN;
    assert_unsendable(&message, "image motion");
    result->calibration.values[PD_SLOW_COUNT - 1] = NAN;
    assert_unsendable(&message, "calibration");
    outputs[PD_MAX_OUTPUTS - 1] = -INFINITY;
    assert_unsendable(&message, "the output is not finite");
    result->output.matrix.name[0] = '\033';
    assert_unsendable(&message, "control character");
    result->output.count++;
    assert_unsendable(&message, "4097 outputs");

    const uint32_t one_more = PD_MAX_OUTPUTS + 1;
    memcpy(bytes + size - sizeof outputs - 136, &one_more, sizeof one_more);
    ck_assert_int_eq(pd_message_decode(bytes, size, &message, NULL, &why), PD_ERR_INPUT);
    ck_assert_ptr_nonnull(strstr(why.message, "each of its 4097 values"));
}

START_TEST(values_that_no_message_may_carry_are_refused)
{
    struct pd_message message = { 0 };
    assert_unsendable(&message, "message type 0");
    draw_message(&message, PD_MESSAGE_COEFFICIENTS);
    message.coefficients.sigma_nm[0] = NAN;
    assert_unsendable(&message, "error bars");
    message.coefficients.coefficients.count = PD_MAX_MODE + 1;
    assert_unsendable(&message, "within 1 to 503");

    message = (struct pd_message){ .type = PD_MESSAGE_FRAMES, .frames.channel_count = 2 };
    message.frames.frames[0] = (struct pd_frame){ NULL, PD_PIXEL_U8, 4, 4 };
    message.frames.frames[1] = (struct pd_frame){ NULL, PD_PIXEL_U16, 4, 4 };
    assert_unsendable(&message, "one message has one type");
    message.frames.frames[0].width_px = PD_MAX_PLANE_PX + 1;
    assert_unsendable(&message, "16385 x 4");
}

Suite *test_suite(void)
{
    Suite *suite = suite_create("message");
    TCase *tests = tcase_create("message");
    const int first = PD_MESSAGE_FRAMES, end = PD_MESSAGE_HEARTBEAT + 1;
    tcase_add_loop_test(tests, every_field_survives_at_any_alignment, first, end);
    tcase_add_loop_test(tests, no_byte_of_the_buffer_leaks_into_a_message, first, end);
    tcase_add_loop_test(tests, every_truncation_is_short, first, end);
    tcase_add_loop_test(tests, a_damaged_message_is_refused_or_stays_within_its_bytes, first, end);
    tcase_add_loop_test(tests, a_longer_header_and_unknown_blocks_are_passed_over, first, end);
    tcase_add_test(tests, the_longest_result_has_room_and_its_output_is_checked);
    tcase_add_test(tests, values_that_no_message_may_carry_are_refused);
    tcase_set_timeout(tests, 60);
    suite_add_tcase(suite, tests);
    return suite;
}
