/* Looks up header keys, and copies a header to a derived image with its world coordinates kept true. */
#include "proto/fits/header.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>

#include "proto/fits/handles.h"

_Static_assert(PD_FITS_VALUE_BYTES >= FLEN_VALUE, "cfitsio writes this much");

static bool find_key(fitsfile *fits, const char *key, char *value)
{
    int status = 0;
    fits_read_key_str(fits, key, value, NULL, &status);
    fits_clear_errmsg();
    return status == 0;
}

bool pd_fits_find_key(struct pd_fits_reader *reader, const char *key, char *value)
{
    return reader && find_key(pd_fits_reader_handle(reader), key, value);
}

bool pd_fits_find_written_key(struct pd_fits_writer *writer, const char *key, char *value)
{
    return find_key(pd_fits_writer_handle(writer), key, value);
}

void pd_fits_drop_key(struct pd_fits_writer *writer, const char *key)
{
    for (int status = 0; status == 0;)
        fits_delete_key(pd_fits_writer_handle(writer), key, &status);
    fits_clear_errmsg();
}

/* Coordinates. With old = A new + t in FITS pixels, a system that takes M (old - CRPIX) to the world takes
 * M A (new - inverse(A) (CRPIX - t)) to the same place. Whatever acts after M, such as a projection, stays as it is. */
#define MAX_SIP_ORDER 9
#define SIGNIFICANT_DIGITS (-16) /* cfitsio's way to ask for %.16G */

struct remap {
    fitsfile *fits;
    int *status;
    double forward[2][2], inverse[2][2], offset_px[2]; /* A, its inverse, and t */
    bool only_moves;                                   /* A is the identity */
};

struct key {
    char text[FLEN_KEYWORD];
};

__attribute__((format(printf, 1, 2))) static struct key key_of(const char *format, ...)
{
    struct key key;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(key.text, sizeof key.text, format, arguments);
    va_end(arguments);
    return key;
}

static bool has_key(fitsfile *fits, const char *key)
{
    char card[FLEN_CARD];
    int status = 0;
    fits_read_record(fits, 0, card, &status); /* a key with wildcards is sought only from here on */
    return fits_read_card(fits, key, card, &status) == 0;
}

static bool has(const struct remap *remap, struct key key)
{
    return has_key(remap->fits, key.text);
}

static double get(const struct remap *remap, struct key key, double otherwise)
{
    double value = 0;
    int status = 0;
    return fits_read_key_dbl(remap->fits, key.text, &value, NULL, &status) ? otherwise : value;
}

static void set(const struct remap *remap, struct key key, double value)
{
    fits_update_key_dbl(remap->fits, key.text, value + 0.0, SIGNIFICANT_DIGITS, NULL, remap->status);
}

static void drop(const struct remap *remap, struct key key)
{
    while (!*remap->status && has(remap, key))
        fits_delete_key(remap->fits, key.text, remap->status);
}

/* A pair of keys that holds a position in the image, 0 by default. */
static void move_position(const struct remap *remap, const char *stem, const char *alternate)
{
    double from_px[2];
    for (int i = 0; i < 2; i++)
        from_px[i] = get(remap, key_of("%s%d%s", stem, i + 1, alternate), 0) - remap->offset_px[i];
    for (int i = 0; i < 2; i++)
        set(remap, key_of("%s%d%s", stem, i + 1, alternate),
            remap->inverse[i][0] * from_px[0] + remap->inverse[i][1] * from_px[1]);
}

static void turn_matrix(const struct remap *remap, const char *stem, const char *alternate, double diagonal)
{
    for (int i = 1; i <= PD_FITS_MAX_AXES; i++) {
        const struct key keys[2] = { key_of("%s%d_1%s", stem, i, alternate), key_of("%s%d_2%s", stem, i, alternate) };
        if (i > 2 && !has(remap, keys[0]) && !has(remap, keys[1]))
            continue;
        const double row[2] = { get(remap, keys[0], i == 1 ? diagonal : 0),
                                get(remap, keys[1], i == 2 ? diagonal : 0) };
        for (int j = 0; j < 2; j++)
            set(remap, keys[j], row[0] * remap->forward[0][j] + row[1] * remap->forward[1][j]);
    }
}

/* Restates CROTA2, or a matrix in the keywords of the standard's draft, as PCi_j. An angle cannot tell of a flip. */
static void modernise(const struct remap *remap)
{
    const double angle_rad = get(remap, key_of("CROTA2"), 0) * M_PI / 180;
    const double aspect = get(remap, key_of("CDELT2"), 1) / get(remap, key_of("CDELT1"), 1);
    const double ratio = isnormal(aspect) ? aspect : 1;
    const double turn[2][2] = { { cos(angle_rad), -sin(angle_rad) * ratio },
                                { sin(angle_rad) / ratio, cos(angle_rad) } };
    for (int i = 1; i <= 2; i++)
        for (int j = 1; j <= 2; j++)
            set(remap, key_of("PC%d_%d", i, j), get(remap, key_of("PC%03d%03d", i, j), turn[i - 1][j - 1]));
}

static void remap_system(const struct remap *remap, const char *alternate)
{
    const bool has_cd = has(remap, key_of("CD?_?%s", alternate)), has_pc = has(remap, key_of("PC?_?%s", alternate));
    if (!has_cd && !has_pc && !has(remap, key_of("CRPIX?%s", alternate)) &&
        !has(remap, key_of("CRVAL?%s", alternate)) && !has(remap, key_of("CDELT?%s", alternate)))
        return;
    move_position(remap, "CRPIX", alternate);
    if (remap->only_moves)
        return;
    if (!alternate[0] && !has_cd && !has_pc)
        modernise(remap);
    if (has_cd)
        turn_matrix(remap, "CD", alternate, 0);
    if (has_pc || !has_cd)
        turn_matrix(remap, "PC", alternate, 1);
    for (int i = 1; i <= 2; i++) {
        if (has_cd && !has_pc) /* beside CDi_j it only serves readers that know no better */
            drop(remap, key_of("CDELT%d%s", i, alternate));
        drop(remap, key_of("CROTA%d%s", i, alternate));
        drop(remap, key_of("PC00%d001%s", i, alternate));
        drop(remap, key_of("PC00%d002%s", i, alternate));
    }
}

/* The coefficients of u^k v^(p + q - k), by k, in the product of p factors of the first row of A (u, v) and q of the
 * second. */
static void expand(const struct remap *remap, int p, int q, double *terms)
{
    memset(terms, 0, (MAX_SIP_ORDER + 1) * sizeof *terms);
    terms[0] = 1;
    for (int factor = 0; factor < p + q; factor++) {
        const double *row = remap->forward[factor >= p];
        for (int k = factor + 1; k >= 0; k--)
            terms[k] = terms[k] * row[1] + (k > 0 ? terms[k - 1] * row[0] : 0);
    }
}

/* SIP adds a polynomial f of the offset d from CRPIX to d. The new polynomial is inverse(A) f(A d). */
static void remap_sip(const struct remap *remap, const char *x_stem, const char *y_stem)
{
    const char *stems[2] = { x_stem, y_stem };
    double order = -1;
    for (int i = 0; i < 2; i++)
        order = fmin(MAX_SIP_ORDER, fmax(order, get(remap, key_of("%s_ORDER", stems[i]), -1)));
    for (int degree = 0; degree <= order; degree++) {
        double sums[2][MAX_SIP_ORDER + 1] = { 0 };
        for (int p = 0; p <= degree; p++) {
            double terms[MAX_SIP_ORDER + 1];
            expand(remap, p, degree - p, terms);
            for (int i = 0; i < 2; i++) {
                const struct key key = key_of("%s_%d_%d", stems[i], p, degree - p);
                const double value = get(remap, key, 0);
                drop(remap, key);
                for (int k = 0; k <= degree; k++) {
                    sums[0][k] += remap->inverse[0][i] * value * terms[k];
                    sums[1][k] += remap->inverse[1][i] * value * terms[k];
                }
            }
        }
        for (int i = 0; i < 2; i++)
            for (int k = 0; k <= degree; k++)
                if (sums[i][k] != 0)
                    set(remap, key_of("%s_%d_%d", stems[i], k, degree - k), sums[i][k]);
    }
    for (int i = 0; i < 2 && order >= 0; i++) {
        fits_update_key_lng(remap->fits, key_of("%s_ORDER", stems[i]).text, (int)order, NULL, remap->status);
        drop(remap, key_of("%s_DMAX", stems[i]));
    }
}

/* These go the other way: the image's pixel is LTM times the detector's, plus LTV. */
static void remap_physical(const struct remap *remap)
{
    if (!has(remap, key_of("LTV?")) && !has(remap, key_of("LTM?_?")))
        return;
    move_position(remap, "LTV", "");
    for (int j = 1; j <= 2 && !remap->only_moves; j++) {
        const double column[2] = { get(remap, key_of("LTM1_%d", j), j == 1), get(remap, key_of("LTM2_%d", j), j == 2) };
        for (int i = 0; i < 2; i++)
            set(remap, key_of("LTM%d_%d", i + 1, j),
                remap->inverse[i][0] * column[0] + remap->inverse[i][1] * column[1]);
    }
}

/* Rewrites, in the current HDU, the world coordinates and their alternates A to Z, SIP distortion, and IRAF's physical
 * coordinates. `status` is cfitsio's. */
static void remap_coordinates(fitsfile *fits, const struct pd_pixel_map *map, int *status)
{
    const double a = map->matrix[0][0], b = map->matrix[0][1], c = map->matrix[1][0], d = map->matrix[1][1];
    const double determinant = a * d - b * c;
    const struct remap remap = {
        .fits = fits,
        .status = status,
        .forward = { { a, b }, { c, d } },
        .inverse = { { d / determinant, -b / determinant }, { -c / determinant, a / determinant } },
        .offset_px = { map->offset_px[0] + 1 - a - b, map->offset_px[1] + 1 - c - d }, /* FITS counts from 1 */
        .only_moves = a == 1 && b == 0 && c == 0 && d == 1,
    };
    if (remap.only_moves && remap.offset_px[0] == 0 && remap.offset_px[1] == 0)
        return;
    remap_system(&remap, "");
    for (char alternate[] = "A"; alternate[0] <= 'Z'; alternate[0]++)
        remap_system(&remap, alternate);
    remap_physical(&remap);
    if (!remap.only_moves) {
        remap_sip(&remap, "A", "B");
        remap_sip(&remap, "AP", "BP");
    }
}

/* Beyond the classes that cfitsio knows: the table that holds a compressed image, statistics of the old pixels, and
 * pointers to extensions that are not copied. */
static const char stale_keys[] = "@(T@(TYPE|FORM|UNIT)+([0-9])|THEAP|ZBLANK|ZDITHER0|INHERIT|NEXTEND|"
                                 "DATA@(MEAN|MEDN|RMS|SKEW|KURT)|@(CP|CQ|D2IM)@(DIS|ERR|EXT)*|D[PQ][0-9]*|D2IM[0-9]*)";
static const char section_keys[] = "@(DATA|TRIM|BIAS|CCD|DET|AMP)SEC";
static const char further_axis_keys[] = "@(@(CTYPE|CUNIT|CRVAL|CRPIX|CDELT|CROTA|CNAME|CRDER|CSYER|LTV)[3-9]|"
                                        "@(PC|CD|LTM)@([3-9]_[1-9]|[12]_[3-9])|P[VS][3-9]_+([0-9])|"
                                        "PC00@([3-9]00[1-9]|[12]00[3-9])|WCSAXES)?([A-Z])";

static bool matches(const char *pattern, const char *key)
{
    return fnmatch(pattern, key, FNM_EXTMATCH) == 0;
}

static bool still_holds(char *card, const char *key, const struct pd_fits_lineage *lineage)
{
    switch (fits_get_keyclass(card)) {
    case TYP_STRUC_KEY:
    case TYP_CMPRS_KEY:
    case TYP_SCAL_KEY:
    case TYP_NULL_KEY:
    case TYP_RANG_KEY:
    case TYP_HDUID_KEY:
    case TYP_CKSUM_KEY:
        return false;
    default:
        return !matches(stale_keys, key) && !(!lineage->is_whole && matches(section_keys, key)) &&
               !(!lineage->keeps_planes && matches(further_axis_keys, key));
    }
}

/* Copies from the current HDU. An inherited card gives way to one of the same keyword that is already there. */
static void copy_cards(fitsfile *to, fitsfile *from, const struct pd_fits_lineage *lineage, bool inherited, int *status)
{
    int count = 0;
    fits_get_hdrspace(from, &count, NULL, status);
    bool copied = false;
    for (int number = 1; number <= count; number++) {
        char card[FLEN_CARD] = "", key[FLEN_KEYWORD] = "";
        int length = 0, card_status = 0;
        if (fits_read_record(from, number, card, status))
            return;
        fits_get_keyname(card, key, &length, &card_status);
        if (strcmp(key, "CONTINUE") != 0) { /* which shares the fate of the card before it */
            const bool may_repeat = matches("?(COMMENT|HISTORY)", key);
            copied = still_holds(card, key, lineage) && !(inherited && !may_repeat && has_key(to, key));
        }
        if (copied && fits_write_record(to, card, &card_status)) {
            copied = false;
            *status = card_status == BAD_KEYCHAR ? 0 : card_status;
        }
    }
}

static void copy_inherited_cards(fitsfile *to, fitsfile *from, const struct pd_fits_lineage *lineage, int *status)
{
    int hdu = 0, inherits = 1, primary_axes = 0, absent = 0;
    fits_read_key_log(from, "INHERIT", &inherits, NULL, &absent);
    if (fits_get_hdu_num(from, &hdu) == 1 || (!absent && !inherits))
        return;
    fits_movabs_hdu(from, 1, NULL, status);
    fits_get_img_dim(from, &primary_axes, status);
    if (primary_axes == 0)
        copy_cards(to, from, lineage, true, status);
    fits_movabs_hdu(from, hdu, NULL, status);
}

enum pd_status pd_fits_inherit_header(struct pd_fits_writer *writer, struct pd_fits_reader *reader,
                                      const struct pd_fits_lineage *lineage, const char *unit, const char *history,
                                      struct pd_error *err)
{
    fitsfile *to = pd_fits_writer_handle(writer);
    int status = 0;
    if (reader) {
        copy_cards(to, pd_fits_reader_handle(reader), lineage, false, &status);
        copy_inherited_cards(to, pd_fits_reader_handle(reader), lineage, &status);
        remap_coordinates(to, &lineage->map, &status);
    }
    if (!has_key(to, "BUNIT"))
        fits_write_key_str(to, "BUNIT", unit, NULL, &status);
    fits_write_history(to, history, &status);
    fits_clear_errmsg();
    return pd_fits_writer_outcome(writer, status, err);
}
