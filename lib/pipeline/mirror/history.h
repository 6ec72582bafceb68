/* Where the mirror is the diversity: one camera's last frames, and how the mirror's moves set each apart. */
#ifndef PD_PIPELINE_MIRROR_HISTORY_H
#define PD_PIPELINE_MIRROR_HISTORY_H

#include "phasediv/sensor.h"

struct frame_history;

/* Only this allocates. It keeps no pointer to the settings. After a failure frame_history_destroy is still due. */
enum pd_status frame_history_create(struct frame_history **history, const struct pd_settings *settings,
                                    struct pd_error *err);
void frame_history_destroy(struct frame_history **history);

/* Those to make the sensor from. It is given each frame's cut alone, so that the history's size is known beforehand. */
const struct pd_settings *frame_history_settings(const struct frame_history *history);

/* The next frame is the first. */
void frame_history_forget(struct frame_history *history);

/* As pd_sensor_estimate, with one new frame, which has passed pd_settings_check_frame under the camera's `settings`.
 * A frame that the request refuses ends the history. Until that is full again, results are PD_FLAG_NO_DIVERSITY. */
enum pd_status frame_history_estimate(struct frame_history *history, struct pd_sensor *sensor,
                                      const struct pd_settings *settings, const struct pd_frame *frame,
                                      const struct pd_request *request, struct pd_result *result, struct pd_error *err);

/* After each estimate: writes a move of this RMS, if the next fit might otherwise lack diversity. Returns the count of
 * its modes, which start at PD_FIRST_MODE, or 0. */
int frame_history_dither(struct frame_history *history, float rms_nm, float *change_nm);

/* All that one frame hands to the next. */
size_t frame_history_state_bytes(const struct frame_history *history);
void frame_history_save(const struct frame_history *history, void *state);
/* Fails with PD_ERR_INPUT, and forgets, for bytes that frame_history_save cannot have written. */
enum pd_status frame_history_load(struct frame_history *history, const void *state, struct pd_error *err);

#endif
