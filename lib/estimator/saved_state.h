/* The layout of a saved state: a header, and then named fields, all in the machine's byte order and without padding. */
#ifndef PD_ESTIMATOR_SAVED_STATE_H
#define PD_ESTIMATOR_SAVED_STATE_H

#include <stddef.h>
#include <stdint.h>

struct pd_state_header {
    uint64_t checksum; /* of all that follows it */
    uint64_t version;
    uint64_t problem_checksum;
};

/* In a state, a field is its name with a closing zero, its size as a uint32_t, and its value. */
struct pd_state_field {
    const char *name;
    size_t offset, bytes; /* in struct pd_memory */
    /* Of floats by parameter or by mode, a state holds as many as the problem has. */
    enum pd_field_kind { PD_FIELD_ANY, PD_FIELD_BOOL, PD_FIELD_INT, PD_FIELD_BY_PARAMETER, PD_FIELD_BY_MODE } kind;
    int min, max;    /* of an int */
    size_t leg_step; /* not zero for a field that each leg has, that far apart; a state holds them side by side */
};

/* Every scalar and array of struct pd_memory. */
extern const struct pd_state_field pd_memory_fields[];
extern const size_t pd_memory_field_count;

uint64_t pd_state_checksum(const void *state, size_t bytes);

#endif
