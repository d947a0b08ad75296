/* A fixed-size bitmap of the heap pages of one segment, which are numbered from its first. */
#ifndef STORAGE_PAGE_SET_H
#define STORAGE_PAGE_SET_H

#include "port/pg_bitutils.h"

#define SEGMENT_PAGES 256
#define PAGE_SET_WORDS (SEGMENT_PAGES / 64)

typedef struct PageSet {
    uint64 words[PAGE_SET_WORDS];
} PageSet;

#define for_each_page(page, set)                                                                   \
    for (int page = page_set_next(set, 0); page < SEGMENT_PAGES;                                   \
         page = page_set_next(set, page + 1))

static inline bool page_set_has(const PageSet *set, int page)
{
    return set->words[page / 64] >> page % 64 & 1;
}

static inline void page_set_add(PageSet *set, int page)
{
    set->words[page / 64] |= (uint64)1 << page % 64;
}

static inline PageSet page_set_common(PageSet a, PageSet b)
{
    for (int word = 0; word < PAGE_SET_WORDS; word++)
        a.words[word] &= b.words[word];
    return a;
}

static inline PageSet page_set_union(PageSet a, PageSet b)
{
    for (int word = 0; word < PAGE_SET_WORDS; word++)
        a.words[word] |= b.words[word];
    return a;
}

static inline PageSet page_set_less(PageSet a, PageSet b)
{
    for (int word = 0; word < PAGE_SET_WORDS; word++)
        a.words[word] &= ~b.words[word];
    return a;
}

static inline PageSet page_set_below(int stop)
{
    PageSet set;

    for (int word = 0; word < PAGE_SET_WORDS; word++, stop -= 64)
        set.words[word] = stop >= 64 ? PG_UINT64_MAX : ((uint64)1 << Max(stop, 0)) - 1;
    return set;
}

static inline PageSet page_set_range(int start, int stop)
{
    return page_set_less(page_set_below(stop), page_set_below(start));
}

static inline int page_set_count(PageSet set)
{
    int count = 0;

    for (int word = 0; word < PAGE_SET_WORDS; word++)
        count += pg_popcount64(set.words[word]);
    return count;
}

/* The first member from `page` on, or SEGMENT_PAGES. */
static inline int page_set_next(const PageSet *set, int page)
{
    for (; page < SEGMENT_PAGES; page = (page / 64 + 1) * 64) {
        uint64 rest = set->words[page / 64] >> page % 64;

        if (rest)
            return page + pg_rightmost_one_pos64(rest);
    }
    return SEGMENT_PAGES;
}

static inline bool page_set_is_empty(PageSet set)
{
    return page_set_next(&set, 0) == SEGMENT_PAGES;
}

/* Where the run of members that starts at `page` stops. */
static inline int page_set_run_stop(const PageSet *set, int page)
{
    PageSet others = page_set_less(page_set_below(SEGMENT_PAGES), *set);

    return page_set_next(&others, page);
}

#endif
