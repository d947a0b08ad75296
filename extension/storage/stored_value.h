/* Encodes one value from its on-disk bytes in a tuple. Any thread may call this. */
#ifndef STORAGE_STORED_VALUE_H
#define STORAGE_STORED_VALUE_H

#include "storage/encoding.h"

/* `contents` is a fixed-length value's bytes, or what follows an untoasted varlena's header. */
Value encode_contents(Encoding encoding, int scale, const uint8 *contents, size_t size);

#endif
