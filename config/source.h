/* Turns a config file, as editors save it and people type it, into text that libconfig reads correctly. */
#ifndef PD_CONFIG_SOURCE_H
#define PD_CONFIG_SOURCE_H

#include "phasediv/error.h"

/* Sets *text, which the caller frees, to the bytes as UTF-8 with no byte-order mark, every line ending in '\n'. */
enum pd_status pd_source_decode(char **text, const char *name, const char *bytes, size_t byte_count,
                                struct pd_error *err);

/* Sets *clean, which the caller frees, to `text` with each number written as a float, and without comments and trailing
 * commas. Lines keep their numbers. Names the mistakes that libconfig would miss, or call only a syntax error. */
enum pd_status pd_source_clean(char **clean, const char *name, const char *text, struct pd_error *err);

/* Fails with PD_ERR_CONFIG and "name:line: message". A line of 0 is left out. */
__attribute__((format(printf, 4, 5))) enum pd_status pd_source_fail(struct pd_error *err, const char *name, int line,
                                                                    const char *format, ...);

#endif
