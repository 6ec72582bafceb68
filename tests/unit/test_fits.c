/* The FITS writer and reader on files of our own: round trips, cut files, and failed writes. */
#include <dirent.h>
#include <fitsio.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/fits/reader.h"
#include "proto/fits/writer.h"
#include "tests/support/suite.h"

enum { WIDTH = 150, HEIGHT = 120, PIXELS = WIDTH * HEIGHT, PLANES = 3, BLOCK_BYTES = 2880 };

static char folder[64];

static void enter_folder(void)
{
    snprintf(folder, sizeof folder, "%s/phasediv-test-XXXXXX", P_tmpdir);
    ck_assert(mkdtemp(folder) && chdir(folder) == 0);
}

/* Returns how many there were. */
static int remove_files(void)
{
    int count = 0;
    DIR *entries = opendir(".");
    for (const struct dirent *entry; (entry = readdir(entries));)
        count += unlink(entry->d_name) == 0;
    closedir(entries);
    return count;
}

static void remove_folder(void)
{
    remove_files();
    ck_assert(chdir("..") == 0 && rmdir(folder) == 0);
}

static off_t size_of(const char *path)
{
    struct stat file;
    ck_assert_int_eq(stat(path, &file), 0);
    return file.st_size;
}

static enum pd_status write_hdus(struct pd_fits_writer *writer, struct pd_error *err)
{
    static uint16_t counts[PIXELS];
    PD_TRY(pd_fits_begin_image(writer, NULL, PD_PIXEL_U16, 3, (int64_t[]){ WIDTH, HEIGHT, PLANES }, err));
    PD_TRY(pd_fits_key_text(writer, "OBJECT", "it's \u00E9", NULL, err));
    PD_TRY(pd_fits_key_real(writer, "WAVE", 630.123456789, "[nm]", err));
    for (int plane = 0; plane < PLANES; plane++) {
        for (int i = 0; i < PIXELS; i++)
            counts[i] = (uint16_t)(65535 - plane * PIXELS - i);
        PD_TRY(pd_fits_write_plane(writer, counts, err));
    }
    PD_TRY(
        pd_fits_begin_table(writer, "ROWS", 2, (struct pd_fits_column[]){ { "A", NULL, 1 }, { "B", "nm", 2 } }, err));
    PD_TRY(pd_fits_write_row(writer, (double[]){ 1, 2, 3 }, err));
    PD_TRY(pd_fits_write_row(writer, (double[]){ 4, 5, 6 }, err));
    PD_TRY(pd_fits_begin_image(writer, "small", PD_PIXEL_F32, 2, (int64_t[]){ 2, 1 }, err));
    return pd_fits_write_plane(writer, (float[]){ -1.5F, NAN }, err);
}

/* A cube, a table and a small image. */
static enum pd_status write_sample(const char *path, struct pd_error *err)
{
    struct pd_fits_writer *writer;
    PD_TRY(pd_fits_create(&writer, path, true, err));
    enum pd_status status = write_hdus(writer, err);
    if (status == PD_OK)
        status = pd_fits_commit(&writer, err);
    pd_fits_discard(&writer);
    return status;
}

static const char *const names[] = { "a.fits", "!b[1].fits", " c+1 ", "~d", "-", "stdin", "mem:", "e.gz.Z", "\xE9" };

START_TEST(images_come_back_under_any_name)
{
    ck_assert_ok(write_sample(names[_i], &err));
    ck_assert_int_eq(size_of(names[_i]) % BLOCK_BYTES, 0);
    struct pd_fits_reader *reader;
    const struct pd_fits_image *image;
    static float pixels[PIXELS];
    ck_assert_ok(pd_fits_open(&reader, names[_i], &err));
    for (int pass = 0; pass < 2; pass++) {
        ck_assert_ok(pd_fits_next_image(reader, &image, &err));
        ck_assert(image->hdu == 0 && image->width_px == WIDTH && image->height_px == HEIGHT);
        ck_assert_int_eq(image->plane_count, PLANES);
        int wrong = 0;
        for (int plane = PLANES - 1; plane >= 0; plane--) {
            ck_assert_ok(pd_fits_read_plane(reader, plane, pixels, &err));
            for (int i = 0; i < PIXELS; i++)
                wrong += pixels[i] != (float)(65535 - plane * PIXELS - i);
        }
        ck_assert_int_eq(wrong, 0);
        ck_assert_int_eq(pd_fits_read_plane(reader, PLANES, pixels, NULL), PD_ERR_INPUT);

        ck_assert_ok(pd_fits_next_image(reader, &image, &err));
        ck_assert_int_eq(image->hdu, 2);
        ck_assert_str_eq(image->name, "SMALL");
        ck_assert_ok(pd_fits_read_plane(reader, 0, pixels, &err));
        ck_assert(pixels[0] == -1.5F && isnan(pixels[1]));
        ck_assert_ok(pd_fits_next_image(reader, &image, &err));
        ck_assert_ptr_null(image);
        pd_fits_rewind(reader);
    }
    pd_fits_close(&reader);
    ck_assert_int_eq(remove_files(), 1);
}
END_TEST

START_TEST(keys_and_rows_are_as_written)
{
    ck_assert_ok(write_sample("a.fits", &err));
    fitsfile *fits;
    int status = 0;
    char object[FLEN_VALUE], unit[FLEN_VALUE];
    double wave, b[4];
    fits_open_diskfile(&fits, "a.fits", READONLY, &status);
    fits_read_key_str(fits, "OBJECT", object, NULL, &status);
    fits_read_key_dbl(fits, "WAVE", &wave, NULL, &status);
    fits_movnam_hdu(fits, BINARY_TBL, "ROWS", 0, &status);
    fits_read_key_str(fits, "TUNIT2", unit, NULL, &status);
    fits_read_col_dbl(fits, 2, 1, 1, 4, 0, b, NULL, &status);
    fits_close_file(fits, &status);
    ck_assert_int_eq(status, 0);
    ck_assert_str_eq(object, "it's ??");
    ck_assert_double_eq(wave, 630.123456789);
    ck_assert_str_eq(unit, "nm");
    ck_assert(b[0] == 2 && b[1] == 3 && b[2] == 5 && b[3] == 6);
}
END_TEST

static enum pd_status walk(const char *path, struct pd_error *err)
{
    struct pd_fits_reader *reader;
    const struct pd_fits_image *image;
    PD_TRY(pd_fits_open(&reader, path, err));
    enum pd_status status;
    do
        status = pd_fits_next_image(reader, &image, err);
    while (status == PD_OK && image);
    pd_fits_close(&reader);
    return status;
}

START_TEST(a_cut_inside_any_hdu_is_found_from_the_headers)
{
    ck_assert_ok(write_sample("a.fits", &err));
    const off_t whole = size_of("a.fits");
    for (off_t block = whole - BLOCK_BYTES; block >= 0; block -= BLOCK_BYTES) {
        /* The table and the small image are two blocks each, and a file may end after any HDU. */
        const bool starts_hdu = block == 0 || block == whole - 2 * BLOCK_BYTES || block == whole - 4 * BLOCK_BYTES;
        const off_t cuts[] = { BLOCK_BYTES - 1, 1000, 80, block ? 3 : 9, starts_hdu ? -1 : 0 };
        for (size_t i = 0; i < sizeof cuts / sizeof *cuts && cuts[i] >= 0; i++) {
            struct pd_error err = { 0 };
            ck_assert_int_eq(truncate("a.fits", block + cuts[i]), 0);
            ck_assert_msg(walk("a.fits", &err) == PD_ERR_INPUT && strstr(err.message, "a.fits: the file is truncated"),
                          "cut at %ld: %s", (long)(block + cuts[i]), err.message);
        }
    }
}
END_TEST

START_TEST(an_unfinished_file_leaves_the_old_one)
{
    ck_assert_ok(write_sample("a.fits", &err));
    const off_t old_bytes = size_of("a.fits");
    struct pd_fits_writer *writer;
    ck_assert_ok(pd_fits_create(&writer, "a.fits", true, &err));
    ck_assert_ok(pd_fits_begin_image(writer, NULL, PD_PIXEL_U8, 3, (int64_t[]){ 2, 1, 2 }, &err));
    ck_assert_ok(pd_fits_write_plane(writer, "xy", &err));
    ck_assert_int_eq(pd_fits_commit(&writer, NULL), PD_ERR_SYSTEM);
    ck_assert_ptr_null(writer);
    ck_assert_int_eq(size_of("a.fits"), old_bytes);
    ck_assert_int_eq(remove_files(), 1);
}
END_TEST

START_TEST(a_write_that_runs_out_of_room_fails)
{
    ck_assert_ok(write_sample("a.fits", &err));
    const off_t whole = size_of("a.fits"), missing_bytes[] = { 1, 5000, 60000 };
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){ (rlim_t)(whole - missing_bytes[_i]), before.rlim_max });
    const enum pd_status status = write_sample("a.fits", NULL);
    setrlimit(RLIMIT_FSIZE, &before);
    ck_assert_int_eq(status, PD_ERR_SYSTEM);
    ck_assert_int_eq(size_of("a.fits"), whole);
    ck_assert_int_eq(remove_files(), 1);
}
END_TEST

START_TEST(a_link_is_written_through_and_the_mode_is_kept)
{
    ck_assert_ok(write_sample("a.fits", &err));
    ck_assert(truncate("a.fits", 0) == 0 && chmod("a.fits", 0640) == 0 && symlink("a.fits", "link.fits") == 0);
    ck_assert_ok(write_sample("link.fits", &err));
    struct stat file;
    ck_assert(lstat("link.fits", &file) == 0 && S_ISLNK(file.st_mode));
    ck_assert(stat("a.fits", &file) == 0 && file.st_size > 0 && (file.st_mode & ACCESSPERMS) == 0640);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("fits");
    TCase *tests = tcase_create("fits");
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, enter_folder, remove_folder);
    tcase_add_loop_test(tests, images_come_back_under_any_name, 0, sizeof names / sizeof *names);
    tcase_add_test(tests, keys_and_rows_are_as_written);
    tcase_add_test(tests, a_cut_inside_any_hdu_is_found_from_the_headers);
    tcase_add_test(tests, an_unfinished_file_leaves_the_old_one);
    tcase_add_loop_test(tests, a_write_that_runs_out_of_room_fails, 0, 3);
    tcase_add_test(tests, a_link_is_written_through_and_the_mode_is_kept);
    suite_add_tcase(suite, tests);
    return suite;
}
