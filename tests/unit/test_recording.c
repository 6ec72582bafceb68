/* The recording's writer and reader: round trips, files that are cut or damaged, and writes that fail. */
#include <fitsio.h>
#include <glob.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "kernels/math/random.h"
#include "lib/pipeline/formats.h"
#include "proto/recording/columns.h"
#include "proto/recording/writer.h"
#include "tests/support/suite.h"

enum { MODES = 10, OUTPUTS = 3, WIDTH = 7, HEIGHT = 5, PAIRS = 9, MAX_BYTES = 1 << 18 };

static const char config_text[] = "optics = { wavelength_nm = 630.0; sampling = 2.0; pupil_file = \"/dev/zero\"; };\n"
                                  "frame = { size = 96; }; estimator = { last_mode = 11; }; # \u00E9\n"
                                  "channels = ( { defocus_waves_pv = 0.0; }, { defocus_waves_pv = 1.0; } );";
static const char first_name[] = "./rec-20270301T213000.123456Z.fits";

static char folder[64];
static float pupil[32 * 32];
static struct pd_recording_head head;
static struct pd_recording_writer *writer;
static struct pd_recording_reader *reader;

static void set_up(void)
{
    snprintf(folder, sizeof folder, "%s/phasediv-test-XXXXXX", P_tmpdir);
    ck_assert(mkdtemp(folder) && chdir(folder) == 0);
    for (int y = 0; y < 32; y++)
        for (int x = 0; x < 32; x++)
            pupil[32 * y + x] = hypot(x - 15.5, y - 15.5) < 16;
    head = (struct pd_recording_head){ .run_id = UINT64_MAX - 1,
                                       .generation = 7,
                                       .backend = "cpu",
                                       .cause = "started",
                                       .first_utc_ns = 1803936600123456789,
                                       .wavelength_nm = 630,
                                       .basis = PD_BASIS_NOLL,
                                       .mode_count = MODES,
                                       .output_count = OUTPUTS,
                                       .channel_count = PD_CHANNELS,
                                       .config_text = config_text,
                                       .config_bytes = strlen(config_text),
                                       .files = { { "optics.pupil_file", 32, 32, 1, 0, 1, pupil } },
                                       .file_count = 1,
                                       .has_reference = true,
                                       .reference_nm = { [2] = 12.5f } };
}

static size_t remove_files(void)
{
    glob_t found = { 0 };
    glob("*", 0, NULL, &found);
    const size_t count = found.gl_pathc;
    for (size_t i = 0; i < count; i++)
        unlink(found.gl_pathv[i]);
    globfree(&found);
    return count;
}

static void tear_down(void)
{
    pd_recording_close(&reader);
    pd_recording_finish(&writer, NULL);
    remove_files();
    ck_assert(chdir("..") == 0 && rmdir(folder) == 0);
}

/* Every column is noise. The pixel type changes at each third pair, and there is a gap before pair 4. */
static const struct pd_recorded_pair *pair_numbered(int number)
{
    static struct pd_recorded_pair pair;
    static uint64_t noise[sizeof pair / sizeof(uint64_t)];
    for (size_t i = 0; i < sizeof noise / sizeof *noise; i++)
        noise[i] = pd_scramble(1000003 * (uint64_t)number + i);
    memcpy(&pair, noise, sizeof pair);
    for (int c = 0; c < pd_column_count; c++)
        if (pd_columns[c].type && pd_columns[c].type->code == 'L')
            ((uint8_t *)&pair)[pd_columns[c].offset] &= 1;
    const enum pd_pixel_type type = PD_PIXEL_U8 + number / 3;
    pair.pair =
        (struct pd_pair){ { { noise, type, WIDTH, HEIGHT }, { (char *)noise + 201, type, HEIGHT, WIDTH + 1 } } };
    pair.result.output = (struct pd_output){ .count = OUTPUTS, .values = noise + 70 };
    pair.starts_segment = number == 0 || number == 4;
    pair.state = noise + 90;
    pair.state_bytes = pair.starts_segment ? 100 : 0;
    return &pair;
}

static void write_pairs(void)
{
    ck_assert_ok(pd_recording_create(&writer, ".", &head, pair_numbered(0), &err));
    for (int number = 1; number < PAIRS; number++)
        ck_assert_ok(pd_recording_append(writer, pair_numbered(number), &err));
    ck_assert_ok(pd_recording_finish(&writer, &err));
}

static void assert_is_pair(const struct pd_recorded_pair *got, int number)
{
    const struct pd_recorded_pair *wanted = pair_numbered(number);
    for (const struct pd_column *column = pd_columns; column < pd_columns + pd_column_count; column++) {
        const struct pd_cell cell = pd_column_cell(column, &head, &wanted->pair);
        for (size_t i = 0; column->shape < PD_COLUMN_OUTPUT && i < cell.count; i++) {
            const size_t at = column->offset + i * (column->stride ? column->stride : cell.type->bytes);
            if (memcmp((const char *)got + at, (const char *)wanted + at, cell.type->bytes) != 0)
                ck_abort_msg("%s of pair %d", column->name, number);
        }
    }
    for (int c = 0; c < PD_CHANNELS; c++) {
        const struct pd_frame *a = &got->pair.frames[c], *b = &wanted->pair.frames[c];
        ck_assert(a->type == b->type && a->width_px == b->width_px && a->height_px == b->height_px);
        ck_assert_mem_eq(a->pixels, b->pixels, pd_frame_bytes(b));
    }
    ck_assert_mem_eq(got->result.output.values, wanted->result.output.values, OUTPUTS * sizeof(float));
    ck_assert(got->starts_segment == wanted->starts_segment && got->state_bytes == wanted->state_bytes);
    if (wanted->state_bytes)
        ck_assert_mem_eq(got->state, wanted->state, wanted->state_bytes);
}

/* Gives how many there are. */
static int check_pairs(const char *path)
{
    pd_recording_close(&reader);
    ck_assert_ok(pd_recording_open(&reader, path, &err));
    for (int count = 0;; count++) {
        const struct pd_recorded_pair *pair;
        ck_assert_ok(pd_recording_next(reader, &pair, &err));
        if (!pair) {
            ck_assert_int_eq(pd_recording_pair_count(reader), count);
            return count;
        }
        assert_is_pair(pair, count);
    }
}

static size_t load(char *bytes)
{
    FILE *file = fopen(first_name, "rb");
    const size_t count = fread(bytes, 1, MAX_BYTES, file);
    fclose(file);
    return count;
}

static const char *store(const char *bytes, size_t count)
{
    unlink("other.fits");
    FILE *file = fopen("other.fits", "wb");
    ck_assert(fwrite(bytes, 1, count, file) == count && fclose(file) == 0);
    return "other.fits";
}

START_TEST(everything_comes_back)
{
    write_pairs();
    ck_assert(pd_is_recording(first_name) && !pd_is_recording(".") && !pd_is_recording("missing"));
    ck_assert_int_eq(check_pairs(first_name), PAIRS);
    const struct pd_recording_head *got = pd_recording_head(reader);
    ck_assert(got->run_id == head.run_id && got->generation == 7 && !pd_recording_is_cut_short(reader));
    ck_assert_str_eq(got->backend, "cpu");
}
END_TEST

START_TEST(the_config_takes_its_files_from_the_recording)
{
    write_pairs();
    check_pairs(first_name);
    struct pd_config config;
    ck_assert_ok(pd_config_from_recording(&config, "recorded", reader, &err));
    ck_assert_mem_eq(config.settings.pupil.amplitude, pupil, sizeof pupil);
    ck_assert(config.output.is_reference_measured && config.output.reference_nm[2] == 12.5f);
    struct pd_recording_head again = { 0 };
    pd_config_describe(&config, &again);
    ck_assert_uint_eq(again.config_bytes, strlen(config_text));
    ck_assert_mem_eq(again.config_text, config_text, again.config_bytes);
    pd_config_release(&config);

    remove_files();
    head.file_count = 0;
    write_pairs();
    check_pairs(first_name);
    struct pd_error err;
    ck_assert_int_eq(pd_config_from_recording(&config, "recorded", reader, &err), PD_ERR_CONFIG);
    ck_assert_msg(strstr(err.message, "does not hold its values"), "%s", err.message);
}
END_TEST

START_TEST(no_file_is_replaced)
{
    write_pairs();
    ck_assert_ok(pd_recording_create(&writer, ".", &head, pair_numbered(0), &err));
    ck_assert_str_eq(pd_recording_path(writer), "./rec-20270301T213000.123457Z.fits");
    ck_assert_int_eq(check_pairs(first_name), PAIRS);
    ck_assert_uint_eq(remove_files(), 2);
}
END_TEST

START_TEST(unknown_columns_and_extensions_are_skipped)
{
    write_pairs();
    fitsfile *fits;
    int status = 0;
    fits_open_diskfile(&fits, first_name, READWRITE, &status);
    fits_movnam_hdu(fits, BINARY_TBL, "PAIRS", 2, &status);
    fits_insert_col(fits, 2, "FUTURE", "11X", &status);
    fits_insert_img(fits, SHORT_IMG, 2, (long[]){ 30, 70 }, &status);
    fits_movnam_hdu(fits, BINARY_TBL, "PAIRS", 2, &status);
    fits_write_chksum(fits, &status);
    fits_close_file(fits, &status);
    ck_assert_int_eq(status, 0);
    ck_assert_int_eq(check_pairs(first_name), PAIRS);
}
END_TEST

START_TEST(a_file_that_is_cut_gives_the_pairs_before_the_cut)
{
    static char bytes[MAX_BYTES];
    write_pairs();
    const size_t count = load(bytes);
    int last = 0;
    for (size_t cut = 0; cut < count; cut += 331) {
        pd_recording_close(&reader);
        const int found = pd_recording_open(&reader, store(bytes, cut), NULL) == PD_OK ? check_pairs("other.fits") : 0;
        ck_assert_int_ge(found, last);
        const bool ends_with_table = found == 0 || found == 3 || found == 4 || found == 6 || found == PAIRS;
        ck_assert(ends_with_table || pd_recording_is_cut_short(reader));
        last = found;
    }
    ck_assert_int_eq(last, PAIRS);
}
END_TEST

START_TEST(a_failed_write_leaves_a_whole_file)
{
    signal(SIGXFSZ, SIG_IGN);
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 10000 + 16000 * (rlim_t)_i, before.rlim_max });
    struct pd_error err;
    int count = pd_recording_create(&writer, ".", &head, pair_numbered(0), &err) == PD_OK;
    while (count > 0 && count < PAIRS && pd_recording_append(writer, pair_numbered(count), &err) == PD_OK)
        count++;
    setrlimit(RLIMIT_FSIZE, &before);
    ck_assert_int_lt(count, PAIRS);
    ck_assert_msg(strstr(err.message, "File too large"), "%s", err.message);
    if (count > 0)
        ck_assert(check_pairs(first_name) == count && !pd_recording_is_cut_short(reader));
    ck_assert_uint_eq(remove_files(), count > 0);
}
END_TEST

static const struct {
    const char *card, *replacement, *cause;
} faults[] = {
    { "PDVERS  =", "PDVERS  = 3", "format 3" },
    { "NMODES  =", "NMODES  = 503", "NMODES from 1 to 502" },
    { "TIMESYS =", "NCHANNEL= 33", "NCHANNEL" },
    { "TIMESYS =", "NCHANNEL= 3", "COUNTER is not 3K" },
    { "NOUTPUTS=", "NOUTPUTS= 4", "OUTPUT is not 4E" },
    { "NAXIS1  =", "NAXIS1  = 3000000", "the limit is 2097152" },
    { "NAXIS1  =", "NAXIS1  = 1E300", "no usable size" },
    { "NAXIS3  =", "NAXIS3  = 2000000000", "a FILE that is truncated" },
    { "= '(7,5)", "= '(16385,5)'", "from 1 to 16384" },
    { "= 'FRAME1", "= 'FRAME0'", "two columns" },
    { "= 'VALID", "= 'OTHER'", "no column VALID" },
    { "TFIELDS =", "TFIELDS = 3", "do not add up" },
};

START_TEST(damage_is_named)
{
    static char bytes[MAX_BYTES];
    write_pairs();
    const size_t count = load(bytes);
    char *at = memmem(bytes, count, faults[_i].card, strlen(faults[_i].card));
    memset(at, ' ', 80 - (size_t)(at - bytes) % 80);
    memcpy(at, faults[_i].replacement, strlen(faults[_i].replacement));
    while ((at = memmem(bytes, count, "CHECKSUM=", 9))) /* which would be the first to tell */
        memset(at, ' ', 80);
    struct pd_error err;
    ck_assert_int_eq(pd_recording_open(&reader, store(bytes, count), &err), PD_ERR_INPUT);
    ck_assert_msg(strstr(err.message, faults[_i].cause), "%s", err.message);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("recording");
    TCase *tests = tcase_create("files");
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, everything_comes_back);
    tcase_add_test(tests, the_config_takes_its_files_from_the_recording);
    tcase_add_test(tests, no_file_is_replaced);
    tcase_add_test(tests, unknown_columns_and_extensions_are_skipped);
    tcase_add_test(tests, a_file_that_is_cut_gives_the_pairs_before_the_cut);
    tcase_add_loop_test(tests, a_failed_write_leaves_a_whole_file, 0, 6);
    tcase_add_loop_test(tests, damage_is_named, 0, sizeof faults / sizeof *faults);
    suite_add_tcase(suite, tests);
    return suite;
}
