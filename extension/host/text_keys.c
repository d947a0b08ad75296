/* Hashing and equality of keys that hold string numbers. A negative number is NULL. */
#include "host/text_keys.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

int64_t hash_string(TextLookup text, int64_t number)
{
    Value string = text_at(text, number);

    return (int64_t)XXH3_64bits(text_bytes(string), string.high);
}

bool keys_compare_by_text(const Sink *layout, const StringPool *strings)
{
    return layout->terminal == TERMINAL_KEYED_GROUPS &&
           memchr(layout->interned, true, layout->key_words) && string_pool_may_repeat(strings);
}

static uint64_t hash_key(const Merge *merge, const int64_t *record)
{
    return hash_text_key(merge->fold_context, record, merge->key_words,
                         pool_lookup(merge->key_context), 0);
}

static bool keys_equal(const Merge *merge, const int64_t *left, const int64_t *right)
{
    const Sink *layout = merge->fold_context;
    const StringPool *strings = merge->key_context;

    for (int word = 0; word < merge->key_words; word++) {
        if (left[word] != right[word] &&
            (!layout->interned[word] || left[word] < 0 || right[word] < 0 ||
             !text_equal(string_pool_at(strings, left[word]),
                         string_pool_at(strings, right[word]))))
            return false;
    }
    return true;
}

static void prefetch_key(const Merge *merge, const int64_t *later, const int64_t *sooner)
{
    const Sink *layout = merge->fold_context;

    for (int word = 0; word < merge->key_words; word++) {
        if (layout->interned[word])
            string_pool_prefetch(merge->key_context, later[word], sooner[word]);
    }
}

const KeyMethods text_keys = {hash_key, keys_equal, prefetch_key};
