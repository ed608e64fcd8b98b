// A cut-off potential at each probe, from the atoms in its cell and the eight around it.
#include "portable.h"

typedef struct { float x, y, charge; } Atom;

KERNEL cells(int n, int side, IN(float) probes, IN(int) starts, IN(Atom) atoms, OUT(float) potential) {
    int i = GLOBAL_X;
    if (i >= n) return;
    float x = probes[2 * i], y = probes[2 * i + 1], sum = 0.0f;
    for (int cy = max((int)y - 1, 0); cy <= min((int)y + 1, side - 1); cy++)
        for (int cx = max((int)x - 1, 0); cx <= min((int)x + 1, side - 1); cx++)
            for (int a = starts[cy * side + cx]; a < starts[cy * side + cx + 1]; a++) {
                float dx = atoms[a].x - x, dy = atoms[a].y - y, fall = 1.0f - (dx * dx + dy * dy);
                if (fall > 0.0f) sum += atoms[a].charge * fall * fall;
            }
    potential[i] = sum;
}
