#include "daemon/phasedivd/log.h"

#include <stdarg.h>
#include <stdio.h>

void log_line(int priority, const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "phasedivd: %s%s\n",
            priority == LOG_ERR       ? "error: "
            : priority == LOG_WARNING ? "warning: "
                                      : "",
            text);
}
