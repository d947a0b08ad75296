/* Threads share the backend's locale or ICU collator, which comparisons only read. */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "mb/pg_wchar.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "executor/collator.h"

/* The C library needs a terminated copy, which is made on the stack. */
#define MAX_COPY_BYTES 1024

struct Collator {
    pg_locale_t locale; /* before PostgreSQL 18, NULL for the C library's default */
    bool is_descending;
    char bound[FLEXIBLE_ARRAY_MEMBER];
};

#ifdef USE_ICU
/* Its name carries ICU's version. A server that is linked to another must still load us. */
extern __typeof__(ucol_strcollUTF8) ucol_strcollUTF8 __attribute__((weak));

static bool can_call_icu(void)
{
    return ucol_strcollUTF8 && GetDatabaseEncoding() == PG_UTF8;
}

static int compare_by_icu(const Collator *collator, Value text)
{
    UErrorCode status = U_ZERO_ERROR;
    int order = ucol_strcollUTF8(collator->locale->info.icu.ucol, (const char *)text_bytes(text),
                                 (int32)text.high, collator->bound, -1, &status);

    return U_FAILURE(status) ? 0 : order;
}
#else
#define can_call_icu() false
#define compare_by_icu(collator, text) 0
#endif

static int compare_by_libc(const Collator *collator, Value text)
{
    char copy[MAX_COPY_BYTES];

    if (text.high >= MAX_COPY_BYTES)
        return 0;
    memcpy(copy, text_bytes(text), text.high);
    copy[text.high] = '\0';
    return collator->locale ? strcoll_l(copy, collator->bound, collator->locale->info.lt)
                            : strcoll(copy, collator->bound);
}

static bool is_of_libc(pg_locale_t locale)
{
    return !locale || locale->provider == COLLPROVIDER_LIBC;
}

Collator *collator_create(Oid ordering, Oid collation, Value bound, Memory *memory)
{
    Oid function = get_opcode(ordering);

    if ((function != F_TEXT_LT && function != F_TEXT_GT) || collation_is_c(collation))
        return NULL;

    pg_locale_t locale = pg_newlocale_from_collation(collation);

    if (!is_of_libc(locale) && !(locale->provider == COLLPROVIDER_ICU && can_call_icu()))
        return NULL;

    Collator *collator = memory_alloc(memory, sizeof *collator + bound.high + 1);

    if (!collator)
        return NULL;
    *collator = (Collator){locale, function == F_TEXT_GT};
    memcpy(collator->bound, text_bytes(bound), bound.high);
    collator->bound[bound.high] = '\0';
    return collator;
}

bool is_after_bound(const Collator *collator, Value text)
{
    int order = is_of_libc(collator->locale) ? compare_by_libc(collator, text)
                                             : compare_by_icu(collator, text);

    return collator->is_descending ? order < 0 : order > 0;
}
