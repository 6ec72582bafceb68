/* ImageStreamIO streams against the library's own samples and a racing writer, and the loop's limits. */
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels/math/random.h"
#include "phasediv/clock.h"
#include "tests/support/suite.h"
#include "tools/bridges/common/stream.h"
#include "tools/bridges/loop/limits.h"

static char folder[64], path[128];
static struct stream writer, reader;

static void make_folder(void)
{
    ck_assert_ptr_nonnull(mkdtemp(strcpy(folder, "/tmp/phasediv-streams-XXXXXX")));
    snprintf(path, sizeof path, "%s/test.im.shm", folder);
}

static void remove_folder(void)
{
    stream_close(&writer);
    stream_close(&reader);
    unlink(path);
    ck_assert_int_eq(rmdir(folder), 0);
}

static const struct sample {
    const char *name;
    struct stream_shape shape;
    int count, slice;
    float first, step;
} samples[] = {
    { "camera", { STREAM_U16, 24, 16, 1, false }, 3, 0, 2000, 1 },
    { "modes", { STREAM_F32, 35, 1, 1, false }, 1, 0, 0, 0.5f },
    { "ring", { STREAM_I16, 24, 16, 4, true }, 6, 1, 5000, 1 },
};

static FILE *open_sample(const char *name)
{
    char sample_path[PATH_MAX];
    const char *shared = getenv("PHASEDIV_SHARED");
    snprintf(sample_path, sizeof sample_path, "%s/streams/%s.im.shm", shared ? shared : "../shared", name);
    return fopen(sample_path, "rb");
}

START_TEST(the_librarys_samples_are_read_and_ours_are_laid_out_alike)
{
    const struct sample *sample = &samples[_i];
    char bytes[8192];
    FILE *from = open_sample(sample->name), *to = fopen(path, "wb");
    const size_t size = fread(bytes, 1, sizeof bytes, from);
    ck_assert_uint_eq(fwrite(bytes, 1, size, to), size);
    fclose(from);
    fclose(to);
    struct stream_mark mark;
    float values[24 * 16];
    ck_assert_ok(stream_open(&reader, path, &err));
    ck_assert(stream_look(&reader, &mark) && !stream_was_made_here(&reader));
    ck_assert(mark.count == (uint64_t)sample->count && mark.slice == sample->slice);
    ck_assert_int_eq(stream_slice_values(&reader), (intmax_t)sample->shape.width * sample->shape.height);
    stream_convert(&reader, mark.slice, values);
    for (int i = 0; i < stream_slice_values(&reader); i++)
        ck_assert_float_eq(values[i], sample->first + sample->step * (float)i);

    ck_assert_ok(stream_create(&writer, path, sample->shape, &err));
    ck_assert(!stream_is_current(&reader));
    ck_assert_mem_eq(&writer.header->size, &reader.header->size, 2 * sizeof(uint32_t));
    ck_assert_uint_eq(writer.header->element_count, reader.header->element_count);
    ck_assert_uint_eq(writer.header->pixel_bytes, reader.header->pixel_bytes);
    ck_assert_uint_eq(writer.layout.file_bytes - writer.layout.semaphores, size - reader.layout.semaphores);
}
END_TEST

enum { SIDE = 64, WRITES = 4000 };

static void *write_frames(void *unused)
{
    for (int n = 1; n <= WRITES; n++) {
        float *pixels = stream_begin(&writer);
        for (int i = 0; i < SIDE * SIDE; i++)
            pixels[i] = (float)n;
        stream_end(&writer, 0);
    }
    return unused;
}

/* The two have a mapping each, as two processes do. */
START_TEST(a_frame_that_is_kept_is_whole_and_has_its_own_count)
{
    ck_assert_ok(stream_create(&writer, path, (struct stream_shape){ STREAM_F32, SIDE, SIDE, _i + 1, _i > 0 }, &err));
    ck_assert_ok(stream_open(&reader, path, &err));
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, write_frames, NULL), 0);
    int wrong_count = 0;
    for (uint64_t kept = 0; kept < WRITES;) {
        struct stream_mark mark;
        static float values[SIDE * SIDE];
        if (!stream_look(&reader, &mark))
            continue;
        stream_convert(&reader, mark.slice, values);
        if (!stream_is_intact(&reader, &mark))
            continue;
        kept = mark.count;
        for (int i = 0; i < SIDE * SIDE; i += SIDE - 1)
            wrong_count += values[i] != (float)kept;
    }
    pthread_join(thread, NULL);
    ck_assert_int_eq(wrong_count, 0);

    struct stream_mark mark;
    ck_assert(stream_look(&reader, &mark));
    for (int n = 1; n <= 4; n++) {
        stream_begin(&writer);
        ck_assert(stream_is_intact(&reader, &mark) == (n < _i));
        stream_end(&writer, 0);
    }
}
END_TEST

START_TEST(a_file_that_is_cut_short_during_a_copy_spoils_only_that_copy)
{
    ck_assert_ok(stream_create(&reader, path, (struct stream_shape){ STREAM_F32, SIDE, SIDE, 1, false }, &err));
    struct stream_mark mark;
    static float values[SIDE * SIDE];
    ck_assert(stream_look(&reader, &mark));
    ck_assert_int_eq(truncate(path, 4096), 0);
    stream_convert(&reader, 0, values);
    ck_assert(!stream_is_intact(&reader, &mark) && !stream_is_current(&reader));
}
END_TEST

#define PAUSE_US 50000

static char new_file[4096];

static void *make_anew_in_place(void *unused)
{
    usleep(PAUSE_US);
    return pwrite(writer.fd, new_file, writer.layout.file_bytes, 0) > 0 ? unused : new_file;
}

static void *write_after_a_pause(void *unused)
{
    usleep(PAUSE_US);
    stream_write(&writer, &(float){ 1 }, 0);
    return unused;
}

/* As when a camera's program restarts, if it keeps the file and starts its semaphores afresh. */
START_TEST(a_write_wakes_a_reader_that_slept_while_the_stream_was_made_anew)
{
    ck_assert_ok(stream_create(&writer, path, (struct stream_shape){ STREAM_F32, 1, 1, 1, false }, &err));
    ck_assert_int_eq(pread(writer.fd, new_file, sizeof new_file, 0), (intmax_t)writer.layout.file_bytes);
    new_file[offsetof(struct stream_header, creation)] ^= 1;
    ck_assert_ok(stream_open(&reader, path, &err));
    pthread_t thread;
    void *failure;
    ck_assert_int_eq(pthread_create(&thread, NULL, make_anew_in_place, NULL), 0);
    while (stream_is_current(&reader))
        stream_wait(&reader, pd_monotonic_ns() + INT64_C(4000) * PAUSE_US);
    pthread_join(thread, &failure);
    ck_assert_ptr_null(failure);

    ck_assert_ok(stream_open(&writer, path, &err));
    ck_assert_ok(stream_open(&reader, path, &err));
    const int64_t deadline_ns = pd_monotonic_ns() + INT64_C(20000000000);
    ck_assert_int_eq(pthread_create(&thread, NULL, write_after_a_pause, NULL), 0);
    while (reader.header->cnt0 == 0)
        stream_wait(&reader, deadline_ns);
    pthread_join(thread, NULL);
    ck_assert_msg(pd_monotonic_ns() < deadline_ns, "it slept until its deadline");
}
END_TEST

START_TEST(times_come_back_on_the_monotonic_clock)
{
    ck_assert_ok(stream_create(&writer, path, (struct stream_shape){ STREAM_F64, 1, 1, 1, false }, &err));
    const int64_t now_ns = pd_monotonic_ns(), ages_ns[] = { 0, 3000000000 };
    struct stream_mark mark;
    for (int i = 0; i < 2; i++) {
        stream_write(&writer, &(float){ 1 }, now_ns - ages_ns[i]);
        ck_assert(stream_look(&writer, &mark));
        ck_assert_int_lt(llabs(stream_monotonic_ns(mark.time, now_ns) - (now_ns - ages_ns[i])), 100000);
    }
    mark.time.s += 3600;
    ck_assert_int_eq(stream_monotonic_ns(mark.time, now_ns), 0);
}
END_TEST

START_TEST(no_step_passes_the_stroke_or_the_slew)
{
    enum { COUNT = 5 };
    struct pd_random random = pd_random_seeded(1, PD_STREAM_NOISE);
    for (int trial = 0; trial < 300; trial++) {
        const double scale = pow(10, 12 * pd_random_uniform(&random) - 6);
        const struct limits limits = { -scale * pd_random_uniform(&random), scale * pd_random_uniform(&random),
                                       scale * pow(10, -8 * pd_random_uniform(&random)) };
        float now[COUNT] = { 0 }, next[COUNT];
        bool holds = true;
        for (int step = 0; step < 100; step++) {
            double wanted[COUNT];
            for (int i = 0; i < COUNT; i++)
                wanted[i] = (pd_random_uniform(&random) - 0.3) * (step % 2 ? 4 * scale : 1e300);
            holds &= limits_step(&limits, now, wanted, COUNT, next);
            for (int i = 0; i < COUNT; i++)
                holds &=
                    next[i] >= limits.low && next[i] <= limits.high && fabs((double)next[i] - now[i]) <= limits.slew;
            memcpy(now, next, sizeof now);
        }
        ck_assert_msg(holds, "trial %d", trial);
    }
    const struct limits limits = { -1, 1, 0.5 };
    float next[2] = { 7, 7 };
    ck_assert(!limits_step(&limits, (float[]){ 0, 0 }, (double[]){ 0.1, NAN }, 2, next));
    ck_assert(!limits_step(&limits, (float[]){ 0, 0 }, (double[]){ 0.1, INFINITY }, 2, next) && next[0] == 7);
    ck_assert(limits_step(&limits, (float[]){ 0, 0 }, (double[]){ 0.5, -9 }, 2, next));
    ck_assert(next[0] == 0.25f && next[1] == -0.5f);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("streams");
    TCase *all = tcase_create("all");
    tcase_set_timeout(all, 120);
    tcase_add_checked_fixture(all, make_folder, remove_folder);
    FILE *sample = open_sample("camera");
    if (sample) {
        fclose(sample);
        tcase_add_loop_test(all, the_librarys_samples_are_read_and_ours_are_laid_out_alike, 0, 3);
    } else {
        fputs("The sample streams are not here, so their test is skipped.\n", stderr);
    }
    tcase_add_loop_test(all, a_frame_that_is_kept_is_whole_and_has_its_own_count, 0, 4);
    tcase_add_test(all, a_file_that_is_cut_short_during_a_copy_spoils_only_that_copy);
    tcase_add_test(all, a_write_wakes_a_reader_that_slept_while_the_stream_was_made_anew);
    tcase_add_test(all, times_come_back_on_the_monotonic_clock);
    tcase_add_test(all, no_step_passes_the_stroke_or_the_slew);
    suite_add_tcase(suite, all);
    return suite;
}
