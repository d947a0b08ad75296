/*
 * Index searches, which pick the pages that a split scan reads (executor/picked_pages.h).
 *
 * A heap has one if its cheapest stock scan uses indexes, and the search has that scan's index
 * conditions. So PostgreSQL has already checked partial indexes, row security and the indexes'
 * validity. The side's filters stay as they are, so a search need only never miss a row.
 *
 * A search is stored as a list: its SearchKind, and then the searches that it combines, or else
 * the other SearchFields, of which the keys are lists of integers.
 */
#ifndef PLANNER_INDEX_SEARCH_H
#define PLANNER_INDEX_SEARCH_H

#include "planner/candidate.h"

typedef enum SearchKind {
    SEARCH_AND,
    SEARCH_OR,
    SEARCH_INDEX,
    SEARCH_INDEX_ONLY
} SearchKind;
typedef enum SearchField {
    SEARCH_KIND,
    SEARCH_OID,
    SEARCH_ENTRIES,   /* that the planner expects */
    SEARCH_OVERHEAD,  /* the cost of passing over other entries */
    SEARCH_IS_COSTLY, /* it tests an expression, or more than an order, as GIN and GiST do */
    SEARCH_KEYS
} SearchField;
typedef enum SearchKeyField {
    KEY_FLAGS, /* those of a ScanKey */
    KEY_COLUMN,
    KEY_OPERATOR,
    KEY_COLLATION,
    KEY_VALUE /* its place among the side's search_values; -1 for a test for NULL */
} SearchKeyField;

static inline SearchKind search_kind(const List *search)
{
    return intVal(list_nth(search, SEARCH_KIND));
}

static inline bool search_combines(const List *search)
{
    return search_kind(search) == SEARCH_AND || search_kind(search) == SEARCH_OR;
}

static inline Oid search_index(const List *search)
{
    return (Oid)intVal(list_nth(search, SEARCH_OID));
}

bool search_is_costly(const List *search); /* or a part of it */

/* Keeps a copy of the table's cheapest scan, if that uses an index. */
void note_index_scan(Observations *seen, const RelOptInfo *rel);
void add_searches(const Candidate *candidate, RelOptInfo *rel, Side *side);

/* A new path for that scan, or for one like it in heap order. NULL if there is none. */
Path *copy_index_scan(const Candidate *candidate, RelOptInfo *heap, bool in_heap_order);

/* Estimates of what a stock scan of indexes reads. */
typedef struct IndexReads {
    Cost search;
    double rows, pages;
    bool is_costly; /* as SEARCH_IS_COSTLY */
} IndexReads;

IndexReads index_reads(const Path *scan);

/* The same for the heap's search; without one, all of the heap at no cost. */
IndexReads picked_reads(const Candidate *candidate, const RelOptInfo *heap);

#endif
