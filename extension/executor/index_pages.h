/* Runs one index search (planner/index_search.h), for the heap pages that its entries point to. */
#ifndef EXECUTOR_INDEX_PAGES_H
#define EXECUTOR_INDEX_PAGES_H

#include "planner/index_search.h"
#include "storage/scan.h"

typedef struct SearchContext {
    const ScanMember *member;
    Snapshot snapshot;
    const List *values; /* the side's search_values, bound */
    bool is_guess;      /* the planner did not know those */
    double max_rows;    /* with more, the search does not pay */
} SearchContext;

typedef struct FoundPages {
    PageSet *pages; /* for each segment */
    double rows;
} FoundPages;

static inline int member_segments(const ScanMember *member)
{
    return (int)(((uint64)member->pages + SEGMENT_PAGES - 1) / SEGMENT_PAGES);
}

/* False if it was given up, or lacks the value of a deferred constant. */
bool search_pages(const List *search, const SearchContext *context, FoundPages *found);

#endif
