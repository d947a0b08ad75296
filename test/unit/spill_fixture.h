/* What a sink needs in order to spill, with a real temporary file. */
#ifndef UNIT_SPILL_FIXTURE_H
#define UNIT_SPILL_FIXTURE_H

#include "host/sink/sink_state.h"
#include "split_fixture.h"

SinkResources spill_resources(int threads, size_t budget);
void destroy_spill_resources(SinkResources resources); /* checks that all memory was freed */

/* Of many lengths, and the first is empty. They last until the program ends. */
#define SAMPLE_TEXTS 5000
Value sample_text(int64_t number);
TextLookup sample_lookup(void);

/* Checks that a string number means this sample, or that both are negative. */
void assert_is_sample(TextLookup text, int64_t number, int64_t sample);

#endif
