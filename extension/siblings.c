/* Looks in the catalog cache, which unlike a qualified name needs no USAGE on the schema. */
#include "postgres.h"

#include "catalog/pg_proc.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "compat.h"
#include "siblings.h"

Oid sibling_function(Oid known, const char *name, const List *types)
{
    oidvector *signature = buildoidvector(NULL, list_length(types));
    ListCell *cell;

    foreach (cell, types)
        signature->values[foreach_current_index(cell)] = lfirst_oid(cell);
    return GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(name),
                           PointerGetDatum(signature), ObjectIdGetDatum(get_func_namespace(known)));
}

void require_execute_on_sibling(Oid known, const char *name, const List *types)
{
    Oid sibling = sibling_function(known, name, types);

    if (OidIsValid(sibling) && !may_execute_function(sibling))
        aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_FUNCTION, name);
}
