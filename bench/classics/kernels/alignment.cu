// Needleman and Wunsch's table for one pair of sequences a block, filled by diagonals.
#include "portable.h"

#define LENGTH 32

KERNEL alignment(int gap, IN(unsigned char) left, IN(unsigned char) right, OUT(int) scores) {
    SHARED int table[LENGTH + 1][LENGTH + 1];
    int t = THREAD_X, pair = BLOCK_X;
    table[0][t + 1] = table[t + 1][0] = -gap * (t + 1);
    if (t == 0) table[0][0] = 0;
    SYNC();
    for (int diagonal = 0; diagonal < 2 * LENGTH - 1; diagonal++) {
        int x = t + 1, y = diagonal - t + 1;
        if (y >= 1 && y <= LENGTH) {
            int match = left[pair * LENGTH + x - 1] == right[pair * LENGTH + y - 1] ? 2 : -1;
            table[y][x] = max(table[y - 1][x - 1] + match, max(table[y][x - 1], table[y - 1][x]) - gap);
        }
        SYNC();
    }
    if (t == 0) scores[pair] = table[LENGTH][LENGTH];
}
