/*
 * The backend's side of a SpillFile: one of PostgreSQL's temporary files, which so lies in
 * temp_tablespaces, obeys temp_file_limit, shows in the statistics and is deleted after an error.
 */
#ifndef EXECUTOR_TEMP_FILE_H
#define EXECUTOR_TEMP_FILE_H

#include "storage/fd.h"
#include "utils/resowner.h"

#include "host/spill/spill_file.h"

typedef struct TempFile {
    SpillFile shared;
    ResourceOwner owner;
    File file;
    int64 accounted;
} TempFile;

void temp_file_start(TempFile *temp, ResourceOwner owner);

/*
 * Creates the file once a thread wants it, and tells PostgreSQL how large it has become: to the
 * byte if `exactly`. That raises the error for temp_file_limit.
 */
void temp_file_account(TempFile *temp, bool exactly);
void temp_file_raise_error(const TempFile *temp); /* if a read or a write has failed */

void temp_file_close(TempFile *temp);
void temp_file_forget(TempFile *temp); /* after an error, when its owner deletes it */

#endif
