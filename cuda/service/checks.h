/*
 * Validation of a backend's input. What passes cannot make a kernel access memory out of bounds or
 * loop for ever. The checks throw JobError.
 */
#ifndef SERVICE_CHECKS_H
#define SERVICE_CHECKS_H

#include "program/program.h"
#include "program/segment.h"
#include "service/lookup_tables.h"

void check_program(const Program &program, const LookupTables &tables);
void check_column(const Column *column, uint64_t size);

void check_word_map(ProgramTable table);
void check_string_table(ProgramTable table);
void check_join_table(ProgramTable table, unsigned key_count);

#endif
