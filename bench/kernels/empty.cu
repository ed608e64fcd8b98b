// Does nothing, to time a launch by itself.
#include "portable.h"

KERNEL empty() {}
