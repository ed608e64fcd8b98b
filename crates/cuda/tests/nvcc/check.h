// What the programs in this folder check with.
#pragma once
#include <stdio.h>
#include <stdlib.h>

static int failures;

// A failed check is counted, and the program goes on, so that one run on a GPU answers them all.
#define EXPECT_EQ(found, wanted) \
    do { \
        long long found_ = (long long)(found); \
        if (found_ != (long long)(wanted)) { \
            printf("FAIL line %d: %s is %lld, not %s\n", __LINE__, #found, found_, #wanted); \
            fflush(stdout); \
            failures++; \
        } \
    } while (0)
#define OK(call) EXPECT_EQ(call, 0)
