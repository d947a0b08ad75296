/* Downloads a job's result from the card, and writes it to the staging memfd. */
#include <algorithm>

#include "service/job.h"

constexpr size_t CHUNK_BYTES = 4 << 20;

namespace
{
/*
 * Renumbers the strings that the result uses. Many others belong to rows that a top-k dropped, or
 * to dictionary entries that no row used.
 */
class UsedStrings
{
  public:
    explicit UsedStrings(size_t count) : new_numbers_(count, -1)
    {
    }

    void renumber(int64_t &word)
    {
        if (word < 0)
            return;
        require((uint64_t)word < new_numbers_.size(), "string number");
        if (new_numbers_[word] < 0) {
            new_numbers_[word] = (int32_t)old_numbers.size();
            old_numbers.push_back((uint32_t)word);
        }
        word = new_numbers_[word];
    }

    std::vector<uint32_t> old_numbers;

  private:
    std::vector<int32_t> new_numbers_;
};
} // namespace

static void write_records(StreamSet &streams, const Sink &sink, RecordList records,
                          UsedStrings &used, StagingCursor &output)
{
    size_t width = records.stride;
    size_t chunk = CHUNK_BYTES / sizeof(int64_t) / std::max<size_t>(width, 1);

    for (size_t start = 0; start < records.count; start += chunk) {
        size_t size = std::min(chunk, records.count - start) * width;
        int64_t *words = streams.download(records.words + start * width, size);

        for (size_t word = 0; word < width; word++) {
            for (size_t i = word; sink.interned[word] && i < size; i += width)
                used.renumber(words[i]);
        }
        output.write(words, size * sizeof *words);
    }
}

ResultSummary write_result(StreamSet &streams, const Sink &sink, RecordList records,
                           const StringView &strings, const ScanStatus &status,
                           StagingCursor &output)
{
    UsedStrings used(status.strings);

    write_records(streams, sink, records, used, output);
    if (used.old_numbers.empty())
        return {0, records.count, 0, 0, 0};

    const StringPlace *places = streams.download(strings.places, status.strings);
    std::vector<WireString> wire;
    std::string kept;

    wire.reserve(used.old_numbers.size());
    for (uint32_t number : used.old_numbers)
        wire.push_back({places[number].start, places[number].length});

    const uint8_t *bytes = streams.download(strings.bytes, status.string_bytes);

    for (WireString &string : wire) {
        kept.append(reinterpret_cast<const char *>(bytes) + string.start, string.length);
        string.start = kept.size() - string.length;
    }
    output.write(wire.data(), wire.size() * sizeof(WireString));
    output.write(kept.data(), kept.size());
    return {0, records.count, wire.size(), kept.size(), 0};
}
