/* Appends the ring's pairs to a recording, and starts a new file at a state when one is full. */
#include "daemon/recorder/segment_writer.h"

#include <errno.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "lib/pipeline/formats.h"

bool segment_writer_advance(struct segment_writer *writer, const struct ring *ring, struct segment_step *step)
{
    *step = (struct segment_step){ 0 };
    for (uint64_t at = writer->position;;) {
        const uint64_t before = at;
        const struct entry *entry = ring_next(ring, &at, writer->end);
        if (!entry)
            return false;
        if (entry->kind == ENTRY_PAIR) {
            step->pair = (const struct pair_entry *)entry;
            writer->position = at;
            return true;
        }
        step->state = (const struct state_entry *)entry;
        writer->position = before;
    }
}

static enum pd_status fail_at_folder(const char *folder, struct pd_error *err)
{
    return pd_fail(err, PD_ERR_SYSTEM, "%s: cannot write a file there: %s", folder, strerror(errno));
}

static enum pd_status check_space(const char *folder, double min_free_mb, struct pd_error *err)
{
    struct statvfs disk;
    if (statvfs(folder, &disk) != 0)
        return fail_at_folder(folder, err);
    const double free_mb = (double)disk.f_bavail * (double)disk.f_frsize / 1e6;
    if (free_mb < min_free_mb)
        return pd_fail(err, PD_ERR_SYSTEM, "%s: the disk has %.1f MB left, and recording.min_free_mb is %g", folder,
                       free_mb, min_free_mb);
    return PD_OK;
}

enum pd_status segment_writer_check_folder(const char *folder, double min_free_mb, struct pd_error *err)
{
    return access(folder, W_OK | X_OK) == 0 ? check_space(folder, min_free_mb, err) : fail_at_folder(folder, err);
}

static enum pd_status begin_file(struct segment_writer *writer, const struct pd_config *config,
                                 const struct pd_recorded_pair *pair, struct pd_error *err)
{
    const struct pd_stamp *stamp = &pair->result.stamp;
    struct pd_recording_head head = { .run_id = stamp->run_id,
                                      .generation = stamp->config_generation,
                                      .first_utc_ns = pair->utc_ns };
    memcpy(head.backend, pair->result.backend, sizeof head.backend);
    snprintf(head.cause, sizeof head.cause, "%s", writer->cause);
    pd_config_describe(config, &head);
    writer->generation = head.generation;
    writer->min_free_mb = config->recording.min_free_mb;
    PD_TRY(check_space(writer->folder, writer->min_free_mb, err));
    return pd_recording_create(&writer->file, writer->folder, &head, pair, err);
}

static bool is_file_over(const struct segment_writer *writer, const struct segment_step *step)
{
    return !writer->file || writer->generation != step->pair->pair.result.stamp.config_generation ||
           (double)pd_recording_bytes(writer->file) >= step->state->held->config.recording.file_mb * 1e6;
}

static enum pd_status write_step(struct segment_writer *writer, const struct segment_step *step, bool *began_file,
                                 struct pd_error *err)
{
    const struct state_entry *state = step->state;
    struct pd_recorded_pair pair = step->pair->pair;
    *began_file = state && is_file_over(writer, step);
    if (state && (*began_file || !state->follows_on)) {
        pair.starts_segment = true;
        pair.state = state->state;
        pair.state_bytes = state->state_bytes;
    }
    if (*began_file) {
        PD_TRY(pd_recording_finish(&writer->file, err));
        return begin_file(writer, &state->held->config, &pair, err);
    }
    PD_TRY(check_space(writer->folder, writer->min_free_mb, err));
    return pd_recording_append(writer->file, &pair, err);
}

enum pd_status segment_writer_write(struct segment_writer *writer, const struct segment_step *step, bool *began_file,
                                    struct pd_error *err)
{
    const enum pd_status status = write_step(writer, step, began_file, err);
    if (status != PD_OK)
        pd_recording_finish(&writer->file, NULL);
    return status;
}
