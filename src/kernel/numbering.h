// Numbers keys 0, 1, 2... in the order they first appear. NumPy can do this only by sorting them.
#pragma once
#include <cstring>
#include <stdexcept>
#include <vector>

#include "kernel.h"

// A hash table of keys that are `words` 64-bit words long, compared whole.
class Numbering {
   public:
    using Word = std::uint64_t;

    explicit Numbering(Index words) : words_(words), slots_(Index(1) << bits_, -1) {}

    Index words() const { return words_; }
    const std::vector<Word>& keys() const { return keys_; }

    void add(const Word* keys, Index count, std::int32_t* codes) {
        for (Index done = 0; done < count;) {
            if (2 * count_ >= Index(slots_.size())) grow();
            const Word* rest = keys + done * words_;
            done += words_ == 1 ? add_some<1>(rest, count - done, codes + done)
                                : add_some<0>(rest, count - done, codes + done);
        }
    }

    // A key that was never added gets -1.
    void find(const Word* keys, Index count, std::int32_t* codes) const {
        for (Index i = 0; i < count; ++i)
            codes[i] = slots_[words_ == 1 ? slot_of<1>(keys + i) : slot_of<0>(keys + i * words_)];
    }

   private:
    static constexpr Word kOdd = 0x9E3779B97F4A7C15;  // 2^64 over the golden ratio

    // `Words` is `words_` if that is known when compiling, and otherwise 0.
    template <Index Words>
    Word hash_of(const Word* key) const {
        Word hash = key[0];
        for (Index k = 1; k < (Words ? Words : words_); ++k) hash = (hash ^ hash >> 32) * kOdd + key[k];
        return hash;
    }

    // Neighbouring integers get neighbouring slots, so sorted identifiers stay in the cache.
    Word first_slot(Word hash) const { return (hash + ((hash >> bits_) * kOdd >> 32)) & (slots_.size() - 1); }

    // In a table too large for the cache, asks for what the keys after this one will need.
    template <Index Words>
    void look_ahead([[maybe_unused]] const Word* key, [[maybe_unused]] Index left) const {
#if defined(__GNUC__)
        constexpr Index kAhead = 12;
        const Index words = Words ? Words : words_;
        if (bits_ <= 20 || left <= 2 * kAhead) return;
        __builtin_prefetch(&slots_[first_slot(hash_of<Words>(key + 2 * kAhead * words))]);
        const Index code = slots_[first_slot(hash_of<Words>(key + kAhead * words))];
        __builtin_prefetch(keys_.data() + (code < 0 ? 0 : code) * words);
#endif
    }

    // Where a key is, or would go.
    template <Index Words>
    Word slot_of(const Word* key) const {
        const Index words = Words ? Words : words_;
        const Word hash = hash_of<Words>(key), mask = slots_.size() - 1;
        for (Word slot = first_slot(hash);; slot = (slot + (hash * kOdd >> 32 | 1)) & mask) {
            if (slots_[slot] < 0) return slot;
            const Word* known = keys_.data() + slots_[slot] * words;
            Index same = 0;
            while (same < words && known[same] == key[same]) ++same;
            if (same == words) return slot;
        }
    }

    // Stops when the table is half full, and gives the number of keys done.
    template <Index Words>
    Index add_some(const Word* keys, Index count, std::int32_t* codes) {
        const Index words = Words ? Words : words_, room = Index(slots_.size()) / 2;
        for (Index i = 0; i < count; ++i, keys += words) {
            look_ahead<Words>(keys, count - i);
            std::int32_t& code = slots_[slot_of<Words>(keys)];
            if (code < 0) {
                if (count_ == room) return i;
                code = std::int32_t(count_++);
                for (Index k = 0; k < words; ++k) keys_.push_back(keys[k]);
            }
            codes[i] = code;
        }
        return count;
    }

    void grow() {
        if (bits_ == 31) throw std::length_error("more than 2^30 distinct keys");
        bits_ += bits_ < 20 ? 2 : 1;
        slots_.assign(Index(1) << bits_, -1);
        keys_.reserve(slots_.size() / 2 * words_);
        for (Index code = 0; code < count_; ++code) {
            look_ahead<0>(keys_.data() + code * words_, count_ - code);
            slots_[slot_of<0>(keys_.data() + code * words_)] = std::int32_t(code);
        }
    }

    Index words_, count_ = 0;
    int bits_ = 8;
    std::vector<std::int32_t> slots_;
    std::vector<Word> keys_;
};
