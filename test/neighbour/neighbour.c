#include "postgres.h"

#include "fmgr.h"

#include "neighbour.h"

PG_MODULE_MAGIC;

#if PG_VERSION_NUM < 160000
void _PG_init(void);
#endif

void _PG_init(void)
{
    neighbour_install_coordinator();
    neighbour_install_hints();
    neighbour_install_archives();
}
