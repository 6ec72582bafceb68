/* Appends pairs to a recording so that it is valid FITS whenever the writer is killed.
 *
 * A file ends in a table, and grows in four steps, between any two of which a FITS reader can open it:
 *
 *   1. it is lengthened with zeros;
 *   2. the table's PCOUNT claims them as its heap, which no column refers to;
 *   3. a row, or further HDUs that end in another table, are written there;
 *   4. one write gives the table its new NAXIS2 and a PCOUNT of 0.
 *
 * Simply appending would leave, after a kill, part of a row where readers expect a header.
 *
 * A table gets its checksums when it has ended, since no write could keep them true through those steps. */
#include "proto/recording/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "phasediv/version.h"
#include "proto/fits/cards.h"
#include "proto/recording/columns.h"

#define SECOND_NS 1000000000
#define NAXIS2_CARD 4 /* PCOUNT is the next */
#define WRITEBACK_BYTES (8 << 20)
#define NAME_ATTEMPTS 1000

struct table {
    int64_t header_at, rows_at, row_count;
    size_t row_bytes;
    uint32_t sum;         /* of its rows */
    struct pd_pair shape; /* without pixels */
};

struct pd_recording_writer {
    char path[PATH_MAX];
    int fd;
    struct pd_recording_head head; /* what it points to is used only while the file is created */
    struct table table;            /* the last one */
    int table_count;
    int64_t written_back_to;
    char *row;
    size_t row_room;
    struct pd_cards header;
};

/* Functions that return bool leave the cause of a failure in errno. */
static bool write_at(const struct pd_recording_writer *writer, const void *bytes, size_t count, int64_t at)
{
    for (size_t done = 0; done < count;) {
        const ssize_t written = pwrite(writer->fd, (const char *)bytes + done, count - done, at + (int64_t)done);
        if (written < 0 && errno != EINTR)
            return false;
        done += written > 0 ? (size_t)written : 0;
    }
    return true;
}

/* The values are bytes or floats. Their padding is left to whatever lengthens the file. */
static bool write_image(struct pd_recording_writer *writer, const void *values, size_t count, size_t bytes, int64_t *at)
{
    pd_cards_reserve_checksums(&writer->header);
    const size_t header_bytes = pd_cards_finish(&writer->header), total = count * bytes;
    const int64_t header_at = *at, data_at = header_at + (int64_t)header_bytes;
    uint32_t sum = 0;
    char stored[1 << 16];
    for (size_t done = 0; done < total; done += sizeof stored) {
        const size_t part = total - done < sizeof stored ? total - done : sizeof stored;
        pd_fits_pack(stored, (const char *)values + done, part / bytes, bytes, false);
        sum = pd_fits_sum(sum, stored, part, (int64_t)done);
        if (!write_at(writer, stored, part, data_at + (int64_t)done))
            return false;
    }
    *at = data_at + pd_fits_padded((int64_t)total);
    pd_cards_seal(&writer->header, sum);
    return write_at(writer, writer->header.cards, header_bytes, header_at);
}

static void begin_extension(struct pd_cards *header, const char *kind, int bitpix, int axis_count, const int64_t *axes)
{
    header->count = 0;
    pd_cards_add_text(header, "XTENSION", kind, NULL);
    pd_cards_add_integer(header, "BITPIX", bitpix, NULL);
    pd_cards_add_integer(header, "NAXIS", axis_count, NULL);
    for (int axis = 0; axis < axis_count; axis++)
        pd_cards_add_integer(header, pd_keyword_numbered("NAXIS", axis + 1).text, axes[axis], NULL);
    pd_cards_add_integer(header, "PCOUNT", 0, NULL);
    pd_cards_add_integer(header, "GCOUNT", 1, NULL);
}

static void name_extension(struct pd_cards *header, const char *name, int number, const char *comment)
{
    pd_cards_add_text(header, "EXTNAME", name, comment);
    pd_cards_add_integer(header, "EXTVER", number, NULL);
}

struct time_text {
    char text[48];
};

static struct time_text utc_text(int64_t utc_ns, bool for_name)
{
    struct time_text words = { "" };
    const time_t seconds = utc_ns / SECOND_NS;
    struct tm utc = { 0 };
    gmtime_r(&seconds, &utc);
    const size_t length = strftime(words.text, 32, for_name ? "%Y%m%dT%H%M%S" : "%Y-%m-%dT%H:%M:%S", &utc);
    snprintf(words.text + length, sizeof words.text - length, ".%06d", (int)(utc_ns % SECOND_NS / 1000));
    return words;
}

static void describe_recording(struct pd_cards *header, const struct pd_recording_head *head)
{
    char run_id[24];
    snprintf(run_id, sizeof run_id, "%016" PRIx64, head->run_id);
    pd_cards_add_literal(header, "SIMPLE", "T", NULL);
    pd_cards_add_integer(header, "BITPIX", 8, NULL);
    pd_cards_add_integer(header, "NAXIS", 0, NULL);
    pd_cards_add_literal(header, "EXTEND", "T", NULL);
    pd_cards_add_text(header, "PDFORMAT", PD_RECORDING_FORMAT, NULL);
    pd_cards_add_integer(header, "PDVERS", head->channel_count == PD_CHANNELS ? 1 : PD_RECORDING_VERSION,
                         "of the format");
    pd_cards_add_text(header, "CREATOR", "phasedivd " PD_VERSION, NULL);
    pd_cards_add_text(header, "DATE-OBS", utc_text(head->first_utc_ns, false).text, "receipt of the first pair");
    pd_cards_add_text(header, "TIMESYS", "UTC", NULL);
    pd_cards_add_text(header, "CAUSE", head->cause, "started, saved or lost");
    pd_cards_add_text(header, "RUNID", run_id, "changes when the daemon restarts");
    pd_cards_add_integer(header, "CONFGEN", head->generation, "the config's generation");
    pd_cards_add_text(header, "BACKEND", head->backend, NULL);
    pd_cards_add_real(header, "WAVELNTH", head->wavelength_nm, "[nm]");
    pd_cards_add_text(header, "BASIS", pd_basis_name(head->basis), NULL);
    pd_cards_add_integer(header, "FIRSTMOD", PD_FIRST_MODE, "the mode that each list starts with");
    pd_cards_add_integer(header, "NMODES", head->mode_count, NULL);
    pd_cards_add_integer(header, "NOUTPUTS", head->output_count, NULL);
    if (head->channel_count != PD_CHANNELS)
        pd_cards_add_integer(header, "NCHANNEL", head->channel_count, "frames in a row");
    if (head->history_count)
        pd_cards_add_integer(header, "NHISTORY", head->history_count, "rows in a fit: the mirror is the diversity");
}

static bool write_named_file(struct pd_recording_writer *writer, int index, int64_t *at)
{
    const struct pd_recorded_file *file = &writer->head.files[index];
    struct pd_cards *header = &writer->header;
    begin_extension(header, "IMAGE", -32, 3, (const int64_t[]){ file->width_px, file->height_px, file->plane_count });
    name_extension(header, "FILE", index + 1, "values of a file that the config names");
    pd_cards_add_text(header, "KEY", file->key, NULL);
    pd_cards_add_integer(header, "PLANE0", file->first_plane, "of that file, from 0, which is the first here");
    pd_cards_add_integer(header, "NPLANES", file->stored_plane_count, "in that file");
    return write_image(writer, file->values, pd_recorded_file_value_count(file), sizeof(float), at);
}

static bool write_head(struct pd_recording_writer *writer, int64_t *at)
{
    const struct pd_recording_head *head = &writer->head;
    struct pd_cards *header = &writer->header;
    describe_recording(header, head);
    if (!write_image(writer, NULL, 0, 1, at))
        return false;
    begin_extension(header, "IMAGE", 8, 1, &(int64_t){ (int64_t)head->config_bytes });
    name_extension(header, "CONFIG", 1, "the config's text, in UTF-8");
    if (!write_image(writer, head->config_text, head->config_bytes, 1, at))
        return false;
    for (int index = 0; index < head->file_count; index++)
        if (!write_named_file(writer, index, at))
            return false;
    if (!head->has_reference)
        return true;
    begin_extension(header, "IMAGE", -32, 1, &(int64_t){ head->mode_count });
    name_extension(header, "REFERENCE", 1, "measured by set-reference");
    pd_cards_add_text(header, "BUNIT", "nm", NULL);
    return write_image(writer, head->reference_nm, (size_t)head->mode_count, sizeof(float), at);
}

static void describe_column(struct pd_cards *header, int number, const struct pd_column *column, struct pd_cell cell,
                            const struct pd_pair *shape)
{
    char text[32];
    pd_cards_add_text(header, pd_keyword_numbered("TTYPE", number).text, column->name, NULL);
    snprintf(text, sizeof text, "%zu%c", cell.count, cell.type->code);
    pd_cards_add_text(header, pd_keyword_numbered("TFORM", number).text, text, NULL);
    if (column->unit)
        pd_cards_add_text(header, pd_keyword_numbered("TUNIT", number).text, column->unit, NULL);
    if (cell.type->zero)
        pd_cards_add_literal(header, pd_keyword_numbered("TZERO", number).text, cell.type->zero, "unsigned");
    if (column->shape >= PD_COLUMN_FRAME) {
        const struct pd_frame *frame = &shape->frames[column->shape - PD_COLUMN_FRAME];
        snprintf(text, sizeof text, "(%d,%d)", frame->width_px, frame->height_px);
        pd_cards_add_text(header, pd_keyword_numbered("TDIM", number).text, text, NULL);
    }
}

/* The header of a table with one row. */
static void describe_table(struct pd_recording_writer *writer, const struct table *table)
{
    struct pd_cards *header = &writer->header;
    int count = 0;
    for (int c = 0; c < pd_column_count; c++)
        count += pd_column_cell(&pd_columns[c], &writer->head, &table->shape).count > 0;
    begin_extension(header, "BINTABLE", 8, 2, (const int64_t[]){ (int64_t)table->row_bytes, 1 });
    pd_cards_add_integer(header, "TFIELDS", count, NULL);
    name_extension(header, "PAIRS", writer->table_count + 1, "a row for each pair and its result");
    for (int c = 0, number = 1; c < pd_column_count; c++) {
        const struct pd_cell cell = pd_column_cell(&pd_columns[c], &writer->head, &table->shape);
        if (cell.count > 0)
            describe_column(header, number++, &pd_columns[c], cell, &table->shape);
    }
    pd_cards_reserve_checksums(header);
}

static bool pack_row(struct pd_recording_writer *writer, const struct pd_recorded_pair *pair, size_t *row_bytes)
{
    struct pd_cell cells[PD_MAX_COLUMNS];
    size_t starts[PD_MAX_COLUMNS];
    *row_bytes = 0;
    for (int c = 0; c < pd_column_count; c++) {
        cells[c] = pd_column_cell(&pd_columns[c], &writer->head, &pair->pair);
        starts[c] = *row_bytes;
        *row_bytes += cells[c].count * cells[c].type->bytes;
    }
    if (*row_bytes > writer->row_room) {
        free(writer->row);
        writer->row = malloc(*row_bytes);
        writer->row_room = writer->row ? *row_bytes : 0;
    }
    for (int c = 0; c < pd_column_count && writer->row; c++)
        pd_column_pack(&pd_columns[c], cells[c], pair, writer->row + starts[c]);
    return writer->row;
}

static int64_t rows_end(const struct table *table)
{
    return table->rows_at + table->row_count * (int64_t)table->row_bytes;
}

int64_t pd_recording_bytes(const struct pd_recording_writer *writer)
{
    return pd_fits_padded(rows_end(&writer->table));
}

const char *pd_recording_path(const struct pd_recording_writer *writer)
{
    return writer->path;
}

/* Some file systems count no links at all, so the name is tried too. */
bool pd_recording_is_deleted(const struct pd_recording_writer *writer)
{
    struct stat file;
    return fstat(writer->fd, &file) == 0 && file.st_nlink == 0 && access(writer->path, F_OK) != 0;
}

static bool declare(struct pd_recording_writer *writer, int64_t row_count, int64_t heap_bytes)
{
    struct pd_cards *cards = &writer->header;
    cards->count = 0;
    pd_cards_add_integer(cards, "NAXIS2", row_count, NULL);
    pd_cards_add_integer(cards, "PCOUNT", heap_bytes, NULL);
    return write_at(writer, cards->cards, 2 * sizeof *cards->cards,
                    writer->table.header_at + (int64_t)NAXIS2_CARD * PD_CARD_BYTES);
}

/* A table that a failure has left with a heap stays without checksums, as does one whose seal cannot be written. */
static void seal_table(struct pd_recording_writer *writer)
{
    const struct table *table = &writer->table;
    struct pd_cards *header = &writer->header;
    if (writer->table_count == 0 ||
        pd_cards_read(header, writer->fd, &(int64_t){ table->header_at }) != PD_CARDS_READ ||
        pd_cards_number(header, "PCOUNT", 0) != 0)
        return;
    const int index = pd_cards_seal(header, table->sum);
    write_at(writer, header->cards[index], PD_CHECKSUM_CARDS * sizeof *header->cards,
             table->header_at + (int64_t)index * PD_CARD_BYTES);
}

/* Steps 1 and 2. A file that has no table yet has no name either, so nobody reads it. */
static bool make_room(struct pd_recording_writer *writer, int64_t end)
{
    const struct table *table = &writer->table;
    return ftruncate(writer->fd, pd_fits_padded(end)) == 0 &&
           (writer->table_count == 0 || declare(writer, table->row_count, end - rows_end(table)));
}

static bool add_row(struct pd_recording_writer *writer)
{
    struct table *table = &writer->table;
    const int64_t at = rows_end(table);
    if (!make_room(writer, at + (int64_t)table->row_bytes) || !write_at(writer, writer->row, table->row_bytes, at) ||
        !declare(writer, table->row_count + 1, 0))
        return false;
    table->sum = pd_fits_sum(table->sum, writer->row, table->row_bytes, at - table->rows_at);
    table->row_count++;
    return true;
}

static bool write_state(struct pd_recording_writer *writer, const struct pd_recorded_pair *pair, int64_t at)
{
    begin_extension(&writer->header, "IMAGE", 8, 1, &(int64_t){ (int64_t)pair->state_bytes });
    name_extension(&writer->header, "STATE", writer->table_count + 1, "the sensor's, before the next table");
    return write_image(writer, pair->state, pair->state_bytes, 1, &at);
}

static bool add_table(struct pd_recording_writer *writer, const struct pd_recorded_pair *pair, size_t row_bytes,
                      int64_t at)
{
    const int64_t state_room =
        pair->starts_segment ? PD_FITS_BLOCK_BYTES + pd_fits_padded((int64_t)pair->state_bytes) : 0;
    struct table table = { .header_at = at + state_room, .row_count = 1, .row_bytes = row_bytes, .shape = pair->pair };
    describe_table(writer, &table);
    table.rows_at = table.header_at + (int64_t)pd_cards_finish(&writer->header);
    if (!make_room(writer, rows_end(&table)) || (pair->starts_segment && !write_state(writer, pair, at)))
        return false;
    describe_table(writer, &table); /* again, as the other headers have used its room */
    if (!write_at(writer, writer->header.cards, pd_cards_finish(&writer->header), table.header_at) ||
        !write_at(writer, writer->row, row_bytes, table.rows_at) ||
        (writer->table_count > 0 && !declare(writer, writer->table.row_count, 0)))
        return false;
    seal_table(writer);
    table.sum = pd_fits_sum(0, writer->row, row_bytes, 0);
    writer->table = table;
    writer->table_count++;
    return true;
}

static bool has_same_shape(const struct pd_pair *one, const struct pd_pair *other, int channel_count)
{
    for (const struct pd_frame *a = one->frames, *b = other->frames; a < one->frames + channel_count; a++, b++)
        if (a->type != b->type || a->width_px != b->width_px || a->height_px != b->height_px)
            return false;
    return true;
}

/* None of this needs space on the disk. If it fails even so, the heap still covers what was half written. */
static void roll_back(struct pd_recording_writer *writer)
{
    static const char zeros[PD_FITS_BLOCK_BYTES];
    const int64_t end = rows_end(&writer->table), padded = pd_fits_padded(end);
    if (ftruncate(writer->fd, padded) != 0)
        return;
    write_at(writer, zeros, (size_t)(padded - end), end);
    declare(writer, writer->table.row_count, 0);
}

static enum pd_status fail_to_write(const char *path, struct pd_error *err)
{
    return pd_fail(err, PD_ERR_SYSTEM, "%s: cannot write it: %s", path, strerror(errno));
}

enum pd_status pd_recording_append(struct pd_recording_writer *writer, const struct pd_recorded_pair *pair,
                                   struct pd_error *err)
{
    size_t row_bytes;
    const bool follows =
        !pair->starts_segment && has_same_shape(&pair->pair, &writer->table.shape, writer->head.channel_count);
    if (!pack_row(writer, pair, &row_bytes) ||
        !(follows ? add_row(writer) : add_table(writer, pair, row_bytes, pd_recording_bytes(writer)))) {
        const enum pd_status status = fail_to_write(writer->path, err);
        roll_back(writer);
        return status;
    }
    /* The disk is set going, without a wait, so that little is left for the one at the end. */
    const int64_t waiting_bytes = rows_end(&writer->table) - writer->written_back_to;
    if (waiting_bytes >= WRITEBACK_BYTES) {
        sync_file_range(writer->fd, writer->written_back_to, waiting_bytes, SYNC_FILE_RANGE_WRITE);
        writer->written_back_to += waiting_bytes;
    }
    return PD_OK;
}

static bool name_file(char path[PATH_MAX], const char *folder, const struct pd_recording_head *head, int attempt,
                      const char *ending)
{
    const bool is_plain = strcmp(head->cause, "started") == 0;
    errno = ENAMETOOLONG;
    return snprintf(path, PATH_MAX, "%s/rec-%sZ%s%s%s", folder,
                    utc_text(head->first_utc_ns + (int64_t)1000 * attempt, true).text, is_plain ? "" : "-",
                    is_plain ? "" : head->cause, ending) < PATH_MAX;
}

static bool open_draft(struct pd_recording_writer *writer, const char *folder, char draft[PATH_MAX])
{
    for (int attempt = 0; attempt < NAME_ATTEMPTS && name_file(draft, folder, &writer->head, attempt, ".part");
         attempt++) {
        writer->fd = open(draft, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (writer->fd >= 0 || errno != EEXIST)
            break;
    }
    return writer->fd >= 0;
}

static bool take_name(struct pd_recording_writer *writer, const char *folder, const char *draft)
{
    for (int attempt = 0; attempt < NAME_ATTEMPTS && name_file(writer->path, folder, &writer->head, attempt, ".fits");
         attempt++) {
        if (pd_file_take_name(draft, writer->path, false))
            return true;
        if (errno != EEXIST)
            break;
    }
    return false;
}

enum pd_status pd_recording_create(struct pd_recording_writer **writer, const char *folder,
                                   const struct pd_recording_head *head, const struct pd_recorded_pair *first,
                                   struct pd_error *err)
{
    struct pd_recording_writer *made = *writer = calloc(1, sizeof *made);
    if (!made)
        return pd_fail(err, PD_ERR_NOMEM, "no memory to start a recording");
    made->fd = -1;
    made->head = *head;
    char draft[PATH_MAX];
    int64_t at = 0;
    size_t row_bytes;
    if (open_draft(made, folder, draft) && write_head(made, &at) && pack_row(made, first, &row_bytes) &&
        add_table(made, first, row_bytes, at) && take_name(made, folder, draft))
        return PD_OK;
    pd_fail(err, PD_ERR_SYSTEM, "%s: cannot write a file there: %s", folder, strerror(errno));
    if (made->fd >= 0)
        unlink(draft);
    pd_recording_finish(writer, NULL);
    return PD_ERR_SYSTEM;
}

enum pd_status pd_recording_sync(struct pd_recording_writer *writer, struct pd_error *err)
{
    return !writer || fdatasync(writer->fd) == 0 ? PD_OK : fail_to_write(writer->path, err);
}

enum pd_status pd_recording_finish(struct pd_recording_writer **writer, struct pd_error *err)
{
    if (!*writer)
        return PD_OK;
    seal_table(*writer);
    const enum pd_status status =
        (*writer)->fd < 0 || close((*writer)->fd) == 0 ? PD_OK : fail_to_write((*writer)->path, err);
    free((*writer)->row);
    free(*writer);
    *writer = NULL;
    return status;
}
