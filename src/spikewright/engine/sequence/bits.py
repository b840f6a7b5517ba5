"""Walking the set bits of a slot, up to 64 words at a time.

Spikes are sparse and irregular, so a loop over the words and another over their bits would mispredict a branch for
nearly every spike. These two functions make it one loop, which runs while any word is `occupied`.
"""

from spikewright.engine.jit import Pointer, inlined
from spikewright.engine.vectors import at, keep_rolled, load, lowest_bit, mask_bits

WORDS_A_LOAD = 4  # A slot's bits are padded to a multiple of this.
ALL_BITS = -1


@inlined
def occupied_words(words: Pointer, count: int) -> int:
    """A bit for each of the first 64 words, or of `count` if that is fewer, that is not zero."""
    occupied = first = 0
    while first < min(count, 64):
        keep_rolled()
        occupied |= (mask_bits(load(at(words, first), WORDS_A_LOAD) == 0) ^ 2**WORDS_A_LOAD - 1) << first
        first += WORDS_A_LOAD
    return occupied


@inlined
def next_bit(words: Pointer, occupied: int, unvisited: int) -> tuple[int, int, int]:
    """The next set bit's number, and the new `occupied` and `unvisited`. The latter starts as ALL_BITS."""
    word = lowest_bit(occupied)
    bits = words[word] & unvisited
    rest = bits & (bits - 1)
    is_last = int(rest == 0)
    return 64 * word + lowest_bit(bits), occupied & (occupied - is_last), rest | -is_last
