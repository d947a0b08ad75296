/*
 * Compiles an enum's cast to text into a dictionary look-up. The labels are read for each
 * execution, so a renamed one shows at once.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_enum.h"
#include "nodes/nodeFuncs.h"
#include "utils/catcache.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "planner/compile/operand.h"
#include "program/tables.h"

static Form_pg_enum label_at(const CatCList *labels, int number)
{
    return (Form_pg_enum)GETSTRUCT(&labels->members[number]->tuple);
}

/* Its strings are only read by number, so the hash table is one empty slot. */
static int add_label_table(Builder *builder, const CatCList *labels)
{
    StringTable header = {.count = labels->n_members};
    int32 slot = NOT_FOUND;
    uint32 start = 0;
    StringInfoData table;

    initStringInfo(&table);
    appendBinaryStringInfo(&table, (char *)&header, sizeof header);
    appendBinaryStringInfo(&table, (char *)&start, sizeof start);
    for (int i = 0; i < labels->n_members; i++) {
        start += strlen(NameStr(label_at(labels, i)->enumlabel));
        appendBinaryStringInfo(&table, (char *)&start, sizeof start);
    }
    appendBinaryStringInfo(&table, (char *)&slot, sizeof slot);
    for (int i = 0; i < labels->n_members; i++)
        appendStringInfoString(&table, NameStr(label_at(labels, i)->enumlabel));
    return add_given_table(builder, table.data, table.len);
}

Operand compile_enum_text(Builder *builder, const CoerceViaIO *cast)
{
    Oid type = getBaseType(exprType((Node *)cast->arg));

    if (type_class(type) != CLASS_ENUM || type_class(cast->resulttype) != CLASS_TEXT)
        return UNSUPPORTED;

    StepId value = compile_expression(builder, cast->arg).step;
    CatCList *labels = SearchSysCacheList1(ENUMTYPOIDNAME, ObjectIdGetDatum(type));
    WordMap *numbers = word_map_create(labels->n_members);

    for (int i = 0; i < labels->n_members; i++)
        word_map_add(numbers, label_at(labels, i)->oid, i);

    StepId number = emit_within(builder, emit_map(builder, numbers, value), 0,
                                Max(labels->n_members - 1, 0), FAULT_UNFIT);
    int texts = add_label_table(builder, labels);

    ReleaseSysCacheList(labels);
    return operand_of(cast->resulttype, emit_lookup(builder, OP_TEXT_AT, texts, number));
}
