/* The command line of `phasediv simulate`. */
#ifndef PD_PHASEDIV_SIMULATE_OPTIONS_H
#define PD_PHASEDIV_SIMULATE_OPTIONS_H

#include "phasediv/simulate.h"

struct simulate_options {
    const char *config_path, *output_path, *image_path;
    const char *scene_name;          /* NULL with an image */
    struct pd_simulation simulation; /* less what the config and the image file give */
    int pair_count;
    uint64_t seed;
    double rms_nm; /* of the random aberration; negative if not given */
    int last_mode; /* of that and of the drift; 0 if not given */
    double terms_nm[PD_MAX_MODE + 1];
    int last_term; /* 0 if there is none */
    double drift_nm, jitter_px;
    bool with_object, json;
};

/* Ends the program on --help or a usage error. */
struct simulate_options simulate_options_parse(int argc, char **argv);

#endif
