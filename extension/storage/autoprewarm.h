/*
 * Refills the column cache after a restart, as pg_prewarm does for shared buffers. A leader, which
 * connects to no database, first starts a worker for each database in the saved list, one at a
 * time. From then on it saves the list. Until then it leaves the file alone, so a second restart
 * forgets nothing.
 */
#ifndef STORAGE_AUTOPREWARM_H
#define STORAGE_AUTOPREWARM_H

void autoprewarm_install(void); /* from _PG_init, while preloading */

/* Takes in a reload of the settings, and says whether refilling may go on. */
bool autoprewarm_may_refill(void);

#endif
