/* Runs every kernel on seeded input and prints checksums, to compare CPUs that have no Python to hand.
 * Any argument turns vector code on. */
#include <assert.h>
#include <stdio.h>

#include "detect.h"
#include "embedding.h"
#include "masks.h"
#include "motion.h"
#include "reduced.h"

enum { SIZE = 1 << 16 };

static uint8_t bytes[SIZE], out[SIZE];
static float floats[SIZE];
static uint32_t state = 1;

static int below(int limit)
{
    state = state * 1664525u + 1013904223u;
    return (state >> 8) % limit;
}

static void print(const char *name, const void *data, size_t size)
{
    uint32_t hash = 2166136261u;
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)data)[i]) * 16777619u;
    printf("%s %zu %08x\n", name, size, hash);
}

static void check_fit(int round)
{
    uint8_t plain[3 * 256];
    for (int i = 0; i < 3 * 256; i++)
        plain[i] = i ^ 0x80;
    int width = 1 + below(120), height = 1 + below(120), across = 1 + below(60), down = 1 + below(60);
    bool packed = round % 2;
    Target target = {across, down, 3, false, round % 3, 114, 1, plain, out, round % 5 == 0, {0, round % 7}};
    if (!packed)
        target = (Target){across, down, (int[]){1, 3, 4}[below(3)], round % 4, round % 4, 114, 4, floats, out, false, {0}};
    Picture picture = round % 5 ? frame_picture(bytes, width, height, round % 7 < 3, round % 11 < 5)
                                : packed_picture(bytes, width, 3);
    Plan plan = plan_fit(width, height, round % 3 ? 1 : 1 + below(8), (double[]){0.1, 0, 1, 0.9}, &target);
    assert(fit(&picture, &plan, &target));
    print("fit", out, across * down * target.channels * target.item_size);
    print("placement", plan.offset, sizeof plan.offset);
}

/* Two codes of each length from 2 leave only fifteen 1 bits unsound, so any bytes but 0xff are a scan. */
static void check_reduced(void)
{
    static uint8_t data[SIZE];
    uint16_t quant[64];
    for (int i = 0; i < SIZE; i++)
        data[i] = bytes[i] % 255;
    memcpy(data + SIZE - 2, "\xff\xd9", 2);
    for (int i = 0; i < 64; i++)
        quant[i] = 1 + below(30);
    Scan scan = {.data = data, .size = SIZE, .mcus_across = 8, .wanted = {{0, 8}, {1, 8}}, .count = 3};
    memset(out, 0, SIZE);
    for (int c = 0; c < 3; c++) {
        Component *component = &scan.components[c];
        *component = (Component){.blocks = {1 + !c, 1 + !c}, .quant = quant, .out = out + c * 4096, .stride = 64};
        component->side[0] = 1 << below(3);
        component->side[1] = 1 << below(3);
        memset(component->dc.counts + 1, 2, 15);
        memset(component->ac.counts + 1, 2, 15);
        for (int i = 0; i < 30; i++) {
            component->dc.symbols[i] = below(6);
            component->ac.symbols[i] = below(3) << 4;
            component->ac.symbols[i] |= i == 3 ? 0 : 1 + below(i / 3 + 2);
        }
    }
    assert(decode_reduced(&scan));
    print("reduced", out, 3 * 4096);
}

static Tensor tensor(Type type, size_t rows, size_t columns)
{
    int start = below(1000), zero_point = type == TYPE_INT8 ? -128 : 0;
    const void *data = type == TYPE_FLOAT32 ? (void *)(floats + start) : (void *)(bytes + start);
    return (Tensor){data, type, rows * columns, rows, columns, 1 / 255.0f, zero_point};
}

static void print_found(const char *name, bool done, const Detections *found)
{
    assert(done);
    print(name, found->ranking.found, found->ranking.count * sizeof(Found));
    print("boxes", found->candidates, found->count * sizeof(Candidate));
}

static void check_outputs(int round)
{
    Type type = round % 3;
    Selection selection = {round % 5 * 0.2f, 0.4f, round % 2 * 0.5f, round % 7 * 9, {0}};
    Tensor scores = tensor(type, 301, 37), offsets = tensor(type, 301, 4), anchors = tensor(type, 301, 4);
    Tensor boxes = tensor(TYPE_FLOAT32, 301, 4), few = tensor(TYPE_FLOAT32, 301, 3), table = tensor(TYPE_UINT8, 30, 37);
    BlazeFace face = {.size = {8, 4}};
    face.logits = tensor(type, 301, 1);
    face.regressors = offsets;
    face.centers = tensor(TYPE_FLOAT32, 301, 2);
    Detections found;
    print_found("nms", detect_boxes(&boxes, &few, true, &selection, &found), &found);
    bool channels_first = round % 4 < 2, objectness = round % 8 < 4;
    size_t classes = (channels_first ? scores.rows : scores.columns) - 4 - objectness;
    print_found("yolo", detect_yolo(&scores, channels_first, objectness, classes, &selection, &found), &found);
    print_found("ssd", detect_ssd(&scores, &offsets, &anchors, &selection, &found), &found);
    print_found("blazeface", detect_blazeface(&face, &selection, &found), &found);

    mark_candidates(&scores, round % 2, 1, threshold_for(&scores, 0.97f), out);
    print("candidates", out, round % 2 ? scores.columns : scores.rows);

    Ranking ranking = new_ranking(9, 0.5f);
    assert(top_k(&scores, selection.allowed, &ranking));
    print("top_k", ranking.found, ranking.count * sizeof(Found));
    Segment segments[256];
    argmax(&scores, 0.5f, out);
    measure_segments(out, 43, 7, segments);
    print("argmax", out, 301);
    print("segments", segments, sizeof segments);
    float mean[37];
    assert(embedding_mean(&table, floats, (int64_t[]){3, 29, 0}, 3, mean, &(int64_t){0}));
    print("embedding", mean, sizeof mean);
}

int main(int count, char **arguments)
{
    static MotionGate gate;
    puts(use_vectors(count > 1 && arguments[1]));
    for (int round = 0; round < 40; round++) {
        for (int i = 0; i < SIZE; i++) {
            bytes[i] = below(256);
            floats[i] = below(10000) / 1e4f;
        }
        check_fit(round);
        check_reduced();
        check_outputs(round);
        printf("moved %d\n", motion_moved(&gate, bytes, 250, 200, 256));
        print("change", gate.change, sizeof gate.change);
    }
    return 0;
}
