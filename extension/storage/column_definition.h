/*
 * What a cached expression is, beyond the digest in its key. Each of its segments has a copy, so it
 * lasts exactly as long as they do. The view cached_columns shows it, and autoprewarm saves it.
 */
#ifndef STORAGE_COLUMN_DEFINITION_H
#define STORAGE_COLUMN_DEFINITION_H

#include "utils/rel.h"

#include "storage/encoding.h"

typedef struct PackedDefinition {
    uint32 size; /* with this header */
    uint32 unpacked_size;
    Oid author;
    char compressed[FLEXIBLE_ARRAY_MEMBER];
} PackedDefinition;

typedef struct Definition {
    Oid author; /* who may see its constants; InvalidOid for superusers alone */
    const char *time_zone, *lc_time; /* empty if the expression follows neither */
    Expr *expression;                /* its Vars have the table's attribute numbers */
} Definition;

/* `attributes` maps input columns to the table's. NULL for an expression that is too long. */
const PackedDefinition *pack_definition(const ColumnRequest *request, const AttrNumber *attributes,
                                        Oid author);
Definition unpack_definition(const PackedDefinition *packed);

/* False if DDL has since dropped or changed something that the expression names. */
bool definition_fits(const Definition *definition, Relation table);

/* As SQL, for a definition that fits. Hidden constants are shown as $1, $2 and so on. */
char *definition_text(const Definition *definition, Relation table, bool hides_constants);

#endif
