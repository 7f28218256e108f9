#include "vectors.h"

atomic_bool vectors_enabled;

const char *use_vectors(bool enabled)
{
#if defined(__x86_64__)
    enabled = enabled && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
    const char *name = "avx2";
#elif defined(__aarch64__)
    const char *name = "neon";
#else
    const char *name = "portable";
#endif
    vectors_enabled = enabled;
    return enabled ? name : "portable";
}
