/* The parts of phasediv loop. */
#ifndef PD_BRIDGES_LOOP_PARTS_H
#define PD_BRIDGES_LOOP_PARTS_H

#include "tools/bridges/common/moves.h"
#include "tools/bridges/loop/limits.h"

#define LOOP_WAIT_MS 20

/* ---- drive.c: from modes to commands, and back ---- */

struct drive {
    const struct pd_config *config;
    int mode_count;  /* from PD_FIRST_MODE */
    float *response; /* [command][mode], in nm for a command of 1; NULL where the commands are the modes */
};

/* Without a `response_path`, the response is the matrix's pseudo-inverse. drive_free is due whatever the outcome. */
enum pd_status drive_init(struct drive *drive, const struct pd_config *config, const char *response_path,
                          struct pd_error *err);
void drive_free(struct drive *drive);

/* Of a mirror that the loop makes itself. */
int drive_command_count(const struct drive *drive);
enum pd_status drive_check_mirror(const struct drive *drive, int command_count, struct pd_error *err);

/* Adds the commands that make `weight` times these modes. */
void drive_add_modes(const struct drive *drive, const float *modes_nm, double weight, double *commands, int count);
void drive_find_wavefront(const struct drive *drive, const float *from, const float *to, int count, double *change_nm);

/* ---- mirror.c: the only writer of the mirror's stream ---- */

struct mirror {
    const char *name;
    struct limits limits;
    bool may_create;
    const struct drive *drive;
    bool takes_any_size; /* and the wavefront of a move is not known */

    struct stream stream;
    struct moves moves;
    int count;
    float commands[PD_MAX_OUTPUTS]; /* as the stream has them */
    bool is_read;
    uint64_t write_count;
    int64_t read_ns, unfinished_ns;
    int64_t settled_ns; /* earlier light did not see these commands */
};

/* Opens the stream, unless it is current. PD_ERR_TIMEOUT means that there is none yet. */
enum pd_status mirror_find(struct mirror *mirror, struct pd_error *err);

/* Follows the stream, and whoever else writes to it. PD_ERR_TIMEOUT says why the mirror may not move now. */
enum pd_status mirror_follow(struct mirror *mirror, struct pd_error *err);

/* After mirror_follow has passed: one step within the limits, which is announced as it was made. False, and nothing
 * moves, unless all of `wanted` is finite. */
bool mirror_step(struct mirror *mirror, const double *wanted);
void mirror_close(struct mirror *mirror);

/* ---- integrator.c and pokes.c: each runs until it ends, fails or is interrupted ---- */

struct loop {
    struct link link;
    struct drive drive;
    struct mirror mirror;
    struct pd_subscriber *results;
    struct notice notice;
    double gain, leak;
    double poke;             /* 0: the loop closes */
    const char *poke_prefix; /* of the files */
};

enum pd_status integrator_run(struct loop *loop, struct pd_error *err);
enum pd_status pokes_run(struct loop *loop, struct pd_error *err);

#endif
