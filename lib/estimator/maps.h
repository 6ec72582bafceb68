/* Pictures of the last estimate's fit, for people to look at. Like pd_sensor_residual they must be made before the next
 * estimate, and fail with PD_ERR_INPUT if the pair was refused before any fit. */
#ifndef PD_ESTIMATOR_MAPS_H
#define PD_ESTIMATOR_MAPS_H

#include "phasediv/sensor.h"

/* The side of the square on which the sensor samples the pupil. */
int pd_sensor_pupil_px(const struct pd_sensor *sensor);

/* The optical path of the reported modes from 4 on, as [y][x] on that square, and NaN outside the pupil. */
enum pd_status pd_sensor_map_wavefront(struct pd_sensor *sensor, float *path_nm, struct pd_error *err);

/* A frame for each channel as the fit saw it: cut, turned and corrected, in counts, and NaN where it was left out. */
enum pd_status pd_sensor_map_frames(struct pd_sensor *sensor, float *frames, struct pd_error *err);

/* Only for a point: the same frames as the fit models them. */
enum pd_status pd_sensor_map_model(struct pd_sensor *sensor, float *frames, struct pd_error *err);

#endif
