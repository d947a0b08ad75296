/* Error reporting without ereport: a function returns false, and says why in a SplitError. */
#ifndef SPLIT_SPLIT_ERROR_H
#define SPLIT_SPLIT_ERROR_H

#include <stdbool.h>

typedef enum SplitErrorCode {
    SPLIT_OK,
    SPLIT_REFUSED_AGGREGATE,
    SPLIT_NO_COMBINE,
    SPLIT_UNSPLITTABLE,
    SPLIT_UNSORTED,
    SPLIT_RANGE_HAS_NO_VALUES,
    SPLIT_OUT_OF_MEMORY,
    SPLIT_FOLD_FAILED,
    SPLIT_ARM_BROKEN,
    SPLIT_STOPPED
} SplitErrorCode;

#define SPLIT_MESSAGE_SIZE 384

typedef struct SplitError {
    SplitErrorCode code;
    unsigned fault; /* for SPLIT_FOLD_FAILED, what the fold returned */
    char message[SPLIT_MESSAGE_SIZE];
} SplitError;

/* Fills in `error` and returns false. */
__attribute__((format(printf, 3, 4))) bool split_fail(SplitError *error, SplitErrorCode code,
                                                      const char *format, ...);

#endif
