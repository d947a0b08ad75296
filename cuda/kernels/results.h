/* Kernels that work on a finished scan's records, so that those can stay on the card. */
#ifndef KERNELS_RESULTS_H
#define KERNELS_RESULTS_H

#include "kernels/launch.h"

/* Counts the records from place `limit` of `order` on whose key equals that of the one before. */
cudaError_t launch_count_ties(RecordList records, const uint32_t *order, uint32_t key_words,
                              uint32_t limit, Counter *ties, cudaStream_t stream);

/* Copies the leading words of the records whose numbers are the last words of `picks`. */
cudaError_t launch_pick(RecordList from, RecordList picks, RecordList into, cudaStream_t stream);

/* Strings from the host, and the numbers that they get in the scan's `strings`. */
struct NewStrings {
    const StringPlace *places;
    const uint8_t *bytes;
    uint32_t count;
    uint32_t *numbers;
};

/* It is repeated until the scan's status shows no full table. */
cudaError_t launch_intern(const Scan &scan, NewStrings strings, cudaStream_t stream);
cudaError_t launch_renumber(RecordList records, uint32_t word, NewStrings strings,
                            cudaStream_t stream);

/*
 * Copies strings end to end, in any order. Each gets a code, and its bytes lie from starts[code] to
 * starts[code + 1]. `cursor` and starts[0] must be 0, and all the bytes fewer than 2^32.
 */
struct Dictionary {
    const uint32_t *numbers; /* NULL for those from 0 on */
    uint32_t count;
    uint32_t *codes;
    uint32_t *starts;
    uint8_t *bytes;
    Counter *cursor;
};

cudaError_t launch_make_dictionary(StringView strings, Dictionary dictionary, cudaStream_t stream);

/*
 * Writes `header` and then one word of the records, or for a negative `word` their numbers. A text
 * column gets the dictionary's codes, and any other one words of 8 bytes.
 */
cudaError_t launch_pack_column(RecordList records, int32_t word, Column header, Column *into,
                               Dictionary dictionary, cudaStream_t stream);

/* Merges `added`, whose keys may repeat, into `groups`, which has room for them after its own. */
struct GroupMerge {
    RecordList groups;
    RecordList added;
    uint32_t key_words;
    const Accumulator *accumulators;
    uint32_t accumulator_count;
    /* A chained hash table of `added`. A link is a record's number plus 1. All start as 0. */
    uint32_t *heads;
    uint32_t head_mask;
    uint32_t *links;
    uint8_t *is_folded;
    struct Status {
        Counter new_groups;
        Counter faults;
    } * status;
};

cudaError_t launch_merge_groups(const GroupMerge &merge, cudaStream_t stream);

#endif
