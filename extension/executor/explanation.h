/* What the parts of EXPLAIN share. */
#ifndef EXECUTOR_EXPLANATION_H
#define EXECUTOR_EXPLANATION_H

#include "commands/explain.h"

#include "executor/node.h"

/* What is numbered across the node's whole tree, each in the order in which it runs. */
typedef struct ShownTree {
    List *subqueries; /* the absorbed blocks' nodes that are shown within this one */
    List *children;   /* the plans that PostgreSQL shows below it */
    List *reruns;
    List *pipelines;
    List *pipeline_blocks; /* the block of each */
} ShownTree;

typedef struct Explanation {
    ExplainState *state;
    ShownTree *tree;
    const SplitScan *scan;
    List *ancestors;
    bool line_is_open; /* text packs several figures into a line */
} Explanation;

/* explain.c */
const char *describe_side(const ShownTree *tree, const QueryBlock *block, const Side *side);
void show_figure(Explanation *explanation, const char *label, const char *unit, double figure,
                 int digits);
void show_count(Explanation *explanation, const char *label, int64 count);
void show_kilobytes(Explanation *explanation, const char *label, double bytes);
void show_time(Explanation *explanation, const char *label, double seconds);
void end_line(Explanation *explanation);

/* Opens a list's item, which in text is a line with this title and an indented body. */
void open_item(Explanation *explanation, const char *label, int number);
void close_item(Explanation *explanation, const char *label);

/* From 1; 0 if it is not in the list. */
int place_in_list(const List *list, const void *item);

/* explain_pipelines.c */
void show_pipelines(Explanation *explanation);

#endif
