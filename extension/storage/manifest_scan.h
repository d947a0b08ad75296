/*
 * The part of a scan that manifests serve (program/manifest.h). It proves a whole table's entries
 * current at once, and then costs the backend nothing for each segment. The PageScan reads the
 * pages of the other entries.
 */
#ifndef STORAGE_MANIFEST_SCAN_H
#define STORAGE_MANIFEST_SCAN_H

#include "split/row_source.h"
#include "storage/scan.h"

typedef struct ManifestScan ManifestScan;

/* Consecutive whole segments whose entries are current. */
typedef struct ListedRun {
    RowSource pages;
    ManifestRange range; /* its manifest is NULL if there is no such segment */
} ListedRun;

/* It lasts as long as `pages`, which holds the manifests. */
ManifestScan *manifest_scan_begin(PageScan *pages);

/* The longest run that has `page` and lies `within` those pages. */
ListedRun manifest_scan_run(ManifestScan *scan, int64 page, RowSource within);

/* After the last morsel of a whole scan: makes the manifests that are missing or outdated. */
void manifest_scan_finish(ManifestScan *scan);

/*
 * A morsel of the run with which `pages` begin, or NULL. Its `listed` is set, and its rows are
 * counted. Decoding only lists its spans, on any thread.
 */
Morsel *manifest_scan_read(ManifestScan *scan, RowSource pages);
void listed_morsel_decode(Morsel *morsel);
void listed_morsel_release(Morsel *morsel);

/* In place of decoding it whole: shows `visit` one of its segments as a morsel. Any thread may. */
void listed_morsel_visit(const Morsel *morsel, uint32 segment,
                         void (*visit)(const Morsel *part, void *context), void *context);

#endif
