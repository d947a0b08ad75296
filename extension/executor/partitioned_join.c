/*
 * The second phase of a Grace hash join. Both inputs are partitioned alike, and each pass joins as
 * many partitions as fit in memory.
 *
 * A partition that is too large alone is split on the hash's next bits. One that no bits split has
 * a single key. An inner or right join then takes its build rows a part at a time, as it does if
 * two parts suffice. The other kinds must see all of a probe row's matches at once, and exceed the
 * budget, as PostgreSQL's do. A range join's build rows all have the same key, but those kinds of
 * it go to sliced_join.c.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "executor/pipeline.h"

typedef struct PartitionedJoin {
    Pipeline *pipeline;
    int side;
    const void *origin;
    bool builds_in_parts;
} PartitionedJoin;

/* The same partitions of both inputs. */
typedef struct JoinInputs {
    const Spill *build;
    SegmentRange build_range;
    const Spill *probe;
    SegmentRange probe_range;
    bool is_last;
} JoinInputs;

unsigned load_partition(Execution *execution, const BuildPartition *partition)
{
    RecordBuffer buffer = {0};
    unsigned failure = partition->is_slice ? read_slice(execution, partition, &buffer)
                                           : buffer_read_range(&buffer, partition->store,
                                                               partition->range, execution->team);

    if (!failure)
        failure =
            make_side_tables(execution, partition->side, NULL, &buffer.records, buffer.strings);
    buffer_free(&buffer);
    return failure;
}

static size_t tables_bytes(const PartitionedJoin *join, SegmentRange range)
{
    return side_tables_bytes(join->pipeline->execution, join->side, range_rows(range),
                             range_record_bytes(range));
}

static size_t room_for_tables(size_t available)
{
    return Min(available / 2, MAX_SIDE_BYTES);
}

/* The records are needed only while the tables are made, so they may take the sinks' room. */
static bool fits(const PartitionedJoin *join, SegmentRange range)
{
    size_t available = memory_available(join->pipeline->execution->budget);
    size_t records = range_record_bytes(range);
    size_t tables = tables_bytes(join, range);

    return records <= 2 * MIN_THREAD_BYTES ||
           (tables <= room_for_tables(available) && records + tables <= available);
}

static unsigned join_in_memory(const PartitionedJoin *join, JoinInputs inputs)
{
    BuildPartition partition = {join->side, &inputs.build->store, inputs.build_range};
    RecordSet rows = record_set_of_range(&inputs.probe->store, inputs.probe_range);
    unsigned failure =
        run_pass(join->pipeline, record_source(rows, join->origin), &partition, inputs.is_last);

    join->pipeline->report->partitions++;
    free_side_tables(join->pipeline->execution, join->side);
    return failure;
}

/* How many leading segments fit, by binary search. It is at least one. */
static size_t fitting_segments(const PartitionedJoin *join, SegmentRange range)
{
    size_t all = range.stop - range.start;
    size_t count = 1;
    size_t step = 1;

    while (count + step <= all &&
           fits(join, (SegmentRange){range.start, range.start + count + step})) {
        count += step;
        step *= 2;
    }
    while ((step /= 2) > 0) {
        if (count + step <= all &&
            fits(join, (SegmentRange){range.start, range.start + count + step}))
            count += step;
    }
    return count;
}

/* A block nested loop: each part of the build rows is joined to all the probe rows. */
static unsigned join_in_parts(const PartitionedJoin *join, JoinInputs inputs)
{
    SegmentRange rest = inputs.build_range;
    bool is_last = inputs.is_last;
    PipelineReport *report = join->pipeline->report;
    PipelineReport before = *report;
    unsigned failure = 0;

    if (!join->builds_in_parts)
        return join_in_memory(join, inputs);
    while (rest.start < rest.stop && !failure) {
        inputs.build_range = (SegmentRange){rest.start, rest.start + fitting_segments(join, rest)};
        rest.start = inputs.build_range.stop;
        inputs.is_last = is_last && rest.start == rest.stop;
        /* The probe rows count once, however often they are read. */
        report->host_rows = before.host_rows;
        report->device_rows = before.device_rows;
        failure = join_in_memory(join, inputs);
    }
    return failure;
}

/* Reading the probe rows twice costs less than partitioning both inputs again. */
static bool takes_two_parts(const PartitionedJoin *join, SegmentRange build)
{
    return join->builds_in_parts &&
           2 * fitting_segments(join, build) >= (size_t)(build.stop - build.start);
}

static unsigned join_partitions(const PartitionedJoin *join, JoinInputs inputs, bool may_split);

/* About twice as many as it takes, since partitions are uneven. Fewer make longer segments. */
static size_t parts_needed(const PartitionedJoin *join, JoinInputs inputs)
{
    size_t room = room_for_tables(memory_available(join->pipeline->execution->budget));

    return 2 * tables_bytes(join, inputs.build_range) / Max(room, 1);
}

static unsigned repartition(Execution *execution, Spill *below, const Spill *from,
                            SegmentRange range, bool keeps_input)
{
    unsigned failure =
        spill_rewrite_in_parallel(below, &from->store, range, keeps_input, execution->team);

    store_sort(&below->store);
    return failure;
}

/* The build side stays as it is, since later pipelines of the query may probe it too. */
static unsigned split_and_join(const PartitionedJoin *join, JoinInputs inputs)
{
    Execution *execution = join->pipeline->execution;
    Spill *build = palloc0(sizeof *build);
    Spill *probe = palloc0(sizeof *probe);
    size_t parts = parts_needed(join, inputs);

    spill_start_below(build, inputs.build, parts);
    spill_start_below(probe, inputs.probe, parts);

    unsigned failure = repartition(execution, build, inputs.build, inputs.build_range, true);

    failure |= repartition(execution, probe, inputs.probe, inputs.probe_range, false);

    SegmentRange rest = store_range(&build->store);

    take_partition(&rest);
    if (!failure)
        failure = join_partitions(join,
                                  (JoinInputs){build, store_range(&build->store), probe,
                                               store_range(&probe->store), inputs.is_last},
                                  rest.start < rest.stop);
    store_clear(&build->store);
    store_clear(&probe->store);
    pfree(build);
    pfree(probe);
    return failure;
}

/* Takes as many leading partitions of the build side as fit, and at least one. */
static JoinInputs take_fitting(const PartitionedJoin *join, JoinInputs *rest)
{
    JoinInputs taken = *rest;

    taken.build_range = take_partition(&rest->build_range);
    for (SegmentRange more = rest->build_range; more.start < more.stop; rest->build_range = more) {
        SegmentRange longer = {taken.build_range.start, take_partition(&more).stop};

        if (!fits(join, longer))
            break;
        taken.build_range = longer;
    }
    if (rest->build_range.start == rest->build_range.stop)
        return taken;

    int64 next_partition = rest->build_range.start->place.partition;
    SegmentRange *probe = &rest->probe_range;

    while (probe->start < probe->stop && probe->start->place.partition < next_partition)
        probe->start++;
    taken.probe_range.stop = probe->start;
    taken.is_last = false;
    return taken;
}

static unsigned join_partitions(const PartitionedJoin *join, JoinInputs inputs, bool may_split)
{
    unsigned failure;

    check_stack_depth();
    do {
        JoinInputs taken = take_fitting(join, &inputs);

        if (fits(join, taken.build_range))
            failure = join_in_memory(join, taken);
        else if (may_split && spill_has_level_below(taken.build) &&
                 !takes_two_parts(join, taken.build_range))
            failure = split_and_join(join, taken);
        else
            failure = join_in_parts(join, taken);
        for (StoredSegment *done = taken.probe_range.start; done < taken.probe_range.stop; done++)
            store_release(&taken.probe->store, done);
    } while (!failure && inputs.build_range.start < inputs.build_range.stop);
    return failure;
}

unsigned run_partitioned_join(Pipeline *pipeline, int side, SinkState *probe_rows)
{
    const Spill *build = &pipeline->execution->builds[side]->spill;
    const Spill *probe = &probe_rows->spill;
    const HashJoinSpec *spec = stage_join(pipeline->builder, 0);
    HashJoinKind kind = spec->kind;
    PartitionedJoin join = {pipeline, side, probe_rows->origin,
                            kind == HASH_JOIN_INNER || kind == HASH_JOIN_RIGHT};
    JoinInputs inputs = {build, store_range(&build->store), probe, store_range(&probe->store),
                         true};
    bool is_range = join_method(pipeline->builder, spec) == JOIN_BY_RANGE;

    if (is_range && !join.builds_in_parts && !fits(&join, inputs.build_range))
        return run_sliced_join(pipeline, side, probe_rows, parts_needed(&join, inputs));
    return join_partitions(&join, inputs, !is_range);
}
