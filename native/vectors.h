/* Choosing vector code at run time. A kernel gives the same bits whichever way it is compiled. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#define INLINE static inline __attribute__((always_inline))
#define RARELY(condition) __builtin_expect(!!(condition), 0)
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define CLAMP(value, low, high) LESSER(GREATER(value, low), high)

extern atomic_bool vectors_enabled;
#define VECTORS atomic_load_explicit(&vectors_enabled, memory_order_relaxed)

/* Turns vector code on, if this CPU has it, or off. Returns the name of what will run. */
const char *use_vectors(bool enabled);

/* Defines `name` from the inline `name_body`, which the compiler vectorises: on x86-64 a second time for AVX2.
 * Every aarch64 CPU has NEON, so there one copy is enough. */
#ifdef __x86_64__
#define AVX2 __attribute__((target("avx2,bmi,bmi2")))
#define VECTORISED(type, name, parameters, arguments)                          \
    static AVX2 type name##_avx2 parameters { return name##_body arguments; } \
    type name parameters { return VECTORS ? name##_avx2 arguments : name##_body arguments; }
#else
#define VECTORISED(type, name, parameters, arguments) \
    type name parameters { return name##_body arguments; }
#endif
