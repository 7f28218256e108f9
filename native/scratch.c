#include "scratch.h"

#include <pthread.h>
#include <stdlib.h>

#ifdef __SANITIZE_ADDRESS__
#define KEEP_BYTES 0 /* room left by an earlier request would hide an overrun */
#else
#define KEEP_BYTES (8u << 20) /* enough for a 1080p picture at full size */
#endif

typedef struct {
    void *data;
    size_t size;
} Block;

static _Thread_local Block blocks[SCRATCH_USES];
static pthread_key_t thread_end;
static pthread_once_t once = PTHREAD_ONCE_INIT;

static void free_above(Block *own, size_t size)
{
    for (int use = 0; use < SCRATCH_USES; use++) {
        if (own[use].size > size) {
            free(own[use].data);
            own[use] = (Block){0};
        }
    }
}

static void free_all(void *own) { free_above(own, 0); }

static void create_key(void) { pthread_key_create(&thread_end, free_all); }

void *scratch(ScratchUse use, size_t size)
{
    Block *block = &blocks[use];
    size += !size;
    if (size > block->size) {
        void *data = block->data ? realloc(block->data, size) : calloc(1, size);
        if (!data)
            return NULL;
        *block = (Block){data, size};
        pthread_once(&once, create_key);
        pthread_setspecific(thread_end, blocks);
    }
    return block->data;
}

void scratch_trim(void) { free_above(blocks, KEEP_BYTES); }
