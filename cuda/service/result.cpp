/* Downloads a job's result from the card, and writes it to the staging memfd. */
#include <algorithm>

#include "kernels/results.h"
#include "service/job.h"

constexpr size_t CHUNK_BYTES = 1 << 20;
/* Up to this many strings, or this many for each that is used, it is quickest to fetch them all. */
constexpr size_t FEW_STRINGS = 1024;
constexpr size_t STRINGS_FOR_A_USED_ONE = 2;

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

static void download_records(StreamSet &streams, const Sink &sink, RecordList records,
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

/* Returns the bytes of the used strings, and where each lies among them. */
static const uint8_t *download_all(StreamSet &streams, const StringView &strings,
                                   const ScanStatus &status, const std::vector<uint32_t> &used,
                                   std::vector<WireString> &wire)
{
    const StringPlace *places = streams.download(strings.places, status.strings);

    for (uint32_t number : used)
        wire.push_back({places[number].start, places[number].length});
    return streams.download(strings.bytes, status.string_bytes);
}

/* The same, but the card gathers them first. */
static const uint8_t *download_used(StreamSet &streams, const StringView &strings,
                                    const ScanStatus &status, const std::vector<uint32_t> &used,
                                    std::vector<WireString> &wire)
{
    size_t count = used.size();
    DeviceBuffer numbers(count * sizeof(uint32_t), streams.compute);
    DeviceBuffer index = zeroed_buffer((2 * count + 1) * sizeof(uint32_t), streams.compute);
    DeviceBuffer bytes(status.string_bytes, streams.compute);
    DeviceBuffer cursor = zeroed_buffer(sizeof(Counter), streams.compute);

    streams.upload(numbers.as(), used.data(), count * sizeof(uint32_t));
    check_cuda(
        launch_make_dictionary(strings,
                               {numbers.as<uint32_t>(), (uint32_t)count, index.as<uint32_t>(),
                                index.as<uint32_t>() + count, bytes.as(), cursor.as<Counter>()},
                               streams.compute),
        "gathering strings");

    const uint32_t *codes = streams.download(index.as<uint32_t>(), 2 * count + 1);
    const uint32_t *starts = codes + count;

    for (size_t i = 0; i < count; i++)
        wire.push_back({starts[codes[i]], starts[codes[i] + 1] - starts[codes[i]]});
    return streams.download(bytes.as(), starts[count]);
}

void Job::write_records(RecordList records, StagingCursor &output, uint64_t budget,
                        ResultSummary &summary)
{
    uint64_t record_bytes = (uint64_t)records.count * records.stride * sizeof(int64_t);
    UsedStrings used(status_.strings);

    if (record_bytes > budget)
        throw PartialFailed{FAILURE_MEMORY};
    download_records(streams_, program_.sink, records, used, output);
    summary.record_count = records.count;
    if (used.old_numbers.empty())
        return;

    bool gathers =
        status_.strings > FEW_STRINGS + STRINGS_FOR_A_USED_ONE * used.old_numbers.size() &&
        status_.string_bytes <= UINT32_MAX;
    std::vector<WireString> wire;
    const uint8_t *bytes = (gathers ? download_used : download_all)(
        streams_, strings_.view(), status_, used.old_numbers, wire);
    std::string kept;

    for (WireString &string : wire) {
        kept.append(reinterpret_cast<const char *>(bytes) + string.start, string.length);
        string.start = kept.size() - string.length;
    }
    if (record_bytes + kept.size() > budget)
        throw PartialFailed{FAILURE_MEMORY};
    output.write(wire.data(), wire.size() * sizeof(WireString));
    output.write(kept.data(), kept.size());
    summary.string_count = wire.size();
    summary.string_bytes = kept.size();
}
