/*
 * Serializes a scan's request, field after field in one order. Of the program's tables it takes
 * only those that the guards read, since a worker runs no other part of the program.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "nodes/params.h"

#include "executor/index_pages.h"
#include "executor/parallel/description.h"

/* The first field. The rest follow in the order of write_fields. */
typedef struct Header {
    int member_count;
    int column_count;
    bool in_page_order;
    Identity starter;
    Oid author;
    uint32 stamp;
    double filling_seconds;
} Header;

struct ScanDescription {
    PageScan *scan;
    char *expressions;
    char *parameters;
    size_t parameters_size;
    bool has_table[MAX_TABLES];
};

/* Each field is its size, then its bytes. A NULL pointer has this size. */
#define NO_FIELD SIZE_MAX

typedef struct Writer {
    char *base; /* NULL to find only the size */
    size_t size;
} Writer;

static void put(Writer *writer, const void *data, size_t size)
{
    if (writer->base) {
        *(size_t *)(writer->base + writer->size) = data ? size : NO_FIELD;
        if (data)
            memcpy(writer->base + writer->size + sizeof size, data, size);
    }
    writer->size += sizeof size + (data ? MAXALIGN(size) : 0);
}

static const void *take(const char **next)
{
    size_t size = *(const size_t *)*next;
    const char *data = *next + sizeof size;

    *next = data + (size == NO_FIELD ? 0 : MAXALIGN(size));
    return size == NO_FIELD ? NULL : data;
}

static void mark_step(bool *is_used, StepId step)
{
    if (step != NO_STEP)
        is_used[step] = true;
}

static void find_guard_tables(const ColumnSet *columns, bool *has_table)
{
    const Program *program = columns->program;
    bool is_used[MAX_STEPS] = {0};
    int stages = 0;

    for (int i = 0; i < columns->count; i++) {
        RowGuard guard = columns->requests[i].guard;

        stages = Max(stages, guard.stages);
        mark_step(is_used, guard.has_condition ? guard.condition : NO_STEP);
    }
    for (const Stage *stage = program->stages; stage < program->stages + stages; stage++) {
        if (stage->kind != STAGE_JOIN) {
            mark_step(is_used, stage->value);
            continue;
        }

        const HashJoinSpec *join = &program->joins[stage->join];

        has_table[join->table] = true;
        mark_step(is_used, join->residual);
        for (int key = 0; key < join->key_count; key++)
            mark_step(is_used, join->keys[key]);
    }
    /* A step's operands come before it. */
    for (int i = program->step_count - 1; i >= 0; i--) {
        const Step *step = &program->steps[i];

        if (!is_used[i])
            continue;
        mark_step(is_used, step->a);
        mark_step(is_used, step->b);
        mark_step(is_used, step->c);
        if (step->table != NO_TABLE)
            has_table[step->table] = true;
    }
}

size_t guard_table_bytes(const ColumnSet *columns)
{
    bool has_table[MAX_TABLES] = {0};
    size_t bytes = 0;

    find_guard_tables(columns, has_table);
    for (int i = 0; i < columns->program->table_count; i++)
        bytes += has_table[i] ? columns->program->tables[i].size : 0;
    return bytes;
}

/* A speculative fetch evaluates nothing, and gives no type for a value that is not yet known. */
static ParamListInfo known_parameters(ParamListInfo deferred)
{
    ParamListInfo known = makeParamList(deferred->numParams);

    for (int i = 0; i < known->numParams; i++) {
        ParamExternData fetched;

        known->params[i] = *deferred->paramFetch(deferred, i + 1, true, &fetched);
    }
    return known;
}

static bool has_unknown_parameter(Node *node, ParamListInfo known)
{
    if (node && IsA(node, Param))
        return !OidIsValid(known->params[((Param *)node)->paramid - 1].ptype);
    return expression_tree_walker(node, has_unknown_parameter, known);
}

ScanDescription *describe_scan(PageScan *scan)
{
    const ColumnSet *columns = &page_scan_request(scan)->columns;
    ParamListInfo parameters = known_parameters(columns->parameters);
    List *expressions = NIL;

    for (int i = 0; i < columns->count; i++)
        expressions = lappend(expressions, columns->requests[i].expression);
    if (has_unknown_parameter((Node *)expressions, parameters))
        return NULL;

    ScanDescription *description = palloc0(sizeof *description);

    description->scan = scan;
    description->expressions = nodeToString(expressions);
    description->parameters_size = EstimateParamListSpace(parameters);

    char *next = description->parameters = palloc(description->parameters_size);

    SerializeParamList(parameters, &next);
    find_guard_tables(columns, description->has_table);
    return description;
}

static void write_member(Writer *writer, PageScan *scan, int number)
{
    const ScanRequest *request = page_scan_request(scan);
    const ScanMember *member = &request->members[number];

    put(writer, &RelationGetRelid(member->relation), sizeof(Oid));
    put(writer, &member->pages, sizeof member->pages);
    put(writer, member->attributes, request->columns.input->natts * sizeof(AttrNumber));
    put(writer, member->picked, member_segments(member) * sizeof(PageSet));
    put(writer, page_scan_fills(scan, number), request->columns.count * sizeof(CacheFill));
}

static size_t write_fields(const ScanDescription *description, Writer writer)
{
    const ScanRequest *request = page_scan_request(description->scan);
    const ColumnSet *columns = &request->columns;
    const Program *program = columns->program;
    Header header = {request->member_count,   columns->count,  request->in_page_order,
                     columns->starter,        columns->author, columns->stamp,
                     columns->filling_seconds};

    put(&writer, &header, sizeof header);
    put(&writer, columns->input, TupleDescSize(columns->input));
    put(&writer, columns->requests, columns->count * sizeof(ColumnRequest));
    put(&writer, description->expressions, strlen(description->expressions) + 1);
    put(&writer, description->parameters, description->parameters_size);
    put(&writer, program, sizeof *program);
    for (int i = 0; i < program->table_count; i++)
        put(&writer, description->has_table[i] ? program->tables[i].data : NULL,
            program->tables[i].size);
    for (int i = 0; i < request->member_count; i++)
        write_member(&writer, description->scan, i);
    /* The arms may read past a table, as past any block of a Memory. */
    return writer.size + MEMORY_ALIGNMENT;
}

size_t description_size(const ScanDescription *description)
{
    return write_fields(description, (Writer){0});
}

void description_write(const ScanDescription *description, void *place)
{
    write_fields(description, (Writer){place});
}

static ColumnSet read_columns(const Header *header, const char **next)
{
    TupleDesc input = CreateTupleDescCopy((TupleDesc)take(next));
    ColumnRequest *requests = palloc(header->column_count * sizeof *requests);
    const ColumnRequest *leaders = take(next);
    List *expressions = stringToNode(take(next));
    char *parameters = (char *)take(next);
    Program *program = palloc(sizeof *program);

    for (int i = 0; i < header->column_count; i++) {
        requests[i] = leaders[i];
        requests[i].expression = list_nth(expressions, i);
    }
    *program = *(const Program *)take(next);
    for (int i = 0; i < program->table_count; i++)
        program->tables[i].data = take(next);
    return (ColumnSet){.input = input,
                       .requests = requests,
                       .count = header->column_count,
                       .program = program,
                       .starter = header->starter,
                       .author = header->author,
                       .parameters = RestoreParamList(&parameters),
                       .stamp = header->stamp,
                       .filling_seconds = header->filling_seconds};
}

DescribedScan description_read(const void *place)
{
    const char *next = place;
    const Header *header = take(&next);
    ColumnSet columns = read_columns(header, &next);
    ScanMember *members = palloc0(header->member_count * sizeof *members);
    Oid *tables = palloc(header->member_count * sizeof *tables);
    const CacheFill **fills = palloc(header->member_count * sizeof *fills);

    for (int i = 0; i < header->member_count; i++) {
        tables[i] = *(const Oid *)take(&next);
        members[i].pages = *(const BlockNumber *)take(&next);
        members[i].attributes = take(&next);
        members[i].picked = take(&next);
        fills[i] = take(&next);
    }
    return (DescribedScan){{.members = members,
                            .member_count = header->member_count,
                            .columns = columns,
                            .in_page_order = header->in_page_order,
                            .leader_fills = fills},
                           members,
                           tables};
}
