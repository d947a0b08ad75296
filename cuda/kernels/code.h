/*
 * The bytecode that the scan kernel interprets, and the kernel's arguments. A generated kernel has
 * the same arguments, and reads only its constants and its tables' addresses from the bytecode.
 *
 * Execution is vectorized: a warp takes a tile of TILE_ROWS rows through the instructions, each
 * thread with THREAD_ROWS consecutive rows. A row is live until a filter or a join drops it. Values
 * lie in slots, the interpreter's registers: a word for each of a thread's rows, then a word with
 * their states (NULL and fault bits).
 */
#ifndef KERNELS_CODE_H
#define KERNELS_CODE_H

#include "program/program.h"
#include "program/segment.h"

constexpr int THREAD_ROWS = 8;
constexpr int WARP_LANES = 32;
constexpr int TILE_ROWS = THREAD_ROWS * WARP_LANES;
constexpr int BLOCK_THREADS = 128;
constexpr int BLOCK_WARPS = BLOCK_THREADS / WARP_LANES;
constexpr int SLOT_WORDS = (THREAD_ROWS + 1) * BLOCK_THREADS; /* for a whole block */
constexpr int32_t NO_SLOT = -1;
/* Only the end of the process stops a kernel, so none may run on without bound. */
constexpr uint32_t MAX_ROUNDS_FOR_A_TILE = 1 << 17;

/* The type of CUDA's 64-bit atomics. */
using Counter = unsigned long long;

/* An operand: the slots that hold it or, with NO_SLOT, a constant. */
struct SlotOperand {
    int32_t low_slot = NO_SLOT;
    int32_t high_slot = NO_SLOT;
    int64_t low = 0;
    int64_t high = 0;
    uint64_t states = 0;
};

enum class Code : uint8_t {
    Column,
    Position,
    RowNumber, /* ascends in the order of submission */
    Compute,
    Intern,
    /* Between these two, the rows of a tile stand for the entries of a small dictionary. */
    EnterDictionary,
    LeaveDictionary,
    Filter,
    Range,       /* from step.x to step.y */
    ColumnRange, /* the same, directly on a column's frame-of-reference encoding */
    Lookup,      /* a whole hash join probe, if one match per row is enough */
    Probe,       /* starts a loop over matches: puts each row's cursor on its first */
    NextMatch,   /* the loop's head; a is the cursors, and b an unnest's arrays */
    Accept,      /* the matches b of the live rows have passed the residual */
    Checkpoint,  /* on resuming a tile, skips the join rounds that are already done */
    FindGroups,
    Accumulate, /* value a, in groups b */
    TopKFilter, /* drops rows whose listed leading key words are past the top-k boundary */
    Append,
    Continue
};

struct Instruction {
    Code code;
    uint8_t join_kind;
    uint8_t join;
    uint16_t column;
    uint32_t when_empty; /* the jump target for a warp that has no live rows */
    uint32_t loop_exit;
    uint32_t list_start; /* further operands: keys, or a record's words */
    uint32_t list_count;
    Accumulator accumulator;
    Step step;
    SlotOperand result, a, b, c;
    const void *table;
    uint8_t *matched;
};

struct DeviceSpan {
    const Column *const *columns;
    int64_t position_base;
    uint32_t start;
    uint32_t stop;
    uint32_t first_tile;
    uint32_t stop_tile;
};

/* Tiles start at a multiple of THREAD_ROWS, so that a thread's loads are aligned. */
BOTH_ARMS uint32_t first_tiled_row(uint32_t span_start)
{
    return span_start / THREAD_ROWS * THREAD_ROWS;
}

/*
 * A linear-probing hash table that gives dense numbers to distinct keys, which are stored
 * elsewhere. A slot is 0 if empty; otherwise its high half is the hash's high half (the tag) and
 * its low half is the number plus 1.
 */
struct HashIndex {
    Counter *slots;
    uint32_t slot_mask;
    uint32_t capacity;
    uint32_t stable_count; /* the numbers below this were given by earlier launches */
};

struct StringPlace {
    uint64_t start;
    uint64_t length;
};

struct StringView {
    HashIndex index;
    StringPlace *places;
    uint8_t *bytes;
    uint64_t byte_capacity;
};

struct RecordView {
    HashIndex index; /* rows use only its capacity */
    int64_t *words;
    uint32_t stride;
    uint32_t lock_word;
    const int64_t *boundary; /* top-k: the k-th record at the last sort; NULL before that */
    const int64_t *empty_record;
    const Accumulator *accumulators;
    uint32_t accumulator_count;
    /*
     * Each block pre-aggregates the first local_groups groups in shared memory, with local_copies
     * copies of each.
     */
    uint32_t local_groups;
    uint32_t local_copies;
    uint32_t local_stride;
    uint32_t private_groups; /* in a generated kernel: see private_states.cuh */
};

/* What a launch reports. A count above its table's capacity means that the table was full. */
struct ScanStatus {
    Counter faults;
    Counter paused;  /* some warp has tiles left */
    Counter runaway; /* a join took one tile through too many rounds */
    Counter records;
    Counter first_refused_record;
    Counter strings;
    Counter string_bytes;
};

/* Where a paused warp resumes. */
struct WarpProgress {
    uint32_t tile;
    uint32_t rounds;
};

struct Scan {
    const Instruction *instructions;
    const SlotOperand *lists;
    uint32_t instruction_count;
    uint32_t slot_count;
    int64_t *global_slots; /* NULL if they fit in shared memory */

    const DeviceSpan *spans;
    uint32_t span_count;
    uint32_t tile_count;
    int64_t earlier_tiles;

    bool resuming;
    uint32_t work_limit; /* a warp pauses after this many tiles and join rounds */
    uint32_t warp_limit; /* the warps from this one on pause at once */
    WarpProgress *progress;
    ScanStatus *status;
    RecordView records;
    StringView strings;
};

#endif
