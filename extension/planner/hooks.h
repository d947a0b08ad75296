/* Installs the planner hooks. */
#ifndef PLANNER_HOOKS_H
#define PLANNER_HOOKS_H

#include "nodes/extensible.h"

void planner_install(const CustomScanMethods *split_scan, const CustomScanMethods *kept_scan);

#endif
