/* A folder of the benchmark's own in $TMPDIR. */
#ifndef PD_BENCH_FOLDER_H
#define PD_BENCH_FOLDER_H

#include <limits.h>

#include "phasediv/error.h"
#include "proto/control/endpoints.h"

struct path {
    char text[PATH_MAX];
};

/* After a failure the name is as it was. */
enum pd_status folder_make(char folder[ENDPOINT_BYTES], struct pd_error *err);
/* With all that is in it. An empty name stands for none. */
void folder_remove(const char *folder);

struct path folder_file(const char *folder, const char *name);

#endif
