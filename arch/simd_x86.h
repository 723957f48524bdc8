// The wrappers of simd.h that AVX2 and AVX-512 do their own way for floats.
#pragma once

#ifdef VO_AVX512

VO_INLINE vo_vec vo_widen(visops_dtype dtype, const uint16_t *halves) {
    const __m256i bits = _mm256_loadu_si256((const __m256i_u *)halves);
    return dtype == VISOPS_F16 ? (vo_vec)_mm512_cvtph_ps(bits)
                               : (vo_vec)_mm512_slli_epi32(_mm512_cvtepu16_epi32(bits), 16);
}

VO_INLINE void vo_narrow(visops_dtype dtype, uint16_t *halves, vo_vec vector) {
    _mm256_storeu_si256((__m256i_u *)halves,
                        dtype == VISOPS_F16 ? _mm512_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT)
                                            : _mm512_cvtepi32_epi16((__m512i)vo_bf16_bits(vector)));
}

// Four perfect shuffles of 256 elements swap the four bits of the row with those of the column.
VO_INLINE void vo_transpose(vo_vec rows[VO_LANES]) {
    const vo_vec_bits low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    VO_UNROLL for (int pass = 0; pass < 4; pass++) {
        vo_vec zipped[VO_LANES];
        VO_UNROLL for (int i = 0; i < VO_LANES; i++) {
            const vo_vec_bits from = i % 2 ? low + 8 : low;
            zipped[i] = _mm512_permutex2var_ps(rows[i / 2], (__m512i)from, rows[i / 2 + 8]);
        }
        VO_UNROLL for (int i = 0; i < VO_LANES; i++) {
            rows[i] = zipped[i];
        }
    }
}

#else

VO_INLINE vo_vec vo_widen(visops_dtype dtype, const uint16_t *halves) {
    const __m128i bits = _mm_loadu_si128((const __m128i_u *)halves);
    return dtype == VISOPS_F16 ? (vo_vec)_mm256_cvtph_ps(bits)
                               : (vo_vec)_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16);
}

VO_INLINE void vo_narrow(visops_dtype dtype, uint16_t *halves, vo_vec vector) {
    const __m256i wide = (__m256i)vo_bf16_bits(vector);
    _mm_storeu_si128((__m128i_u *)halves,
                     dtype == VISOPS_F16 ? _mm256_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT)
                                         : _mm_packus_epi32(_mm256_castsi256_si128(wide),
                                                            _mm256_extracti128_si256(wide, 1)));
}

// Transposes the four 4x4 quarters, then swaps the two that lie off the diagonal.
VO_INLINE void vo_transpose(vo_vec rows[VO_LANES]) {
    vo_vec pairs[VO_LANES], quads[VO_LANES];
    VO_UNROLL for (int i = 0; i < VO_LANES; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
    }
    VO_UNROLL for (int i = 0; i < VO_LANES; i += 2) {
        const int first = i / 4 * 4 + i / 2 % 2;
        quads[i] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0x44);
        quads[i + 1] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0xee);
    }
    VO_UNROLL for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
}

#endif
