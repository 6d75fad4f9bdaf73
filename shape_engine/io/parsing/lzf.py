"""The LZF compression of PCD files."""

from ...ops.core.arrays import Array
from ...ops.core.jit import kernel

# A 3-byte back-reference expands to at most 264 bytes.
MAX_RATIO = 88


@kernel()
def decompress(compressed: Array, output: Array) -> bool:
    """Decompress into `output`, and return whether the stream is valid and fills it exactly.

    Both arrays are uint8. A control byte c < 32 precedes c + 1 literal bytes. Any other starts a
    back-reference, with the length in its top three bits and the high bits of the distance in the rest.
    """
    read_offset = write_offset = 0
    while read_offset < len(compressed):
        control = compressed[read_offset] + 0
        read_offset += 1
        if control < 32:
            length = control + 1
            if read_offset + length > len(compressed) or write_offset + length > len(output):
                return False
            for k in range(length):
                output[write_offset + k] = compressed[read_offset + k]
            read_offset += length
        else:
            length = (control >> 5) + 2
            if length == 9 and read_offset < len(compressed):
                length += compressed[read_offset]
                read_offset += 1
            if read_offset >= len(compressed):
                return False
            source = write_offset - ((control & 31) << 8) - compressed[read_offset] - 1
            read_offset += 1
            if source < 0 or write_offset + length > len(output):
                return False
            for k in range(length):
                output[write_offset + k] = output[source + k]
        write_offset += length
    return write_offset == len(output)
