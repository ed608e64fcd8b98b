// The CRC-32 of one packet a thread, a byte at a time, through a table.
#include "portable.h"

KERNEL checksum(int n, int length, IN(unsigned) table, IN(unsigned char) packets, OUT(unsigned) sums) {
    int i = GLOBAL_X;
    if (i >= n) return;
    unsigned crc = ~0u;
    for (int k = 0; k < length; k++) crc = table[(crc ^ packets[(long)i * length + k]) & 255] ^ crc >> 8;
    sums[i] = ~crc;
}
