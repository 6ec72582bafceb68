/* How every phasediv library reports a failure. The libraries never log or exit. */
#ifndef PHASEDIV_ERROR_H
#define PHASEDIV_ERROR_H

#include <stdarg.h>
#include <stdio.h>

enum pd_status {
    PD_OK = 0,
    PD_ERR_CONFIG = 1,  /* settings that cannot work */
    PD_ERR_INPUT = 2,   /* a frame, file or message that cannot be used */
    PD_ERR_NOMEM = 3,   /* host memory ran out */
    PD_ERR_DEVICE = 4,  /* no usable GPU, or a CUDA fault */
    PD_ERR_SYSTEM = 5,  /* a socket, thread or file operation failed */
    PD_ERR_TIMEOUT = 6, /* nothing arrived in time */
};

struct pd_error {
    enum pd_status status;
    char message[1024]; /* names the bad value and the good ones */
};

/* Fills *err, which may be NULL, and returns status. */
__attribute__((format(printf, 3, 4))) static inline enum pd_status pd_fail(struct pd_error *err, enum pd_status status,
                                                                           const char *format, ...)
{
    if (err) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(err->message, sizeof err->message, format, arguments);
        va_end(arguments);
        err->status = status;
    }
    return status;
}

/* Returns from the calling function unless `call` gives PD_OK. */
#define PD_TRY(call)                                                                                                   \
    do {                                                                                                               \
        const enum pd_status tried_ = (call);                                                                          \
        if (tried_ != PD_OK)                                                                                           \
            return tried_;                                                                                             \
    } while (0)

#endif
