/* Durations and parts of a result as text, for the printed table, the live one, check and ctl. */
#ifndef PD_CLI_COMMON_TEXT_H
#define PD_CLI_COMMON_TEXT_H

#include <stdint.h>

#include "phasediv/message.h"
#include "phasediv/settings.h"

struct mode_text {
    char index[16];   /* "Z4", or "M4" for a mode that is not Zernike's */
    const char *name; /* may be empty */
};

struct mode_text mode_text(int basis, int mode);

/* Empty where there is nothing to say. */
struct text_line {
    char text[256];
};

struct text_line label_text(const struct pd_label *label);

/* What a mode is, such as "coma x", "segment 3 piston" or "actuator 17"; empty if it has no name. */
struct text_line mode_name_in(const struct pd_settings *settings, int mode);

/* Commands come in any unit, so they get significant digits, where nm get two decimals. */
struct text_line coefficient_text(int basis, double value);

enum result_remark { REMARK_BASIS, REMARK_POINT, REMARK_PIXELS, REMARK_OUTPUT, RESULT_REMARKS };

/* One line. The output's values must be aligned, as a subscriber's are. */
struct text_line remark_text(const struct pd_coefficients_message *result, enum result_remark remark);

enum image_metric { METRIC_SHARPNESS, METRIC_MOTION, IMAGE_METRICS };

/* One line; empty if the figure is not measured. */
struct text_line metric_text(const struct pd_coefficients_message *result, enum image_metric metric);

struct duration_text {
    char text[24];
};

/* Such as "85 us", "12.3 ms" or "1.25 s". */
struct duration_text duration_text(int64_t duration_ns);

#endif
