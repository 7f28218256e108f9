/* A stand-in for libedgetpu. Its delegate replaces `edgetpu-custom-op` inside the real runtime.
 *
 * The device at the far end is in bus.py, which decides how long each step takes and whether it fails. Byte i of every
 * output is the mean of the input's channel i % 3, so a compiled `colour_classifier` answers as its twin does.
 */
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "tflite_abi.h"

enum edgetpu_device_type { EDGETPU_APEX_PCI, EDGETPU_APEX_USB };
struct edgetpu_device {
    enum edgetpu_device_type type;
    const char *path;
};
struct edgetpu_option {
    const char *name, *value;
};

typedef struct {
    Delegate delegate;
    int link;
    pthread_t watcher;
} Tpu;

typedef struct {
    Tpu *tpu;
    unsigned long long token;
} Kernel;

static void usb_error(void) {
    fputs("F usb_driver.cc] HandleQueuedBulkIn transfer in failed. USB transfer error 5\n", stderr);
    abort();
}

/* One exchange with the device: wait as long as it says, and act out any fault. Gives whether the step worked. */
__attribute__((format(printf, 2, 3))) static int ask(int link, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vdprintf(link, format, arguments);
    va_end(arguments);
    char reply[64] = "", outcome[16];
    unsigned microseconds;
    if (read(link, reply, sizeof reply - 1) <= 0 || sscanf(reply, "[\"%15[a-z]\", %u", outcome, &microseconds) != 2)
        usb_error();
    if (microseconds) usleep(microseconds);
    if (!strcmp(outcome, "abort")) usb_error();
    if (!strcmp(outcome, "segfault")) raise(SIGSEGV);
    while (!strcmp(outcome, "hang")) pause();
    return !strcmp(outcome, "ok");
}

/* The real driver's own thread aborts when the stick goes, even while idle. */
static void *watch(void *tpu) {
    struct pollfd link = {((Tpu *)tpu)->link, POLLRDHUP, 0};
    while (poll(&link, 1, -1) < 1) continue;
    usb_error();
    return NULL;
}

static const uint8_t *follow(const uint8_t *offset) {
    uint32_t distance;
    memcpy(&distance, offset, sizeof distance);
    return offset + distance;
}

/* A field of the root table of a FlatBuffer, or NULL. */
static const uint8_t *root_field(const uint8_t *buffer, int number) {
    const uint8_t *table = follow(buffer);
    int32_t back;
    uint16_t size, place = 0;
    memcpy(&back, table, sizeof back);
    memcpy(&size, table - back, sizeof size);
    if (4 + 2 * number < size) memcpy(&place, table - back + 4 + 2 * number, sizeof place);
    return place ? table + place : NULL;
}

static unsigned long long cache_token(const Node *node) {
    const uint8_t *mark = memmem(node->custom_options, node->custom_options_size, "DWN1", 4);
    if (!mark) return 0;
    const uint8_t *several = follow(root_field(mark - 4, 1)) + 4;
    const uint8_t *first = follow(follow(root_field(several, 0)) + 4) + 4;
    const uint8_t *field = root_field(first, 14);
    unsigned long long token = 0;
    if (field) memcpy(&token, field, sizeof token);
    return token;
}

static void *kernel_init(Context *context, const char *buffer, size_t) {
    const Replaced *replaced = (const Replaced *)buffer;
    Node *node;
    Registration *registration;
    context->node(context, replaced->nodes->at[0], &node, &registration);
    Kernel *kernel = malloc(sizeof *kernel);
    *kernel = (Kernel){replaced->delegate->data, cache_token(node)};
    return kernel;
}

static void kernel_free(Context *, void *kernel) { free(kernel); }

static int kernel_prepare(Context *context, Node *node) {
    if (ask(((Kernel *)node->user_data)->tpu->link, "[\"step\", \"prepare\"]\n")) return STATUS_OK;
    context->report(context, "Failed to prepare for TPU. Package requires runtime version (15), which is newer.");
    return STATUS_ERROR;
}

static int kernel_invoke(Context *context, Node *node) {
    const Kernel *kernel = node->user_data;
    const Tensor *input = &context->tensors[node->inputs->at[0]];
    if (!ask(kernel->tpu->link, "[\"run\", %llu]\n", kernel->token)) {
        context->report(context, "Failed to execute request. Deadline exceeded.");
        return STATUS_ERROR;
    }
    size_t sums[3] = {0}, pixels = (input->bytes + 2) / 3;
    for (size_t i = 0; i < input->bytes; i++) sums[i % 3] += ((const uint8_t *)input->data)[i];
    for (int n = 0; n < node->outputs->size; n++) {
        const Tensor *output = &context->tensors[node->outputs->at[n]];
        for (size_t i = 0; i < output->bytes; i++) ((uint8_t *)output->data)[i] = sums[i % 3] / pixels;
    }
    return STATUS_OK;
}

static int is_compiled(const Registration *registration) {
    return registration->custom_name && !strcmp(registration->custom_name, "edgetpu-custom-op");
}

/* With an uncompiled model this replaces nothing and reports success, as the real one does. */
static int apply(Context *context, Delegate *delegate) {
    ask(((Tpu *)delegate->data)->link, "[\"step\", \"apply\"]\n");
    Registration kernel = {.init = kernel_init, .free = kernel_free, .prepare = kernel_prepare,
                           .invoke = kernel_invoke, .custom_name = "EdgeTpuDelegateForCustomOp", .version = 1};
    return replace_each(context, delegate, kernel, is_compiled);
}

static int connect_to_bus(void) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s/control", getenv("UMOCKDEV_DIR"));
    int link = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(link, (struct sockaddr *)&address, sizeof address)) abort();
    return link;
}

Delegate *edgetpu_create_delegate(enum edgetpu_device_type type, const char *path,
                                  const struct edgetpu_option *options, size_t count) {
    if (!path && count) abort();
    const char *prefix = type == EDGETPU_APEX_USB ? "/sys/bus/usb/devices/" : "/dev/";
    if (!path || strncmp(path, prefix, strlen(prefix))) return NULL;
    char listed[512] = "";
    for (size_t i = 0, end = 0; i < count && end < sizeof listed; i++)
        end += snprintf(listed + end, sizeof listed - end, "%s\"%s\": \"%s\"", i ? ", " : "", options[i].name,
                        options[i].value);
    int link = connect_to_bus();
    if (!ask(link, "[\"open\", \"%s\", {%s}]\n", path + strlen(prefix), listed)) {
        close(link);
        return NULL;
    }
    ask(link, "[\"upload\"]\n");
    ask(link, "[\"reappear\"]\n");
    Tpu *tpu = malloc(sizeof *tpu);
    *tpu = (Tpu){.delegate = {.data = tpu, .prepare = apply, .flags = ALLOW_DYNAMIC_TENSORS}, .link = link};
    pthread_create(&tpu->watcher, NULL, watch, tpu);
    return &tpu->delegate;
}

void edgetpu_free_delegate(Delegate *delegate) {
    Tpu *tpu = delegate->data;
    pthread_cancel(tpu->watcher);
    pthread_join(tpu->watcher, NULL);
    ask(tpu->link, "[\"close\"]\n");
    close(tpu->link);
    free(tpu);
}

/* Cards, then sticks in the bootloader, then running sticks: opening one changes the order. */
struct edgetpu_device *edgetpu_list_devices(size_t *count) {
    enum { MOST = 16, PATH = 64 };
    char reply[MOST * PATH] = "";
    int link = connect_to_bus();
    dprintf(link, "[\"corals\"]\n");
    if (read(link, reply, sizeof reply - 1) <= 0) abort();
    close(link);
    struct edgetpu_device *devices = malloc(MOST * sizeof *devices + sizeof reply);
    char *paths = strcpy((char *)(devices + MOST), reply);
    *count = 0;
    for (char *path; *count < MOST && (path = strtok_r(paths, "[]\", \n", &paths));)
        devices[(*count)++] = (struct edgetpu_device){path[1] == 's' ? EDGETPU_APEX_USB : EDGETPU_APEX_PCI, path};
    if (*count) return devices;
    free(devices);
    return NULL;
}

void edgetpu_free_devices(struct edgetpu_device *devices) { free(devices); }
void edgetpu_verbosity(int) {}
const char *edgetpu_version(void) { return "BuildLabel(double), RuntimeVersion(14)"; }

/* The plugin's door takes `usb:N` and the like, never a path, and gives no reason for failing. */
Delegate *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void (*)(const char *)) {
    const char *wanted = "";
    for (size_t i = 0; i < count; i++)
        if (!strcmp(keys[i], "device")) wanted = values[i];
    size_t listed, kind = strcspn(wanted, ":");
    int skip = wanted[kind] ? atoi(wanted + kind + 1) : 0;
    struct edgetpu_device *devices = edgetpu_list_devices(&listed);
    Delegate *delegate = NULL;
    for (size_t i = 0; i < listed; i++)
        if (!strncmp(wanted, devices[i].type == EDGETPU_APEX_USB ? "usb" : "pci", kind) && skip-- == 0)
            delegate = edgetpu_create_delegate(devices[i].type, devices[i].path, NULL, 0);
    edgetpu_free_devices(devices);
    return delegate;
}

void tflite_plugin_destroy_delegate(Delegate *delegate) { edgetpu_free_delegate(delegate); }
