/* Formats a SplitError's message into its fixed buffer, so that reporting allocates nothing. */
#include "split/split_error.h"

#include <stdarg.h>
#include <stdio.h>

bool split_fail(SplitError *error, SplitErrorCode code, const char *format, ...)
{
    va_list arguments;

    error->code = code;
    error->fault = 0;
    va_start(arguments, format);
    (void)vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    return false;
}
