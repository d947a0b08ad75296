/* A header with versions and a CRC, then a record for each column, in the machine's byte order. */
#include "postgres.h"

#include <unistd.h>

#include "catalog/catversion.h"
#include "lib/stringinfo.h"
#include "port/pg_crc32c.h"
#include "storage/fd.h"
#include "utils/memutils.h"

#include "storage/autoprewarm_file.h"

/* In the data directory, so a base backup has it too. */
#define FILE_NAME "split_exec.autoprewarm"
#define NEW_FILE_NAME FILE_NAME ".new"
#define MAGIC 0x57505853 /* "SXPW" */
/* Raise it with any change to these records, ColumnKey, PackedDefinition or Encoding. */
#define FORMAT_VERSION 1

typedef struct Header {
    uint32 magic;
    uint32 format_version;
    uint32 catalog_version; /* which covers the form of node trees */
    pg_crc32c checksum;     /* of all that follows */
} Header;

/* Its definition follows, padded to a multiple of four bytes. */
typedef struct Record {
    TableColumnKey key;
    uint32 first_segment, stop_segment;
    uint32 definition_size;
} Record;

static pg_crc32c checksum_of(const StringInfoData *contents)
{
    pg_crc32c checksum;

    INIT_CRC32C(checksum);
    COMP_CRC32C(checksum, contents->data + sizeof(Header), contents->len - sizeof(Header));
    FIN_CRC32C(checksum);
    return checksum;
}

static int compare_columns(const ListCell *one, const ListCell *other)
{
    return memcmp(&((CachedColumn *)lfirst(one))->key, &((CachedColumn *)lfirst(other))->key,
                  sizeof(TableColumnKey));
}

static void append_record(StringInfo contents, const CachedColumn *column)
{
    Record record = {column->key, column->first_segment, column->stop_segment,
                     column->definition ? column->definition->size : 0};

    appendBinaryStringInfo(contents, (const char *)&record, sizeof record);
    if (column->definition)
        appendBinaryStringInfo(contents, (const char *)column->definition,
                               (int)record.definition_size);
    appendStringInfoSpaces(contents, (int)INTALIGN(contents->len) - contents->len);
}

void autoprewarm_save(List *columns)
{
    StringInfoData contents;
    ListCell *cell;

    initStringInfo(&contents);
    appendStringInfoSpaces(&contents, sizeof(Header));
    list_sort(columns, compare_columns);
    foreach (cell, columns)
        append_record(&contents, lfirst(cell));
    *(Header *)contents.data =
        (Header){MAGIC, FORMAT_VERSION, CATALOG_VERSION_NO, checksum_of(&contents)};

    FILE *file = AllocateFile(NEW_FILE_NAME, PG_BINARY_W);
    bool is_written = file && fwrite(contents.data, contents.len, 1, file) == 1;

    if (file && FreeFile(file) == 0 && is_written) {
        durable_rename(NEW_FILE_NAME, FILE_NAME, LOG);
        return;
    }
    ereport(LOG, errcode_for_file_access(),
            errmsg("could not write file \"%s\": %m", NEW_FILE_NAME));
    unlink(NEW_FILE_NAME);
}

/* Returns an errno. */
static int read_file(StringInfo contents)
{
    FILE *file = AllocateFile(FILE_NAME, PG_BINARY_R);
    char block[BLCKSZ];

    if (!file)
        return errno;
    for (size_t size;
         contents->len < MaxAllocSize / 2 && (size = fread(block, 1, sizeof block, file)) > 0;)
        appendBinaryStringInfo(contents, block, (int)size);

    int error = ferror(file) ? errno : 0;

    FreeFile(file);
    return error;
}

/* False if a record does not lie within the contents. */
static bool read_records(const StringInfoData *contents, List **columns)
{
    size_t size = contents->len;

    for (size_t place = sizeof(Header); place < size;) {
        const Record *record = (const Record *)(contents->data + place);
        const PackedDefinition *definition = (const PackedDefinition *)(record + 1);

        if (place + sizeof *record > size)
            return false;
        place += sizeof *record + INTALIGN((size_t)record->definition_size);
        if (place > size ||
            (record->definition_size && (record->definition_size < sizeof *definition ||
                                         definition->size != record->definition_size)))
            return false;

        CachedColumn *column = palloc(sizeof *column);

        *column = (CachedColumn){record->key, record->first_segment, record->stop_segment,
                                 record->definition_size ? definition : NULL};
        *columns = lappend(*columns, column);
    }
    return true;
}

static List *ignore_file(const char *reason)
{
    ereport(LOG, errmsg("split_exec is ignoring file \"%s\": %s", FILE_NAME, reason),
            errdetail("The column cache starts empty, and the file will be replaced."));
    return NIL;
}

List *autoprewarm_load(void)
{
    StringInfoData contents;
    List *columns = NIL;

    initStringInfo(&contents);

    int error = read_file(&contents);
    const Header *header = (const Header *)contents.data;

    /* durable_rename cannot replace a file that it may not open, such as root's. */
    if (error == EACCES)
        unlink(FILE_NAME);
    if (error)
        return error == ENOENT ? NIL : ignore_file(strerror(error));
    if ((size_t)contents.len < sizeof *header || header->magic != MAGIC)
        return ignore_file("it is damaged");
    if (header->format_version != FORMAT_VERSION || header->catalog_version != CATALOG_VERSION_NO)
        return ignore_file("another version wrote it");
    if (header->checksum != checksum_of(&contents) || !read_records(&contents, &columns))
        return ignore_file("it is damaged");
    return columns;
}
