/* A library for the tests to preload beside split_exec. It hooks the planner as others do. */
#ifndef NEIGHBOUR_H
#define NEIGHBOUR_H

void neighbour_install_archives(void);
void neighbour_install_coordinator(void);
void neighbour_install_hints(void);

#endif
