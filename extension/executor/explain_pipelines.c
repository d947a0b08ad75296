/* EXPLAIN ANALYZE: the pipelines that a node's tree ran, and what each arm did in them. */
#include "postgres.h"

#include "compat.h"
#include "device/kernel_choice.h"
#include "executor/explanation.h"

static const char *name_pipeline(const ShownTree *tree, const void *pipeline)
{
    int number = place_in_list(tree->pipelines, pipeline);

    return number ? psprintf("pipeline %d", number) : NULL;
}

static void show_steps(const Explanation *explanation, const char *label, const List *steps,
                       const char *preposition)
{
    List *texts = NIL;
    ListCell *cell;

    foreach (cell, steps) {
        const StepReport *step = lfirst(cell);
        const char *build = name_pipeline(explanation->tree, step->build);

        texts = lappend(texts, build ? psprintf("%s %s %s", step->name, preposition, build)
                                     : (char *)step->name);
    }
    if (texts)
        ExplainPropertyList(label, texts, explanation->state);
}

/* A pipeline has several if its kernel became ready on the way, or if it has several sinks. */
static void show_kernels(const Explanation *explanation, unsigned uses)
{
    static char *const names[KERNEL_USE_COUNT] = {
        [RAN_GENERATED] = "generated",
        [INTERPRETED_ON_REQUEST] = "interpreted",
        [INTERPRETED_FEW_ROWS] = "interpreted (too few rows to compile for)",
        [INTERPRETED_MANY_STEPS] = "interpreted (too many operations to compile)",
        [INTERPRETED_WHILE_COMPILING] = "interpreted (still compiling)",
        [INTERPRETED_WITHOUT_NVRTC] = "interpreted (NVRTC is not installed)",
        [INTERPRETED_AFTER_FAILURE] = "interpreted (compiling failed: see the server log)"};
    List *texts = NIL;

    for (int use = 0; use < KERNEL_USE_COUNT; use++) {
        if (uses >> use & 1)
            texts = lappend(texts, names[use]);
    }
    if (texts)
        ExplainPropertyList("Device Kernel", texts, explanation->state);
}

static void show_device(Explanation *explanation, const DeviceReport *device)
{
    List *steps = NIL;

    steps = device->ran_distinct ? lappend(steps, "DISTINCT") : steps;
    steps = device->ran_having ? lappend(steps, "HAVING") : steps;
    steps = device->ran_top_k ? lappend(steps, "top-k") : steps;
    if (steps)
        ExplainPropertyList("Finished on Device", steps, explanation->state);
    if (device->why_unused)
        ExplainPropertyText("Device Unused", device->why_unused, explanation->state);
    if (device->batches == 0)
        return;
    show_count(explanation, "Batches Sent", device->batches);
    if (device->records_sent)
        show_count(explanation, "Groups Sent", device->records_sent);
    show_count(explanation, "Records Received", device->records_received);
    if (device->table_bytes_sent || device->table_bytes_kept) {
        show_kilobytes(explanation, "Tables Sent", (double)device->table_bytes_sent);
        show_kilobytes(explanation, "Tables Kept", (double)device->table_bytes_kept);
    }
    show_time(explanation, "Kernel Time", device->kernel_seconds);
    end_line(explanation);
}

static void show_pipeline(Explanation *explanation, const PipelineReport *pipeline,
                          const QueryBlock *block)
{
    const char *source = name_pipeline(explanation->tree, pipeline->origin);

    if (!source)
        source =
            pipeline->side ? describe_side(explanation->tree, block, pipeline->side) : "groups";
    ExplainPropertyText("Source", source, explanation->state);
    show_steps(explanation, "Runtime Filters", pipeline->runtime_filters, "of");
    show_steps(explanation, "Steps", pipeline->steps, "with");
    ExplainPropertyList("Sinks", pipeline->sinks, explanation->state);
    show_kernels(explanation, pipeline->kernel_uses);
    show_count(explanation, "Rows In", pipeline->device_rows + pipeline->host_rows);
    show_count(explanation, "Rows on Device", pipeline->device_rows);
    show_count(explanation, "Rows Out", pipeline->result_rows);
    show_kilobytes(explanation, "Memory", (double)pipeline->peak_bytes);
    show_kilobytes(explanation, "Spilled", (double)pipeline->spilled_bytes);
    if (pipeline->skipped_pages)
        show_count(explanation, "Skipped Pages", pipeline->skipped_pages);
    if (pipeline->listed_pages)
        show_count(explanation, "Manifest Pages", pipeline->listed_pages);
    if (pipeline->partitions)
        show_count(explanation, "Batches", pipeline->partitions);
    end_line(explanation);
    if (pipeline->planned_workers) {
        show_count(explanation, "Workers Planned", pipeline->planned_workers);
        show_count(explanation, "Workers Launched", pipeline->launched_workers);
        show_count(explanation, "Worker Pages", pipeline->worker_pages);
        end_line(explanation);
    }
    show_time(explanation, "Elapsed", pipeline->seconds);
    show_time(explanation, "Elapsed on Device", pipeline->device_seconds);
    show_time(explanation, "Elapsed on Host", pipeline->host_seconds);
    end_line(explanation);
    show_device(explanation, &pipeline->device);
}

void show_pipelines(Explanation *explanation)
{
    ListCell *pipeline;
    ListCell *block;

    ExplainOpenGroup("Pipelines", "Pipelines", false, explanation->state);
    forboth (pipeline, explanation->tree->pipelines, block, explanation->tree->pipeline_blocks) {
        open_item(explanation, "Pipeline", foreach_current_index(pipeline) + 1);
        show_pipeline(explanation, lfirst(pipeline), lfirst(block));
        close_item(explanation, "Pipeline");
    }
    ExplainCloseGroup("Pipelines", "Pipelines", false, explanation->state);
}
