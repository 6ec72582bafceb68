/* What device.c needs of the host or a GPU. Operators include device.h or device.cuh. */
#ifndef PD_OPERATORS_DEVICE_KIND_H
#define PD_OPERATORS_DEVICE_KIND_H

#include "kernels/operators/device.h"

#ifdef __cplusplus
extern "C" {
#endif

struct pd_device_kind {
    /* `close` follows, whether or not this succeeds, if it has set *state. */
    enum pd_status (*open)(void **state, enum pd_priority priority, struct pd_error *err);
    void (*close)(void *state);
    enum pd_status (*allocate)(void *state, void **memory, size_t bytes, bool on_host, struct pd_error *err);
    void (*release)(void *memory, bool on_host);
    /* In any direction. */
    enum pd_status (*copy)(void *state, void *to, const void *from, size_t bytes, struct pd_error *err);
    enum pd_status (*wait)(void *state, struct pd_error *err);
    enum pd_status (*start_timer)(void *state, struct pd_error *err);
    enum pd_status (*stop_timer)(void *state, double *elapsed_us, struct pd_error *err);
};

extern const struct pd_device_kind pd_device_kind_host, pd_device_kind_gpu;

struct pd_device {
    const struct pd_device_kind *kind;
    void *state;
    const char *backend;
    struct pd_allocation *allocations;
};

#ifdef __cplusplus
}
#endif
#endif
