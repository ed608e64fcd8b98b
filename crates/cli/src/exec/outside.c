/* softwarp links this into a program in place of NVIDIA's static runtime. Started where there is
   no driver, the program would only report one that is "insufficient". */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

__attribute__((constructor)) static void softwarp_advise(int count, char **arguments) {
    if (count > 0 && !getenv("SOFTWARP_LIBRARIES") && !dlopen("libcuda.so.1", RTLD_LAZY))
        fprintf(stderr, "softwarp: there is no NVIDIA driver here; to use the CPU, run "
                        "`softwarp exec -- %s`\n", arguments[0]);
}
