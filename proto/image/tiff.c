/* Checks a TIFF's pages through libtiff, and decodes their strips or tiles into floats. */
#include "proto/image/tiff.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <tiffio.h>
#include <unistd.h>

#include "proto/fits/file.h"
#include "proto/image/imagej.h"

#define MAX_SPARE_TILE_PX (4096 * 4096) /* a tile may be larger than its page, but not beyond this */

struct pd_tiff {
    char *path;
    TIFF *file;
    uint64_t file_bytes;
    char complaint[200]; /* libtiff's last error */
    struct pd_imagej imagej;
    uint32_t width_px, height_px;
    uint64_t *pages_at; /* the byte at which each plane's directory lies */
    int64_t page_count, plane_count;
};

/* How a page is stored. A strip is a block as wide as the page. */
struct page {
    uint32_t width_px, height_px, block_width_px, block_height_px;
    uint16_t bits, format;
};

bool pd_is_tiff(const char *path)
{
    static const char signatures[][4] = {
        { 'I', 'I', 42, 0 }, { 'M', 'M', 0, 42 }, { 'I', 'I', 43, 0 }, { 'M', 'M', 0, 43 }
    };
    struct stat about;
    const int fd = stat(path, &about) == 0 && S_ISREG(about.st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return false;
    char start[4];
    const bool is_read = read(fd, start, sizeof start) == sizeof start;
    close(fd);
    for (size_t i = 0; is_read && i < sizeof signatures / sizeof *signatures; i++)
        if (memcmp(start, signatures[i], sizeof start) == 0)
            return true;
    return false;
}

static enum pd_status refuse_damage(const struct pd_tiff *tiff, int64_t plane, struct pd_error *err)
{
    return pd_fail(err, PD_ERR_INPUT,
                   "%s: the TIFF is truncated or damaged at plane %" PRId64 "%s%s%s; copy or save it again", tiff->path,
                   plane + 1, tiff->complaint[0] ? " (" : "", tiff->complaint, tiff->complaint[0] ? ")" : "");
}

#if TIFFLIB_VERSION >= 20221213
/* With no `tiff` it drops the message: warnings are mostly of other programs' private tags. */
__attribute__((format(printf, 4, 0))) static int keep_complaint(TIFF *file, void *tiff, const char *module,
                                                                const char *format, va_list arguments)
{
    (void)file;
    (void)module;
    struct pd_tiff *keeper = tiff;
    if (keeper)
        vsnprintf(keeper->complaint, sizeof keeper->complaint, format, arguments);
    return 1;
}

static TIFF *open_file(struct pd_tiff *tiff, const char *mode)
{
    TIFFOpenOptions *options = TIFFOpenOptionsAlloc();
    if (!options)
        return NULL;
    TIFFOpenOptionsSetErrorHandlerExtR(options, keep_complaint, tiff);
    TIFFOpenOptionsSetWarningHandlerExtR(options, keep_complaint, NULL);
    TIFF *file = TIFFOpenExt(tiff->path, mode, options);
    TIFFOpenOptionsFree(options);
    return file;
}
#else
/* Before 4.5 the handlers belong to the whole process, so libtiff is left to print its own messages. */
static TIFF *open_file(struct pd_tiff *tiff, const char *mode)
{
    return TIFFOpen(tiff->path, mode);
}
#endif

/* A palette in which no colour ever falls, or none ever rises, only tints the counts. */
static bool is_ramp(TIFF *file, int bits)
{
    uint16_t *colours[3];
    if (bits > 16 || !TIFFGetField(file, TIFFTAG_COLORMAP, &colours[0], &colours[1], &colours[2]))
        return false;
    bool rises = false, falls = false;
    for (int colour = 0; colour < 3; colour++) {
        for (int i = 1; i < 1 << bits; i++) {
            rises |= colours[colour][i] > colours[colour][i - 1];
            falls |= colours[colour][i] < colours[colour][i - 1];
        }
    }
    return rises != falls;
}

static enum pd_status check_pixel_type(const struct pd_tiff *tiff, const struct page *page, struct pd_error *err)
{
    uint16_t samples = 1, photometric = PHOTOMETRIC_MINISBLACK, compression = COMPRESSION_NONE;
    TIFFGetField(tiff->file, TIFFTAG_SAMPLESPERPIXEL, &samples);
    TIFFGetField(tiff->file, TIFFTAG_PHOTOMETRIC, &photometric);
    TIFFGetField(tiff->file, TIFFTAG_COMPRESSION, &compression);
    if (samples != 1)
        return pd_fail(
            err, PD_ERR_INPUT,
            "%s: it is in colour or has transparency, with %d samples a pixel. Save one grey channel: in "
            "ImageJ, Image > Color > Split Channels. For a stack from tifffile, give photometric=\"minisblack\"",
            tiff->path, samples);
    const bool is_tinted = photometric == PHOTOMETRIC_PALETTE &&
                           (tiff->imagej.is_present ? !tiff->imagej.is_colour : is_ramp(tiff->file, page->bits));
    /* MINISWHITE is how ImageJ saves an inverted LUT, over the same counts. */
    if (photometric != PHOTOMETRIC_MINISBLACK && photometric != PHOTOMETRIC_MINISWHITE && !is_tinted)
        return pd_fail(err, PD_ERR_INPUT,
                       "%s: its pixels are colours, from a palette or a mosaic, and not counts; save the camera's "
                       "frames in grey",
                       tiff->path);
    const bool is_integer = page->format == SAMPLEFORMAT_UINT || page->format == SAMPLEFORMAT_INT;
    const bool is_wide = page->bits == 32 || page->bits == 64;
    if (!(is_integer ? is_wide || page->bits == 8 || page->bits == 16 : is_wide && page->format == SAMPLEFORMAT_IEEEFP))
        return pd_fail(
            err, PD_ERR_INPUT,
            "%s: its pixels are %d-bit %s; save them as 8, 16, 32 or 64-bit integers, or 32 or 64-bit floats",
            tiff->path, page->bits,
            is_integer                            ? "integers"
            : page->format == SAMPLEFORMAT_IEEEFP ? "floats"
                                                  : "complex or untyped values");
    if (!TIFFIsCODECConfigured(compression))
        return pd_fail(err, PD_ERR_INPUT, "%s: this libtiff cannot decode its compression (%d); save it uncompressed",
                       tiff->path, compression);
    return PD_OK;
}

/* Of libtiff's current directory, which holds `plane`. */
static enum pd_status describe_page(const struct pd_tiff *tiff, int64_t plane, struct page *page, struct pd_error *err)
{
    TIFF *file = tiff->file;
    *page = (struct page){ .bits = 1, .format = SAMPLEFORMAT_UINT };
    TIFFGetField(file, TIFFTAG_IMAGEWIDTH, &page->width_px);
    TIFFGetField(file, TIFFTAG_IMAGELENGTH, &page->height_px);
    TIFFGetField(file, TIFFTAG_BITSPERSAMPLE, &page->bits);
    TIFFGetField(file, TIFFTAG_SAMPLEFORMAT, &page->format);
    if (page->width_px > PD_FITS_MAX_SIDE_PX || page->height_px > PD_FITS_MAX_SIDE_PX)
        return pd_fail(err, PD_ERR_INPUT,
                       "%s: too large at %" PRIu32 " x %" PRIu32 " pixels; crop it to at most %d a side", tiff->path,
                       page->width_px, page->height_px, PD_FITS_MAX_SIDE_PX);
    if (tiff->page_count > 0 && (page->width_px != tiff->width_px || page->height_px != tiff->height_px))
        return pd_fail(err, PD_ERR_INPUT,
                       "%s: page %" PRId64 " has %" PRIu32 " x %" PRIu32 " pixels, but the first has %" PRIu32
                       " x %" PRIu32 "; save pages of different sizes in different files",
                       tiff->path, plane + 1, page->width_px, page->height_px, tiff->width_px, tiff->height_px);
    PD_TRY(check_pixel_type(tiff, page, err));

    uint32_t depth = 1;
    TIFFGetField(file, TIFFTAG_IMAGEDEPTH, &depth);
    if (depth != 1)
        return pd_fail(err, PD_ERR_INPUT,
                       "%s: one page holds a volume of %" PRIu32 " planes; save a page for each plane", tiff->path,
                       depth);
    if (TIFFIsTiled(file)) {
        TIFFGetField(file, TIFFTAG_TILEWIDTH, &page->block_width_px);
        TIFFGetField(file, TIFFTAG_TILELENGTH, &page->block_height_px);
    } else {
        uint32_t rows = UINT32_MAX;
        TIFFGetField(file, TIFFTAG_ROWSPERSTRIP, &rows);
        page->block_width_px = page->width_px;
        page->block_height_px = rows < page->height_px ? rows : page->height_px;
    }
    const uint64_t page_px = (uint64_t)page->width_px * page->height_px,
                   block_px = (uint64_t)page->block_width_px * page->block_height_px;
    const bool is_sound = page_px > 0 && block_px > 0 && (block_px <= page_px || block_px <= MAX_SPARE_TILE_PX);
    return is_sound ? PD_OK : refuse_damage(tiff, plane, err);
}

static uint64_t plane_bytes(const struct page *page)
{
    return (uint64_t)page->width_px * page->height_px * (page->bits / 8);
}

static bool is_compressed(TIFF *file)
{
    uint16_t compression = COMPRESSION_NONE;
    TIFFGetField(file, TIFFTAG_COMPRESSION, &compression);
    return compression != COMPRESSION_NONE;
}

/* So that a file which was cut short is refused before any result is printed. */
static bool has_all_blocks(const struct pd_tiff *tiff, const struct page *page)
{
    TIFF *file = tiff->file;
    const uint32_t count = TIFFIsTiled(file) ? TIFFNumberOfTiles(file) : TIFFNumberOfStrips(file);
    uint64_t total_bytes = 0;
    for (uint32_t block = 0; block < count; block++) {
        const uint64_t at = TIFFGetStrileOffset(file, block), bytes = TIFFGetStrileByteCount(file, block);
        if (at == 0 || bytes == 0 || at > tiff->file_bytes || bytes > tiff->file_bytes - at)
            return false;
        total_bytes += bytes;
    }
    return is_compressed(file) || total_bytes >= plane_bytes(page);
}

/* Past 4 GB ImageJ writes only the first directory, and after it all the planes without gaps. A page that another
 * program has split off keeps the description too, but has its directory last. */
static enum pd_status count_unlisted_planes(struct pd_tiff *tiff, const struct page *page, struct pd_error *err)
{
    TIFF *file = tiff->file;
    const uint64_t at = TIFFGetStrileOffset(file, 0), bytes = plane_bytes(page);
    if (tiff->imagej.image_count == 1 || bytes == 0 || is_compressed(file) || TIFFIsTiled(file) ||
        at < tiff->pages_at[0])
        return PD_OK;
    const int64_t held = (int64_t)((tiff->file_bytes - at) / bytes);
    if (held < tiff->imagej.image_count)
        return pd_fail(err, PD_ERR_INPUT,
                       "%s: the TIFF is truncated: ImageJ's header counts %d planes, and it holds %" PRId64
                       "; copy or save it again",
                       tiff->path, tiff->imagej.image_count, held);
    tiff->plane_count = tiff->imagej.image_count;
    return PD_OK;
}

static enum pd_status add_page(struct pd_tiff *tiff, struct page *page, struct pd_error *err)
{
    const int64_t count = tiff->page_count;
    const char *description = NULL;
    TIFFGetField(tiff->file, TIFFTAG_IMAGEDESCRIPTION, &description);
    if (count == 0 && !pd_imagej_parse(&tiff->imagej, description))
        return pd_fail(err, PD_ERR_INPUT, "%s: a number in ImageJ's description of the stack is damaged; save it again",
                       tiff->path);
    PD_TRY(describe_page(tiff, count, page, err));
    if (!has_all_blocks(tiff, page))
        return refuse_damage(tiff, count, err);
    if ((count & (count - 1)) == 0) { /* the room doubles */
        uint64_t *larger = reallocarray(tiff->pages_at, count ? 2 * (size_t)count : 1, sizeof *larger);
        if (!larger)
            return pd_fail(err, PD_ERR_NOMEM, "%s: out of memory", tiff->path);
        tiff->pages_at = larger;
    }
    tiff->pages_at[count] = TIFFCurrentDirOffset(tiff->file);
    tiff->plane_count = ++tiff->page_count;
    tiff->width_px = page->width_px;
    tiff->height_px = page->height_px;
    return PD_OK;
}

static enum pd_status list_pages(struct pd_tiff *tiff, struct pd_error *err)
{
    for (bool is_first = true;; is_first = false) {
        uint32_t kind = 0;
        TIFFGetField(tiff->file, TIFFTAG_SUBFILETYPE, &kind);
        const bool is_plane = !(kind & (FILETYPE_REDUCEDIMAGE | FILETYPE_MASK)),
                   is_last = TIFFLastDirectory(tiff->file);
        struct page page = { 0 };
        if (is_plane)
            PD_TRY(add_page(tiff, &page, err));
        if (is_plane && is_first && is_last)
            return count_unlisted_planes(tiff, &page, err);
        if (is_last)
            return tiff->page_count
                       ? PD_OK
                       : pd_fail(err, PD_ERR_INPUT,
                                 "%s: it holds only thumbnails or masks; give the file of the frames", tiff->path);
        if (!TIFFReadDirectory(tiff->file))
            return refuse_damage(tiff, tiff->page_count, err);
    }
}

static enum pd_status find_shape(const struct pd_tiff *tiff, struct pd_tiff_shape *shape, struct pd_error *err)
{
    const struct pd_imagej *imagej = &tiff->imagej;
    *shape = (struct pd_tiff_shape){ (int)tiff->width_px, (int)tiff->height_px, imagej->channel_count,
                                     imagej->slice_count, imagej->frame_count };
    if ((double)shape->channel_count * shape->slice_count * shape->frame_count == (double)tiff->plane_count)
        return PD_OK;
    if (tiff->plane_count > 1 && (shape->channel_count > 1) + (shape->slice_count > 1) + (shape->frame_count > 1) > 1)
        return pd_fail(err, PD_ERR_INPUT,
                       "%s: ImageJ's description has %d channels, %d slices and %d frames, but there are %" PRId64
                       " pages, so their order is unknown; open it in ImageJ and save it again",
                       tiff->path, shape->channel_count, shape->slice_count, shape->frame_count, tiff->plane_count);
    shape->channel_count = shape->frame_count = 1;
    shape->slice_count = (int)tiff->plane_count;
    return PD_OK;
}

static enum pd_status open_tiff(struct pd_tiff *tiff, struct pd_tiff_shape *shape, struct pd_error *err)
{
    struct stat about;
    if (stat(tiff->path, &about) != 0)
        return pd_fail(err, PD_ERR_INPUT, "%s: cannot open it: %s", tiff->path, strerror(errno));
    tiff->file_bytes = (uint64_t)about.st_size;
    tiff->file = open_file(tiff, "rm"); /* not mapped, since a file that shrinks would then end the process */
    if (!tiff->file)
        return refuse_damage(tiff, 0, err);
    PD_TRY(list_pages(tiff, err));
    return find_shape(tiff, shape, err);
}

enum pd_status pd_tiff_open(struct pd_tiff **tiff, struct pd_tiff_shape *shape, const char *path, struct pd_error *err)
{
    *tiff = calloc(1, sizeof **tiff);
    if (*tiff)
        (*tiff)->path = strdup(path);
    const enum pd_status status =
        *tiff && (*tiff)->path ? open_tiff(*tiff, shape, err) : pd_fail(err, PD_ERR_NOMEM, "%s: out of memory", path);
    if (status != PD_OK)
        pd_tiff_close(tiff);
    return status;
}

void pd_tiff_close(struct pd_tiff **tiff)
{
    if (!*tiff)
        return;
    if ((*tiff)->file)
        TIFFClose((*tiff)->file);
    free((*tiff)->pages_at);
    free((*tiff)->path);
    free(*tiff);
    *tiff = NULL;
}

static double sample_of(const struct page *page, const void *samples, size_t i)
{
    const bool is_signed = page->format == SAMPLEFORMAT_INT;
    if (page->format == SAMPLEFORMAT_IEEEFP)
        return page->bits == 32 ? ((const float *)samples)[i] : ((const double *)samples)[i];
    switch (page->bits) {
    case 8:
        return is_signed ? (double)((const int8_t *)samples)[i] : (double)((const uint8_t *)samples)[i];
    case 16:
        return is_signed ? (double)((const int16_t *)samples)[i] : (double)((const uint16_t *)samples)[i];
    case 32:
        return is_signed ? (double)((const int32_t *)samples)[i] : (double)((const uint32_t *)samples)[i];
    default:
        return is_signed ? (double)((const int64_t *)samples)[i] : (double)((const uint64_t *)samples)[i];
    }
}

/* Decodes the block whose first pixel is at (x, y), down to `rows` rows. */
static bool read_block(const struct pd_tiff *tiff, const struct page *page, int64_t plane, uint32_t x, uint32_t y,
                       uint32_t rows, void *block)
{
    TIFF *file = tiff->file;
    const tmsize_t count = (tmsize_t)page->block_width_px * rows, sample_bytes = page->bits / 8,
                   bytes = count * sample_bytes;
    if (TIFFIsTiled(file))
        return TIFFReadEncodedTile(file, TIFFComputeTile(file, x, y, 0, 0), block, bytes) == bytes;
    if (plane < tiff->page_count)
        return TIFFReadEncodedStrip(file, TIFFComputeStrip(file, y, 0), block, bytes) == bytes;
    /* No directory lists this plane, so libtiff cannot reach it. */
    const uint64_t at = TIFFGetStrileOffset(file, 0) + (uint64_t)plane * plane_bytes(page) +
                        (uint64_t)y * page->width_px * (uint64_t)sample_bytes;
    if (pread(TIFFFileno(file), block, (size_t)bytes, (off_t)at) != bytes)
        return false;
    if (TIFFIsByteSwapped(file) && page->bits == 16)
        TIFFSwabArrayOfShort(block, count);
    else if (TIFFIsByteSwapped(file) && page->bits == 32)
        TIFFSwabArrayOfLong(block, count);
    else if (TIFFIsByteSwapped(file) && page->bits == 64)
        TIFFSwabArrayOfLong8(block, count);
    return true;
}

static bool read_blocks(const struct pd_tiff *tiff, const struct page *page, int64_t plane, void *block, float *pixels)
{
    const bool is_calibrated = page->format == SAMPLEFORMAT_UINT; /* as ImageJ stores every integer */
    const double offset = is_calibrated ? tiff->imagej.offset : 0, gain = is_calibrated ? tiff->imagej.gain : 1;
    for (uint32_t y = 0; y < page->height_px; y += page->block_height_px) {
        const uint32_t rows = page->height_px - y < page->block_height_px ? page->height_px - y : page->block_height_px;
        for (uint32_t x = 0; x < page->width_px; x += page->block_width_px) {
            if (!read_block(tiff, page, plane, x, y, TIFFIsTiled(tiff->file) ? page->block_height_px : rows, block))
                return false;
            for (size_t row = 0; row < rows; row++)
                for (size_t column = 0; column < page->block_width_px && x + column < page->width_px; column++)
                    pixels[(y + row) * page->width_px + x + column] =
                        (float)(offset + gain * sample_of(page, block, row * page->block_width_px + column));
        }
    }
    return true;
}

enum pd_status pd_tiff_read_plane(struct pd_tiff *tiff, int64_t plane, float *pixels, struct pd_error *err)
{
    if (plane < 0 || plane >= tiff->plane_count)
        return pd_fail(err, PD_ERR_INPUT, "%s: it has no plane %" PRId64, tiff->path, plane + 1);
    tiff->complaint[0] = '\0';
    if (!TIFFSetSubDirectory(tiff->file, tiff->pages_at[plane < tiff->page_count ? plane : 0]))
        return refuse_damage(tiff, plane, err);
    struct page page;
    PD_TRY(describe_page(tiff, plane, &page, err));
    const size_t block_bytes = (size_t)page.block_width_px * page.block_height_px * (page.bits / 8);
    void *block = block_bytes ? calloc(block_bytes, 1) : NULL;
    if (!block)
        return pd_fail(err, PD_ERR_NOMEM, "%s: out of memory", tiff->path);
    const bool is_read = read_blocks(tiff, &page, plane, block, pixels);
    free(block);
    return is_read ? PD_OK : refuse_damage(tiff, plane, err);
}
