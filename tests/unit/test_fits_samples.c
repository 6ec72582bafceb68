/* The FITS reader on files from real instruments and other software, against figures that astropy gave. */
#include <fitsio.h>
#include <jansson.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/fits/reader.h"
#include "tests/support/suite.h"

static const char *sample_path(const char *name)
{
    static char path[PATH_MAX];
    const char *shared = getenv("PHASEDIV_SHARED");
    snprintf(path, sizeof path, "%s/fits/%s", shared ? shared : "../shared", name);
    return path;
}

struct summary {
    double min, max, sum;
    int64_t defined, undefined;
};

static struct summary summarise(struct pd_fits_reader *reader, const struct pd_fits_image *image)
{
    struct summary summary = { .min = INFINITY, .max = -INFINITY };
    const int count = image->width_px * image->height_px;
    float *pixels = malloc(sizeof *pixels * count);
    for (int64_t plane = 0; plane < image->plane_count; plane++) {
        ck_assert_ok(pd_fits_read_plane(reader, plane, pixels, &err));
        for (int i = 0; i < count; i++) {
            const double value = pixels[i];
            summary.undefined += isnan(value) != 0;
            summary.defined += !isnan(value);
            summary.sum += isnan(value) ? 0 : value;
            summary.min = fmin(summary.min, value);
            summary.max = fmax(summary.max, value);
        }
    }
    free(pixels);
    return summary;
}

static void assert_figure(const char *file, const json_t *expected, const char *name, double value)
{
    const double wanted = json_number_value(json_object_get(expected, name));
    ck_assert_msg(fabs(value - wanted) <= 1e-6 * fabs(wanted), "%s: %s is %.9g, not %.9g", file, name, value, wanted);
}

/* Its owners cut it from a larger image, and left the checksums as they were. */
static void open_stale_sample(struct pd_fits_reader **reader, const char *file)
{
    const struct pd_fits_image *image;
    struct pd_error why;
    ck_assert(pd_fits_open(reader, sample_path(file), &why) != PD_OK ||
              pd_fits_next_image(*reader, &image, &why) != PD_OK);
    ck_assert_msg(strstr(why.message, "checksum fails"), "%s", why.message);
    pd_fits_close(reader);

    char path[] = "!/tmp/phasediv-test-XXXXXX";
    close(mkstemp(path + 1));
    fitsfile *stale, *renewed;
    int status = 0;
    fits_open_diskfile(&stale, sample_path(file), READONLY, &status);
    fits_create_file(&renewed, path, &status);
    fits_copy_hdu(stale, renewed, 0, &status);
    fits_write_chksum(renewed, &status);
    fits_close_file(renewed, &status);
    fits_close_file(stale, &status);
    ck_assert_int_eq(status, 0);
    ck_assert_ok(pd_fits_open(reader, path + 1, &err));
    unlink(path + 1);
}

static void assert_file(const char *file, const json_t *images)
{
    struct pd_fits_reader *reader;
    const struct pd_fits_image *image;
    if (strcmp(file, "tnx.fits") == 0)
        open_stale_sample(&reader, file);
    else
        ck_assert_ok(pd_fits_open(&reader, sample_path(file), &err));
    for (size_t i = 0; i < json_array_size(images); i++) {
        const json_t *expected = json_array_get(images, i), *shape = json_object_get(expected, "shape");
        ck_assert_ok(pd_fits_next_image(reader, &image, &err));
        ck_assert_ptr_nonnull(image);
        assert_figure(file, expected, "index", image->hdu);
        ck_assert_int_eq(image->axis_count, json_array_size(shape));
        for (int axis = 0; axis < image->axis_count; axis++)
            ck_assert_int_eq(image->axes[axis],
                             json_integer_value(json_array_get(shape, image->axis_count - 1 - axis)));
        const struct summary summary = summarise(reader, image);
        assert_figure(file, expected, "undefined", summary.undefined);
        if (summary.defined == 0)
            continue;
        assert_figure(file, expected, "min", summary.min);
        assert_figure(file, expected, "max", summary.max);
        assert_figure(file, expected, "mean", summary.sum / summary.defined);
    }
    ck_assert_ok(pd_fits_next_image(reader, &image, &err));
    ck_assert_ptr_null(image);
    pd_fits_close(&reader);
}

START_TEST(every_sample_matches)
{
    json_t *files = json_load_file(sample_path("expected.json"), 0, NULL), *images;
    ck_assert_uint_gt(json_object_size(files), 0);
    const char *file;
    json_object_foreach(files, file, images) assert_file(file, images);
    json_decref(files);
}
END_TEST

Suite *test_suite(void)
{
    if (access(sample_path("expected.json"), R_OK) != 0)
        test_skip("no outside data: the sample FITS files are not in PHASEDIV_SHARED/fits");
    Suite *suite = suite_create("fits samples");
    TCase *tests = tcase_create("samples");
    tcase_set_timeout(tests, 60);
    tcase_add_test(tests, every_sample_matches);
    suite_add_tcase(suite, tests);
    return suite;
}
