/*
 * Reads this server's flushed WAL. PostgreSQL's own callbacks for that raise an error if a file has
 * been recycled, which must not fail a user's query.
 */
#ifndef STORAGE_WAL_READER_H
#define STORAGE_WAL_READER_H

#include "access/xlogreader.h"

typedef enum WalRead {
    WAL_RECORD,
    WAL_NOT_FLUSHED, /* or, on a standby, not replayed */
    WAL_LOST         /* removed, recycled, or on an earlier timeline */
} WalRead;

/* `start` is where a record ends. */
XLogReaderState *wal_reader_begin(XLogRecPtr start);
WalRead wal_reader_next(XLogReaderState *reader);
void wal_reader_end(XLogReaderState *reader);

#endif
