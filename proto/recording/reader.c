/* Scans and checks a recording's HDUs, and then unpacks its rows into pairs. */
#include "proto/recording/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "proto/recording/columns.h"
#include "proto/wire/wire.h"

#define MAX_HDU_BYTES ((int64_t)1 << 50)
#define MAX_AXES 999

/* The HDU whose header was read last. */
struct hdu {
    int number;
    int64_t data_at, data_bytes, next_at;
    int64_t present_bytes; /* of the data */
};

struct buffer {
    char *bytes;
    size_t room;
};

struct pd_recording_reader {
    char *path;
    int fd;
    struct pd_recording_head head;
    int64_t files_at[PD_RECORDING_MAX_FILES];
    int64_t pair_count, given_count;
    bool is_cut_short;

    struct hdu hdu;
    struct pd_cards header;
    struct pd_table_layout layout;
    int64_t row_at, rows_left;

    struct buffer config, state, row, pixels[PD_MAX_CHANNELS];
    float output[PD_MAX_OUTPUTS];
    struct pd_recorded_pair pair;
};

bool pd_is_recording(const char *path)
{
    struct stat file;
    gzFile packed = stat(path, &file) == 0 && S_ISREG(file.st_mode) ? gzopen(path, "rbe") : NULL;
    struct pd_cards *header = packed ? malloc(sizeof *header) : NULL;
    bool is_recording = false;
    if (header) {
        header->count = gzread(packed, header->cards, PD_FITS_BLOCK_BYTES) / PD_CARD_BYTES;
        is_recording = pd_cards_has_text(header, "PDFORMAT", PD_RECORDING_FORMAT);
    }
    free(header);
    gzclose(packed);
    return is_recording;
}

static enum pd_status refuse(const struct pd_recording_reader *recording, const char *cause, struct pd_error *err)
{
    return pd_fail(err, PD_ERR_INPUT, "%s: HDU %d: %s", recording->path, recording->hdu.number, cause);
}

static enum pd_status read_at(const struct pd_recording_reader *recording, void *bytes, size_t count, int64_t at,
                              struct pd_error *err)
{
    for (size_t done = 0; done < count;) {
        const ssize_t got = pread(recording->fd, (char *)bytes + done, count - done, at + (int64_t)done);
        if (got <= 0)
            return pd_fail(err, PD_ERR_INPUT, "%s: cannot read it: %s", recording->path,
                           got ? strerror(errno) : "it is truncated");
        done += (size_t)got;
    }
    return PD_OK;
}

static enum pd_status make_room(const struct pd_recording_reader *recording, struct buffer *buffer, size_t bytes,
                                struct pd_error *err)
{
    if (buffer->bytes && bytes <= buffer->room)
        return PD_OK;
    free(buffer->bytes);
    *buffer = (struct buffer){ malloc(bytes + 1), bytes };
    return buffer->bytes ? PD_OK : pd_fail(err, PD_ERR_NOMEM, "%s: no memory for %zu bytes", recording->path, bytes);
}

static enum pd_status read_floats(const struct pd_recording_reader *recording, float *values, size_t count, int64_t at,
                                  struct pd_error *err)
{
    float stored[4096];
    const size_t room = sizeof stored / sizeof *stored;
    for (size_t done = 0; done < count; done += room) {
        const size_t part = count - done < room ? count - done : room;
        PD_TRY(read_at(recording, stored, part * sizeof *stored, at + (int64_t)(done * sizeof *stored), err));
        pd_fits_unpack(values + done, stored, part, sizeof *stored, false);
    }
    return PD_OK;
}

/* -1 if the header does not give a size. Doubles hold every size up to the limit exactly, and cannot overflow. */
static int64_t data_bytes_of(const struct pd_cards *header)
{
    const double bits = fabs(pd_cards_number(header, "BITPIX", 0));
    const int64_t axis_count = pd_cards_count(header, "NAXIS", -1, MAX_AXES);
    const int64_t heap = pd_cards_count(header, "PCOUNT", 0, MAX_HDU_BYTES);
    if (!(bits == 8 || bits == 16 || bits == 32 || bits == 64) || axis_count < 0 || heap < 0 ||
        pd_cards_count(header, "GCOUNT", 1, 1) != 1)
        return -1;
    double count = axis_count > 0;
    for (int axis = 1; axis <= axis_count; axis++) {
        const int64_t length = pd_cards_count(header, pd_keyword_numbered("NAXIS", axis).text, -1, MAX_HDU_BYTES);
        if (length < 0)
            return -1;
        count *= (double)length;
    }
    const double bytes = bits / 8 * (count + (double)heap);
    return bytes <= (double)MAX_HDU_BYTES ? (int64_t)bytes : -1;
}

/* Moves to the HDU at hdu.next_at. Zeros there are the end: a writer that was killed may have left them. */
static enum pd_status enter_hdu(struct pd_recording_reader *recording, bool *found, struct pd_error *err)
{
    struct hdu *hdu = &recording->hdu;
    char start[8] = "";
    *found = false;
    if (pread(recording->fd, start, sizeof start, hdu->next_at) < 0)
        return pd_fail(err, PD_ERR_INPUT, "%s: cannot read it: %s", recording->path, strerror(errno));
    if (!start[0])
        return PD_OK;
    hdu->number += hdu->next_at > 0;
    hdu->data_at = hdu->next_at;
    const enum pd_cards_outcome outcome = hdu->next_at == 0 || memcmp(start, "XTENSION", sizeof start) == 0
                                              ? pd_cards_read(&recording->header, recording->fd, &hdu->data_at)
                                              : PD_CARDS_CUT_SHORT;
    if (outcome == PD_CARDS_TOO_LONG)
        return pd_fail(err, PD_ERR_INPUT, "%s: HDU %d: its header is too long; the limit is %d cards", recording->path,
                       hdu->number, PD_MAX_CARDS);
    if (outcome == PD_CARDS_CUT_SHORT) {
        recording->is_cut_short = true;
        return PD_OK;
    }
    hdu->data_bytes = data_bytes_of(&recording->header);
    if (hdu->data_bytes < 0)
        return refuse(recording, "its header gives no usable size; the file is damaged", err);
    /* Taken after the header, since a writer lengthens the file before it says so. */
    const int64_t left_bytes = lseek(recording->fd, 0, SEEK_END) - hdu->data_at;
    hdu->present_bytes = left_bytes < 0 ? 0 : left_bytes < hdu->data_bytes ? left_bytes : hdu->data_bytes;
    recording->is_cut_short |= hdu->present_bytes < hdu->data_bytes;
    hdu->next_at = hdu->data_at + pd_fits_padded(hdu->data_bytes);
    *found = true;
    return PD_OK;
}

/* An HDU that is cut short cannot have its checksum, and gives what is left of it. */
static enum pd_status verify_hdu(const struct pd_recording_reader *recording, struct pd_error *err)
{
    const struct hdu *hdu = &recording->hdu;
    if (hdu->present_bytes < hdu->data_bytes ||
        pd_cards_verify(&recording->header, recording->fd, hdu->data_at, hdu->data_bytes))
        return PD_OK;
    return refuse(recording, PD_FITS_CHECKSUM_FAILURE, err);
}

static bool is_named(const struct pd_recording_reader *recording, const char *name)
{
    return pd_cards_has_text(&recording->header, "EXTNAME", name);
}

static enum pd_status read_bytes(struct pd_recording_reader *recording, struct buffer *buffer, int max_bytes,
                                 struct pd_error *err)
{
    const struct hdu *hdu = &recording->hdu;
    if (hdu->data_bytes > max_bytes)
        return pd_fail(err, PD_ERR_INPUT, "%s: HDU %d: too large at %" PRId64 " bytes; the limit is %d",
                       recording->path, hdu->number, hdu->data_bytes, max_bytes);
    if (hdu->present_bytes < hdu->data_bytes)
        return refuse(recording, "the file is truncated", err);
    PD_TRY(make_room(recording, buffer, (size_t)hdu->data_bytes, err));
    return read_at(recording, buffer->bytes, (size_t)hdu->data_bytes, hdu->data_at, err);
}

static void copy_text(const struct pd_cards *header, const char *key, char *to, size_t room)
{
    char text[PD_CARD_TEXT_BYTES];
    pd_cards_text(header, key, text);
    snprintf(to, room, "%.*s", (int)room - 1, text);
}

static enum pd_status read_primary(struct pd_recording_reader *recording, struct pd_error *err)
{
    const struct pd_cards *header = &recording->header;
    struct pd_recording_head *head = &recording->head;
    bool found;
    PD_TRY(enter_hdu(recording, &found, err));
    if (!found)
        return refuse(recording, "the file is truncated", err);
    if (!pd_is_recording(recording->path))
        return pd_fail(err, PD_ERR_INPUT, "%s: not a recording of phasedivd's", recording->path);
    const double version = pd_cards_number(header, "PDVERS", 0);
    if (version != 1 && version != PD_RECORDING_VERSION)
        return pd_fail(err, PD_ERR_INPUT, "%s: a recording in format %g; this version reads formats 1 and %d",
                       recording->path, version, PD_RECORDING_VERSION);
    char run_id[PD_CARD_TEXT_BYTES];
    pd_cards_text(header, "RUNID", run_id);
    head->run_id = strtoull(run_id, NULL, 16);
    head->generation = (uint32_t)pd_cards_count(header, "CONFGEN", 0, UINT32_MAX);
    copy_text(header, "BACKEND", head->backend, sizeof head->backend);
    copy_text(header, "CAUSE", head->cause, sizeof head->cause);
    head->wavelength_nm = pd_cards_number(header, "WAVELNTH", 0);
    head->basis = PD_BASIS_NOLL;
    for (enum pd_basis basis = PD_BASIS_NOLL; basis < PD_KNOWN_BASES; basis++)
        if (pd_cards_has_text(header, "BASIS", pd_basis_name(basis)))
            head->basis = basis;
    head->mode_count = (int)pd_cards_count(header, "NMODES", -1, PD_MAX_MODE - PD_FIRST_MODE + 1);
    head->output_count = (int)pd_cards_count(header, "NOUTPUTS", 0, PD_MAX_OUTPUTS);
    if (head->mode_count < 1 || head->output_count < 0 || pd_cards_number(header, "FIRSTMOD", 0) != PD_FIRST_MODE)
        return pd_fail(err, PD_ERR_INPUT, "%s: FIRSTMOD must be %d, NMODES from 1 to %d and NOUTPUTS at most %d",
                       recording->path, PD_FIRST_MODE, PD_MAX_MODE - PD_FIRST_MODE + 1, PD_MAX_OUTPUTS);
    head->channel_count = (int)pd_cards_count(header, "NCHANNEL", PD_CHANNELS, PD_MAX_CHANNELS);
    head->history_count = (int)pd_cards_count(header, "NHISTORY", 0, PD_MAX_CHANNELS);
    if (head->channel_count < 1 || head->history_count < 0)
        return pd_fail(err, PD_ERR_INPUT, "%s: NCHANNEL and NHISTORY must be from 1 to %d", recording->path,
                       PD_MAX_CHANNELS);
    return verify_hdu(recording, err);
}

static bool holds_floats(const struct pd_recording_reader *recording, size_t count)
{
    return pd_cards_number(&recording->header, "BITPIX", 0) == -32 && count > 0 &&
           recording->hdu.present_bytes == recording->hdu.data_bytes &&
           (size_t)recording->hdu.data_bytes == count * sizeof(float);
}

static enum pd_status note_file(struct pd_recording_reader *recording, struct pd_error *err)
{
    const struct pd_cards *header = &recording->header;
    struct pd_recording_head *head = &recording->head;
    if (head->file_count == PD_RECORDING_MAX_FILES)
        return refuse(recording, "there are too many FILE extensions", err);
    struct pd_recorded_file file = {
        .width_px = (int)pd_cards_count(header, "NAXIS1", -1, PD_MAX_PLANE_PX),
        .height_px = (int)pd_cards_count(header, "NAXIS2", -1, PD_MAX_PLANE_PX),
        .plane_count = (int)pd_cards_count(header, "NAXIS3", 1, INT32_MAX),
        .first_plane = (int)pd_cards_count(header, "PLANE0", 0, INT32_MAX),
        .stored_plane_count = (int)pd_cards_count(header, "NPLANES", 1, INT32_MAX),
    };
    copy_text(header, "KEY", file.key, sizeof file.key);
    if (file.width_px < 1 || file.height_px < 1 || file.plane_count < 1 || file.stored_plane_count < 1 ||
        !holds_floats(recording, pd_recorded_file_value_count(&file)))
        return refuse(recording, "a FILE that is truncated, too large, or not a float32 image", err);
    recording->files_at[head->file_count] = recording->hdu.data_at;
    head->files[head->file_count++] = file;
    return PD_OK;
}

static enum pd_status read_reference(struct pd_recording_reader *recording, struct pd_error *err)
{
    struct pd_recording_head *head = &recording->head;
    if (!holds_floats(recording, (size_t)head->mode_count))
        return refuse(recording, "the REFERENCE is not one float32 for each mode", err);
    head->has_reference = true;
    return read_floats(recording, head->reference_nm, (size_t)head->mode_count, recording->hdu.data_at, err);
}

/* Only the rows that are whole count, so none is longer than the file. */
static enum pd_status enter_table(struct pd_recording_reader *recording, struct pd_error *err)
{
    struct pd_error cause;
    if (pd_table_layout_read(&recording->layout, &recording->header, &recording->head, &cause) != PD_OK)
        return refuse(recording, cause.message, err);
    const int64_t declared = pd_cards_count(&recording->header, "NAXIS2", 0, MAX_HDU_BYTES);
    const int64_t present = recording->hdu.present_bytes / (int64_t)recording->layout.row_bytes;
    recording->rows_left = declared < 0 ? 0 : declared < present ? declared : present;
    recording->row_at = recording->hdu.data_at;
    return PD_OK;
}

/* These are verified when their turn comes, so that damage does not cost the pairs before it. */
static bool is_among_pairs(const struct pd_recording_reader *recording)
{
    return is_named(recording, "PAIRS") || is_named(recording, "STATE");
}

static enum pd_status scan_hdu(struct pd_recording_reader *recording, struct pd_error *err)
{
    if (is_named(recording, "CONFIG")) {
        PD_TRY(read_bytes(recording, &recording->config, PD_RECORDING_MAX_CONFIG_BYTES, err));
        recording->head.config_text = recording->config.bytes;
        recording->head.config_bytes = (size_t)recording->hdu.data_bytes;
    } else if (is_named(recording, "FILE")) {
        PD_TRY(note_file(recording, err));
    } else if (is_named(recording, "REFERENCE")) {
        PD_TRY(read_reference(recording, err));
    } else if (is_named(recording, "PAIRS")) {
        PD_TRY(enter_table(recording, err));
        recording->pair_count += recording->rows_left;
    }
    return is_among_pairs(recording) ? PD_OK : verify_hdu(recording, err);
}

static enum pd_status scan(struct pd_recording_reader *recording, struct pd_error *err)
{
    PD_TRY(pd_fits_file_open(&recording->fd, recording->path, err));
    PD_TRY(read_primary(recording, err));
    const struct hdu primary = recording->hdu;
    for (bool found = true; found;) {
        PD_TRY(enter_hdu(recording, &found, err));
        if (found)
            PD_TRY(scan_hdu(recording, err));
    }
    if (!recording->head.config_text)
        return pd_fail(err, PD_ERR_INPUT, "%s: it has no CONFIG; the file is truncated or damaged", recording->path);
    recording->hdu = primary;
    recording->rows_left = 0;
    return PD_OK;
}

enum pd_status pd_recording_open(struct pd_recording_reader **recording, const char *path, struct pd_error *err)
{
    *recording = calloc(1, sizeof **recording);
    if (!*recording)
        return pd_fail(err, PD_ERR_NOMEM, "%s: out of memory", path);
    (*recording)->fd = -1;
    (*recording)->path = strdup(path);
    const enum pd_status status =
        (*recording)->path ? scan(*recording, err) : pd_fail(err, PD_ERR_NOMEM, "%s: out of memory", path);
    if (status != PD_OK)
        pd_recording_close(recording);
    return status;
}

void pd_recording_close(struct pd_recording_reader **recording)
{
    struct pd_recording_reader *open = *recording;
    if (!open)
        return;
    if (open->fd >= 0)
        close(open->fd);
    for (int channel = 0; channel < PD_MAX_CHANNELS; channel++)
        free(open->pixels[channel].bytes);
    free(open->config.bytes);
    free(open->state.bytes);
    free(open->row.bytes);
    free(open->path);
    free(open);
    *recording = NULL;
}

const struct pd_recording_head *pd_recording_head(const struct pd_recording_reader *recording)
{
    return &recording->head;
}

int64_t pd_recording_pair_count(const struct pd_recording_reader *recording)
{
    return recording->pair_count;
}

bool pd_recording_is_cut_short(const struct pd_recording_reader *recording)
{
    return recording->is_cut_short;
}

enum pd_status pd_recording_read_file(struct pd_recording_reader *recording, int index, float *values,
                                      struct pd_error *err)
{
    return read_floats(recording, values, pd_recorded_file_value_count(&recording->head.files[index]),
                       recording->files_at[index], err);
}

/* Goes on to a table that has a row, and gives the pair any state on the way. */
static enum pd_status find_row(struct pd_recording_reader *recording, struct pd_error *err)
{
    while (recording->rows_left == 0) {
        bool found;
        PD_TRY(enter_hdu(recording, &found, err));
        if (!found)
            return pd_fail(err, PD_ERR_INPUT, "%s: it has changed while it was read", recording->path);
        if (is_among_pairs(recording))
            PD_TRY(verify_hdu(recording, err));
        if (is_named(recording, "PAIRS")) {
            PD_TRY(enter_table(recording, err));
        } else if (is_named(recording, "STATE")) {
            PD_TRY(read_bytes(recording, &recording->state, PD_RECORDING_MAX_STATE_BYTES, err));
            recording->pair.starts_segment = true;
            recording->pair.state = recording->state.bytes;
            recording->pair.state_bytes = (size_t)recording->hdu.data_bytes;
        }
    }
    return PD_OK;
}

/* Fills in what the file says once for all its rows. */
static void complete_result(const struct pd_recording_head *head, struct pd_coefficients_message *result)
{
    result->stamp.run_id = head->run_id;
    result->stamp.config_generation = head->generation;
    result->wavelength_nm = head->wavelength_nm;
    memcpy(result->backend, head->backend, sizeof result->backend);
    result->has_registration = 1;
    result->channel_count = (uint8_t)head->channel_count;
    result->coefficients.basis = result->provisional.basis = result->dither.basis = (uint16_t)head->basis;
    result->coefficients.first_mode = result->provisional.first_mode = result->dither.first_mode = PD_FIRST_MODE;
    result->coefficients.count = (uint16_t)head->mode_count;
    result->provisional.count =
        pd_wire_has_provisional(result->lock, result->provisional.nm) ? (uint16_t)head->mode_count : 0;
    for (int i = 0; i < head->mode_count; i++)
        if (result->dither.nm[i] != 0)
            result->dither.count = (uint16_t)head->mode_count;
    if (result->output.count != (uint32_t)head->output_count)
        result->output.count = 0;
}

static enum pd_status read_row(struct pd_recording_reader *recording, struct pd_error *err)
{
    const struct pd_table_layout *layout = &recording->layout;
    struct pd_recorded_pair *pair = &recording->pair;
    PD_TRY(make_room(recording, &recording->row, layout->row_bytes, err));
    PD_TRY(read_at(recording, recording->row.bytes, layout->row_bytes, recording->row_at, err));
    pair->pair = layout->shape;
    for (int channel = 0; channel < recording->head.channel_count; channel++) {
        PD_TRY(make_room(recording, &recording->pixels[channel], pd_frame_bytes(&pair->pair.frames[channel]), err));
        pair->pair.frames[channel].pixels = recording->pixels[channel].bytes;
    }
    pair->result.output.values = recording->output;
    for (int c = 0; c < pd_column_count; c++)
        if (layout->cells[c].count)
            pd_column_unpack(&pd_columns[c], layout->cells[c], recording->row.bytes + layout->starts[c], pair);
    complete_result(&recording->head, &pair->result);
    if (pair->result.stamp.sequence == 0)
        return pd_fail(err, PD_ERR_INPUT, "%s: pair %" PRId64 " is blank, as after a loss of power", recording->path,
                       recording->given_count);
    return PD_OK;
}

enum pd_status pd_recording_next(struct pd_recording_reader *recording, const struct pd_recorded_pair **pair,
                                 struct pd_error *err)
{
    *pair = NULL;
    if (recording->given_count == recording->pair_count)
        return PD_OK;
    recording->pair = (struct pd_recorded_pair){ .starts_segment = recording->given_count == 0 };
    PD_TRY(find_row(recording, err));
    PD_TRY(read_row(recording, err));
    recording->row_at += (int64_t)recording->layout.row_bytes;
    recording->rows_left--;
    recording->given_count++;
    *pair = &recording->pair;
    return PD_OK;
}
