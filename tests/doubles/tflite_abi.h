/* As much of TFLite's delegate ABI as the doubles touch. Neither runtime's wheel ships a header. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { STATUS_OK = 0, STATUS_ERROR = 1 };
enum { ALLOW_DYNAMIC_TENSORS = 1 };

typedef struct Context Context;
typedef struct Delegate Delegate;

typedef struct {
    int size;
    int at[];
} Ints;

typedef struct {
    int type;
    void *data;
    Ints *dims;
    float scale;
    int32_t zero_point;
    int allocation_type;
    size_t bytes;
    void *unused[8];
} Tensor;

typedef struct {
    Ints *inputs, *outputs, *intermediates, *temporaries;
    void *user_data, *builtin_data;
    const uint8_t *custom_options;
    int custom_options_size;
} Node;

/* Passed by value, which is why a library built for an older runtime crashes a newer one. */
typedef struct {
    void *(*init)(Context *, const char *, size_t);
    void (*free)(Context *, void *);
    int (*prepare)(Context *, Node *);
    int (*invoke)(Context *, Node *);
    void *profiling_string;
    int32_t builtin_code;
    const char *custom_name;
    int version;
    void *registration_external, *async_kernel;
    uint64_t inplace_operator;
} Registration;

struct Context {
    size_t tensor_count;
    int (*execution_plan)(Context *, Ints **);
    Tensor *tensors;
    void *implementation, *resize_tensor;
    void (*report)(Context *, const char *, ...);
    void *add_tensors;
    int (*node)(Context *, int, Node **, Registration **);
    int (*replace)(Context *, Registration, const Ints *, Delegate *);
};

struct Delegate {
    void *data;
    int (*prepare)(Context *, Delegate *);
    void *copy_from, *copy_to, *free_buffer;
    int64_t flags;
    void *opaque_builder;
};

/* What a delegate kernel's `init` gets as its buffer. */
typedef struct {
    Delegate *delegate;
    Ints *nodes, *inputs, *outputs;
} Replaced;

/* Give each node that `wanted` picks to a kernel of its own. */
static inline int replace_each(Context *context, Delegate *delegate, Registration kernel,
                               int (*wanted)(const Registration *)) {
    Ints *plan;
    if (context->execution_plan(context, &plan)) return STATUS_ERROR;
    int picked[plan->size + 1], count = 0; /* replacing a node invalidates the plan */
    for (int i = 0; i < plan->size; i++) {
        Node *node;
        Registration *registration;
        if (context->node(context, plan->at[i], &node, &registration)) return STATUS_ERROR;
        if (wanted(registration)) picked[count++] = plan->at[i];
    }
    for (int i = 0; i < count; i++) {
        const int one[] = {1, picked[i]};
        if (context->replace(context, kernel, (const Ints *)one, delegate)) return STATUS_ERROR;
    }
    return STATUS_OK;
}
