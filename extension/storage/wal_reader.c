/*
 * Callbacks for PostgreSQL's WAL decoder. It checks each page's address and each record's checksum,
 * so a file that is recycled while it is read yields no record.
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xlogrecovery.h"
#include "storage/fd.h"

#include "storage/wal_reader.h"

typedef struct WalFiles {
    TimeLineID timeline;
    XLogRecPtr flushed;
    bool is_at_end;
} WalFiles;

static void close_file(XLogReaderState *reader)
{
    if (reader->seg.ws_file >= 0)
        CloseTransientFile(reader->seg.ws_file);
    reader->seg.ws_file = -1;
}

static int read_page(XLogReaderState *reader, XLogRecPtr page, int least_bytes, XLogRecPtr record,
                     char *buffer)
{
    WalFiles *files = reader->private_data;
    XLogSegNo number = page / wal_segment_size;

    files->is_at_end = page + least_bytes > files->flushed;
    if (files->is_at_end)
        return XLREAD_FAIL;
    if (reader->seg.ws_file < 0 || reader->seg.ws_segno != number) {
        char path[MAXPGPATH];

        close_file(reader);
        XLogFilePath(path, files->timeline, number, wal_segment_size);
        reader->seg.ws_file = OpenTransientFile(path, O_RDONLY | PG_BINARY);
        reader->seg.ws_segno = number;
    }
    if (reader->seg.ws_file < 0 ||
        pread(reader->seg.ws_file, buffer, XLOG_BLCKSZ,
              (off_t)XLogSegmentOffset(page, wal_segment_size)) != XLOG_BLCKSZ)
        return XLREAD_FAIL;
    return (int)Min(files->flushed - page, XLOG_BLCKSZ);
}

XLogReaderState *wal_reader_begin(XLogRecPtr start)
{
    WalFiles *files = palloc0(sizeof *files);
    XLogReaderState *reader =
        XLogReaderAllocate(wal_segment_size, NULL,
                           XL_ROUTINE(.page_read = read_page, .segment_close = close_file), files);

    if (!reader)
        ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
    files->flushed = RecoveryInProgress() ? GetXLogReplayRecPtr(&files->timeline)
                                          : GetFlushRecPtr(&files->timeline);
    XLogBeginRead(reader, start);
    return reader;
}

WalRead wal_reader_next(XLogReaderState *reader)
{
    const WalFiles *files = reader->private_data;
    char *error;

    if (XLogReadRecord(reader, &error))
        return WAL_RECORD;
    return files->is_at_end ? WAL_NOT_FLUSHED : WAL_LOST;
}

void wal_reader_end(XLogReaderState *reader)
{
    XLogReleasePreviousRecord(reader);
    pfree(reader->private_data);
    XLogReaderFree(reader);
}
