#include "rows.h"

#include <endian.h>
#include <string.h>

#include "vectors.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

enum { ACROSS_SHIFT = 21, MATRIX_SHIFT = 14 };

INLINE void blend_down_body(const uint8_t *upper, const uint8_t *lower, int weight, int count, int16_t *restrict out)
{
    uint16_t below = weight, above = DOWN_ONE - weight;
    for (int i = 0; i < count; i++)
        out[i] = (uint16_t)(upper[i] * above + lower[i] * below) >> 1;
}
VECTORISED(void, blend_down, (const uint8_t *upper, const uint8_t *lower, int weight, int count, int16_t *out),
           (upper, lower, weight, count, out))

INLINE void blend_picked_body(const uint8_t *upper, const uint8_t *lower, int weight, const int32_t *places, int count,
                              int16_t *restrict out)
{
    for (int i = 0; i < count; i++)
        blend_down_body(upper + places[i], lower + places[i], weight, PAIR, out + i * PAIR);
}
VECTORISED(void, blend_picked,
           (const uint8_t *upper, const uint8_t *lower, int weight, const int32_t *places, int count, int16_t *out),
           (upper, lower, weight, places, count, out))

/* No compiler sees that a pixel's two neighbours are one load. Each of these returns how many it did. */
#if defined(__x86_64__)
INLINE AVX2 void store_blended(__m256i pairs, const int16_t *weights, uint8_t *out)
{
    __m256i sums = _mm256_madd_epi16(pairs, _mm256_loadu_si256((const __m256i *)weights));
    sums = _mm256_srai_epi32(_mm256_add_epi32(sums, _mm256_set1_epi32(1 << (ACROSS_SHIFT - 1))), ACROSS_SHIFT);
    __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1));
    _mm_storel_epi64((__m128i *)out, _mm_packus_epi16(words, words));
}

/* Unless a row shrinks to under half, four pairs lie within one load, from which a shuffle picks them. */
INLINE AVX2 __m256i near_pairs(const int16_t *row, const int32_t *at)
{
    __m256i places = _mm256_loadu_si256((const __m256i *)at);
    places = _mm256_sub_epi32(places, _mm256_shuffle_epi32(places, 0));
    __m256i bytes = _mm256_mullo_epi32(places, _mm256_set1_epi32(0x02020202));
    __m256i samples = _mm256_loadu2_m128i((const __m128i *)(row + at[4]), (const __m128i *)(row + at[0]));
    return _mm256_shuffle_epi8(samples, _mm256_add_epi32(bytes, _mm256_set1_epi32(0x03020100)));
}

static AVX2 int blend_pairs(const int16_t *row, const int32_t *at, const int16_t *weights, int count, uint8_t *out)
{
    int i = 0;
    for (; i + 8 <= count; i += 8) {
        if (at[i + 3] - at[i] <= ROW_MARGIN && at[i + 7] - at[i + 4] <= ROW_MARGIN) {
            store_blended(near_pairs(row, at + i), weights + 2 * i, out + i);
            continue;
        }
        int32_t pair[8]; /* plain loads: the gather instruction is slower on many CPUs */
        for (int lane = 0; lane < 8; lane++)
            memcpy(&pair[lane], row + at[i + lane], 4);
        __m256i pairs = _mm256_setr_epi32(pair[0], pair[1], pair[2], pair[3], pair[4], pair[5], pair[6], pair[7]);
        store_blended(pairs, weights + 2 * i, out + i);
    }
    return i;
}

/* In a row of red, green and blue, the neighbours are the two ends of four samples. */
static AVX2 int blend_packed(const int16_t *row, const int32_t *at, const int16_t *weights, int count, uint8_t *out)
{
    int i = 0;
    for (; i + 8 <= count; i += 8) {
        int64_t four[8];
        for (int lane = 0; lane < 8; lane++)
            memcpy(&four[lane], row + at[i + lane], 8);
        __m256 some = _mm256_castsi256_ps(_mm256_setr_epi64x(four[0], four[1], four[4], four[5]));
        __m256 others = _mm256_castsi256_ps(_mm256_setr_epi64x(four[2], four[3], four[6], four[7]));
        __m256i firsts = _mm256_castps_si256(_mm256_shuffle_ps(some, others, _MM_SHUFFLE(2, 0, 2, 0)));
        __m256i lasts = _mm256_castps_si256(_mm256_shuffle_ps(some, others, _MM_SHUFFLE(3, 1, 3, 1)));
        store_blended(_mm256_blend_epi16(firsts, lasts, 0xaa), weights + 2 * i, out + i);
    }
    return i;
}
#elif defined(__aarch64__)
INLINE int16x4_t blend_four(const int16_t *row, const int32_t *at, const int16_t *weights)
{
    int32_t pair[4];
    for (int lane = 0; lane < 4; lane++)
        memcpy(&pair[lane], row + at[lane], 4);
    int16x8_t pairs = vreinterpretq_s16_s32((int32x4_t){pair[0], pair[1], pair[2], pair[3]});
    int16x8_t by = vld1q_s16(weights);
    int32x4_t sums = vpaddq_s32(vmull_s16(vget_low_s16(pairs), vget_low_s16(by)), vmull_high_s16(pairs, by));
    return vmovn_s32(vrshrq_n_s32(sums, ACROSS_SHIFT));
}

static int blend_pairs(const int16_t *row, const int32_t *at, const int16_t *weights, int count, uint8_t *out)
{
    int i = 0;
    for (; i + 8 <= count; i += 8) {
        int16x4_t low = blend_four(row, at + i, weights + 2 * i);
        vst1_u8(out + i, vqmovun_s16(vcombine_s16(low, blend_four(row, at + i + 4, weights + 2 * i + 8))));
    }
    return i;
}
#else
#define blend_pairs(...) 0
#endif
#if !defined(__x86_64__)
#define blend_packed(...) 0
#endif

void blend_across(const int16_t *row, int step, const int32_t *at, const int16_t *weights, int count, uint8_t *out)
{
    int i = 0;
    if (VECTORS && step == 1)
        i = blend_pairs(row, at, weights, count, out);
    else if (VECTORS && step == 3)
        i = blend_packed(row, at, weights, count, out);
    for (; i < count; i++) {
        int sum = row[at[i]] * weights[2 * i] + row[at[i] + step] * weights[2 * i + 1];
        out[i] = (sum + (1 << (ACROSS_SHIFT - 1))) >> ACROSS_SHIFT;
    }
}

INLINE uint8_t level(int fixed)
{
    int16_t value = fixed >> MATRIX_SHIFT;
    return CLAMP(value, 0, 255);
}

INLINE void ycc_to_rgb_body(uint8_t *restrict y, uint8_t *restrict cb, uint8_t *restrict cr, int count, Matrix m)
{
    for (int i = 0; i < count; i++) {
        int luma = (y[i] - m.black) * m.luma + MATRIX_ONE / 2, blue = cb[i] - 128, red = cr[i] - 128;
        y[i] = level(luma + m.red_cr * red);
        cb[i] = level(luma - m.green_cb * blue - m.green_cr * red);
        cr[i] = level(luma + m.blue_cb * blue);
    }
}
VECTORISED(void, ycc_to_rgb, (uint8_t *y, uint8_t *cb, uint8_t *cr, int count, Matrix m), (y, cb, cr, count, m))

void expand_luma(uint8_t *y, int count, Matrix m)
{
    for (int i = 0; i < count; i++)
        y[i] = level((y[i] - m.black) * m.luma + MATRIX_ONE / 2);
}

void rgb_to_luma(uint8_t *red, const uint8_t *green, const uint8_t *blue, int count)
{
    for (int i = 0; i < count; i++) /* 0.299, 0.587 and 0.114 */
        red[i] = level(red[i] * 4899 + green[i] * 9617 + blue[i] * 1868 + MATRIX_ONE / 2);
}

void apply_black(uint8_t *ink, const uint8_t *black, int count, uint8_t flip)
{
    for (int i = 0; i < count; i++)
        ink[i] = ((ink[i] ^ flip) * black[i] + 127) / 255;
}

INLINE void interleave_body(const uint8_t *red, const uint8_t *green, const uint8_t *blue, int count, uint8_t flip,
                            uint8_t *restrict out)
{
    for (int i = 0; i < count; i++, out += 3) {
        out[0] = red[i] ^ flip;
        out[1] = green[i] ^ flip;
        out[2] = blue[i] ^ flip;
    }
}
VECTORISED(void, interleave,
           (const uint8_t *red, const uint8_t *green, const uint8_t *blue, int count, uint8_t flip, uint8_t *out),
           (red, green, blue, count, flip, out))

INLINE void interleave_opaque_body(const uint8_t *red, const uint8_t *green, const uint8_t *blue, int count,
                                   uint8_t *restrict out)
{
    for (int i = 0; i < count; i++) {
        uint32_t pixel = htole32(red[i] | green[i] << 8 | blue[i] << 16 | 0xffu << 24);
        memcpy(out + 4 * i, &pixel, 4);
    }
}
VECTORISED(void, interleave_opaque,
           (const uint8_t *red, const uint8_t *green, const uint8_t *blue, int count, uint8_t *out),
           (red, green, blue, count, out))
