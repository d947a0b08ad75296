/* One backend's connection, which carries one job or one request for a status report. */
#ifndef SERVICE_CONNECTION_H
#define SERVICE_CONNECTION_H

#include "service/wire.h"

bool release_some_memory(); /* for Card::release_memory */
void serve_connection(int channel);
void send_report(int channel);

#endif
