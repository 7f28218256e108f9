/* An external delegate that takes over float additions, and adds its option `bias` so that a test can tell it ran.
 * The option `refuse` fails the opening with that reason, and an input below zero fails the run.
 */
#include <stdlib.h>
#include <string.h>

#include "tflite_abi.h"

enum { BUILTIN_ADD = 0 };

typedef struct {
    Delegate delegate;
    float bias;
} Plugin;

static void *kernel_init(Context *, const char *buffer, size_t) { return ((const Replaced *)buffer)->delegate->data; }

static int kernel_invoke(Context *context, Node *node) {
    const Tensor *sum = &context->tensors[node->outputs->at[0]];
    for (size_t i = 0; i < sum->bytes / sizeof(float); i++) {
        float total = ((Plugin *)node->user_data)->bias;
        for (int n = 0; n < node->inputs->size; n++) {
            const Tensor *term = &context->tensors[node->inputs->at[n]];
            float value = ((const float *)term->data)[i % (term->bytes / sizeof(float))];
            if (value < 0) {
                context->report(context, "the NPU takes no negative numbers");
                return STATUS_ERROR;
            }
            total += value;
        }
        ((float *)sum->data)[i] = total;
    }
    return STATUS_OK;
}

static int is_addition(const Registration *registration) { return registration->builtin_code == BUILTIN_ADD; }

static int apply(Context *context, Delegate *delegate) {
    Registration kernel = {.init = kernel_init, .invoke = kernel_invoke, .custom_name = "Adder", .version = 1};
    return replace_each(context, delegate, kernel, is_addition);
}

Delegate *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void (*report)(const char *)) {
    float bias = 0;
    for (size_t i = 0; i < count; i++) {
        if (!strcmp(keys[i], "bias")) bias = strtof(values[i], NULL);
        if (!strcmp(keys[i], "refuse")) {
            report(values[i]);
            return NULL;
        }
    }
    Plugin *plugin = malloc(sizeof *plugin);
    *plugin = (Plugin){.delegate = {.data = plugin, .prepare = apply}, .bias = bias};
    return &plugin->delegate;
}

void tflite_plugin_destroy_delegate(Delegate *delegate) { free(delegate); }
