/*
 * A pipeline takes a source's rows through a program's filters and joins into one or more sinks.
 *
 *   pipeline.c        orders the joins, and cuts the program before each that is spilled
 *   partitioned_join.c  runs a program that begins with such a join, a partition at a time
 *   sliced_join.c     does that for the range joins that need all of a row's matches at once
 *   pass.c            runs a program over a source once, divided between the arms
 */
#ifndef EXECUTOR_PIPELINE_H
#define EXECUTOR_PIPELINE_H

#include "executor/execution.h"
#include "host/key_filter.h"
#include "host/spill/record_buffer.h"

/* pipeline.c */
Source *side_source(Execution *execution, int side);
Source *sink_source(Execution *execution, const SinkState *sink);

/* Fills and finalizes the sinks, which are the builder's own and then its further ones. */
unsigned run_pipeline(Execution *execution, Source *source, const Builder *builder, List *sinks);
/* The same, with a report that may already list some runtime filters. */
unsigned run_reported_pipeline(Execution *execution, Source *source, const Builder *builder,
                               List *sinks, PipelineReport *report);
SinkState *run_into_sink(Execution *execution, Source *source, const Builder *builder,
                         const SinkOps *ops);

typedef struct Pipeline {
    Execution *execution;
    const Builder *builder;
    List *sinks;
    PipelineReport *report;
    uint8 *matched[MAX_JOINS]; /* right and full joins: a byte for each build row */
    bool overflows_device;     /* its partial did not fit the budget, so the host works alone */
} Pipeline;

/* What one pass of a partitioned join builds its hash table of. */
typedef struct BuildPartition {
    int side;
    const SegmentStore *store;
    SegmentRange range;
    bool is_slice; /* then instead of `range`, the rows whose ranges meet the next two words' */
    int64 low, high;
} BuildPartition;

/* pass.c. After the last pass, the build rows that no pass has matched follow. */
unsigned run_pass(Pipeline *pipeline, Source *source, const BuildPartition *partition,
                  bool is_last);

/* partitioned_join.c */
unsigned run_partitioned_join(Pipeline *pipeline, int side, SinkState *probe_rows);
unsigned load_partition(Execution *execution, const BuildPartition *partition);

/* sliced_join.c */
unsigned run_sliced_join(Pipeline *pipeline, int side, const SinkState *probe_rows, size_t parts);
unsigned read_slice(const Execution *execution, const BuildPartition *slice, RecordBuffer *buffer);

/* runtime_filters.c */
unsigned summarize_build_keys(Execution *execution, int side); /* if that may pay */
/* The build side's program, with a filter by the probe side's keys if that may pay. */
const Builder *reduce_build_side(Execution *execution, int side, const Builder *compiled,
                                 KeyFilter *filter, PipelineReport *report);

/* join_order.c. A copy of the builder that uses what is now known of its build sides. */
Builder *adapt_to_build_sides(Execution *execution, const Builder *compiled,
                              PipelineReport *report);

#endif
