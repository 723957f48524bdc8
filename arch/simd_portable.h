// The wrappers of simd.h that plain C does its own way for floats. The 16-bit types follow the
// steps of core/dtype.h, with masks in place of its branches.
#pragma once

typedef uint16_t vo_vec_halves __attribute__((vector_size(VO_VECTOR_BYTES / 2)));

VO_INLINE vo_vec_bits vo_choose_bits(vo_vec_i32 mask, vo_vec_bits if_set, vo_vec_bits if_clear) {
    return if_clear ^ ((if_set ^ if_clear) & (vo_vec_bits)mask);
}

VO_INLINE vo_vec vo_widen(visops_dtype dtype, const uint16_t *halves) {
    vo_vec_halves loaded;
    memcpy(&loaded, halves, sizeof loaded);
    const vo_vec_bits bits = __builtin_convertvector(loaded, vo_vec_bits);
    if (dtype == VISOPS_BF16)
        return (vo_vec)(bits << 16);
    const vo_vec_i32 magnitude = (vo_vec_i32)bits & 0x7fff;
    const vo_vec subnormal = __builtin_convertvector(magnitude, vo_vec) * 0x1p-24F;
    const vo_vec_i32 normal =
        ((magnitude << 13) + ((127 - 15) << 23)) | ((magnitude >= 0x7c00) & 0x7f800000);
    return (vo_vec)((bits & 0x8000) << 16 |
                    vo_choose_bits(magnitude < 0x400, (vo_vec_bits)subnormal, (vo_vec_bits)normal));
}

VO_INLINE vo_vec_bits vo_f16_bits(vo_vec vector) {
    const vo_vec_bits bits = (vo_vec_bits)vector & 0x7fffffff;
    const vo_vec magnitude = (vo_vec)bits;
    const vo_vec_bits subnormal = (vo_vec_bits)(magnitude + 0.5F) & 0x7ff;
    const vo_vec_bits normal = (bits + 0xfff + (bits >> 13 & 1) - ((127U - 15) << 23)) >> 13;
    const vo_vec_bits beyond = (vo_vec_bits)(((vo_vec_i32)bits > 0x7f800000) & 0x200) | 0x7c00;
    const vo_vec_bits finite = vo_choose_bits(magnitude < 0x1p-14F, subnormal, normal);
    return ((vo_vec_bits)vector >> 16 & 0x8000) |
           vo_choose_bits(magnitude < 0x1p16F, finite, beyond);
}

VO_INLINE void vo_narrow(visops_dtype dtype, uint16_t *halves, vo_vec vector) {
    const vo_vec_bits bits = dtype == VISOPS_F16 ? vo_f16_bits(vector) : vo_bf16_bits(vector);
    const vo_vec_halves narrowed = __builtin_convertvector(bits, vo_vec_halves);
    memcpy(halves, &narrowed, sizeof narrowed);
}

// Two perfect shuffles, in a form that compilers map to unpack or zip instructions.
VO_INLINE void vo_transpose(vo_vec rows[VO_LANES]) {
    VO_UNROLL for (int pass = 0; pass < 2; pass++) {
        const vo_vec a = rows[0], b = rows[1], c = rows[2], d = rows[3];
        rows[0] = (vo_vec){a[0], c[0], a[1], c[1]};
        rows[1] = (vo_vec){a[2], c[2], a[3], c[3]};
        rows[2] = (vo_vec){b[0], d[0], b[1], d[1]};
        rows[3] = (vo_vec){b[2], d[2], b[3], d[3]};
    }
}
