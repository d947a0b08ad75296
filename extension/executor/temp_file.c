/* Threads write through a descriptor of their own, since PostgreSQL may close its own at any time.
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "commands/tablespace.h"
#include "utils/guc.h"
#include "utils/wait_event.h"

#include "executor/temp_file.h"

#define BYTES_BETWEEN_ACCOUNTS ((int64)1 << 20)

void temp_file_start(TempFile *temp, ResourceOwner owner)
{
    *temp = (TempFile){.shared.descriptor = -1, .owner = owner, .file = -1};
}

static void raise_file_error(const TempFile *temp, int error)
{
    errno = error ? error : ENOSPC;
    ereport(ERROR, errcode_for_file_access(),
            errmsg("could not access temporary file \"%s\": %m", FilePathName(temp->file)));
}

static void create_file(TempFile *temp)
{
    ResourceOwner current = CurrentResourceOwner;

    PrepareTempTablespaces();
    ReserveExternalFD();
    CurrentResourceOwner = temp->owner;
    PG_TRY();
    {
        temp->file = OpenTemporaryFile(false);
        temp->shared.descriptor = fcntl(FileGetRawDesc(temp->file), F_DUPFD_CLOEXEC, 0);
        if (temp->shared.descriptor < 0)
            raise_file_error(temp, errno);
    }
    PG_FINALLY();
    {
        CurrentResourceOwner = current;
        if (temp->shared.descriptor < 0)
            ReleaseExternalFD();
    }
    PG_END_TRY();
}

/* PostgreSQL takes a file's size from the last byte that is written through it. */
void temp_file_account(TempFile *temp, bool exactly)
{
    int64 size = temp->shared.size;

    if (size == temp->accounted || (!exactly && temp->file >= 0 && size <= temp->shared.limit &&
                                    size - temp->accounted < BYTES_BETWEEN_ACCOUNTS))
        return;
    if (temp->file < 0)
        create_file(temp);

    char last = 0;
    int64 offset = atomic_fetch_add(&temp->shared.size, 1);

    if (FileWrite(temp->file, &last, 1, offset, WAIT_EVENT_BUFFILE_WRITE) != 1)
        raise_file_error(temp, errno);
    temp->accounted = offset + 1;
    temp->shared.limit = temp_file_limit < 0 ? INT64_MAX : temp_file_limit * (int64)1024;
}

void temp_file_raise_error(const TempFile *temp)
{
    if (temp->shared.error)
        raise_file_error(temp, temp->shared.error);
}

void temp_file_forget(TempFile *temp)
{
    if (temp->shared.descriptor >= 0) {
        close(temp->shared.descriptor);
        ReleaseExternalFD();
    }
    temp_file_start(temp, NULL);
}

void temp_file_close(TempFile *temp)
{
    if (temp->file >= 0)
        FileClose(temp->file);
    temp_file_forget(temp);
}
