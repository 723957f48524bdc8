// Between tensors in either layout and tiles, which hold a few vectors of channels for each place.
#pragma once

#include "arch/simd.h"

// The part of a tensor that a tile stands for. One of the strides is 1.
typedef struct tile_part {
    int64_t places, channels;
    int64_t place_stride, channel_stride;
} tile_part;

// Writes `count` places of one vector's channels, up to VO_LANES of each, to planes.
VO_INLINE void write_block(visops_dtype dtype, const vo_vec *tile, int vectors, int64_t channels,
                           int64_t count, int64_t plane, char *output) {
    vo_vec block[VO_LANES];
    VO_UNROLL for (int64_t i = 0; i < VO_LANES; i++) {
        block[i] = tile[i * vectors];
    }
    vo_transpose(block);
    VO_UNROLL for (int i = 0; i < VO_LANES; i++, output += plane * vo_element_bytes(dtype)) {
        if (i < channels)
            vo_vec_store_some(dtype, output, 0, block[i], count);
    }
}

VO_INLINE void read_block(visops_dtype dtype, vo_vec *tile, int vectors, int64_t channels,
                          int64_t count, int64_t plane, const char *input) {
    vo_vec block[VO_LANES];
    VO_UNROLL for (int i = 0; i < VO_LANES; i++, input += plane * vo_element_bytes(dtype)) {
        block[i] = vo_vec_load_some(dtype, input, 0, i < channels ? count : 0);
    }
    vo_transpose(block);
    VO_UNROLL for (int64_t i = 0; i < VO_LANES; i++) {
        tile[i * vectors] = block[i];
    }
}

VO_INLINE void move_block(visops_dtype dtype, bool writes, vo_vec *tile, int vectors,
                          int64_t channels, int64_t count, int64_t plane, char *data) {
    if (writes)
        write_block(dtype, tile, vectors, channels, count, plane, data);
    else
        read_block(dtype, tile, vectors, channels, count, plane, data);
}

VO_INLINE void move_planes(visops_dtype dtype, bool writes, vo_vec *tile, int vectors,
                           tile_part part, char *data) {
    const bool is_whole = part.channels >= VO_LANES && part.places >= VO_LANES;
    for (int64_t next = 0; next < part.places; next += VO_LANES) {
        // The last block steps back over the one before, so that it is whole.
        const int64_t place = vo_clamp(part.places - VO_LANES, 0, next);
        char *at = data + place * vo_element_bytes(dtype);
        if (__builtin_expect(is_whole, 1))
            move_block(dtype, writes, tile + place * vectors, vectors, VO_LANES, VO_LANES,
                       part.channel_stride, at);
        else
            move_block(dtype, writes, tile + place * vectors, vectors, part.channels, part.places,
                       part.channel_stride, at);
    }
}

VO_INLINE void move_tile(visops_dtype dtype, bool writes, vo_vec *tile, int vectors, tile_part part,
                         char *data) {
    if (part.channel_stride != 1) {
        for (; part.channels > 0; part.channels -= VO_LANES, tile++) {
            move_planes(dtype, writes, tile, vectors, part, data);
            data += VO_LANES * part.channel_stride * vo_element_bytes(dtype);
        }
        return;
    }
    for (int64_t place = 0; place < part.places; place++) {
        for (int64_t i = 0; i < part.channels; i += VO_LANES) {
            vo_vec *vector = &tile[place * vectors + i / VO_LANES];
            const int64_t at = place * part.place_stride + i;
            if (writes)
                vo_vec_store_some(dtype, data, at, *vector, part.channels - i);
            else
                *vector = vo_vec_load_some(dtype, data, at, part.channels - i);
        }
    }
}

// A tile has room for VO_LANES places at least. `data` is the first place's first channel.
static __attribute__((noinline)) void write_tile(visops_dtype dtype, vo_vec *tile, int vectors,
                                                 tile_part part, void *data) {
    VO_WITH_CONSTANT_DTYPE(dtype, move_tile(DTYPE, true, tile, vectors, part, data));
}

// Vectors beyond the part's channels stay as they are.
static inline void read_tile(visops_dtype dtype, vo_vec *tile, int vectors, tile_part part,
                             const void *data) {
    VO_WITH_CONSTANT_DTYPE(dtype, move_tile(DTYPE, false, tile, vectors, part, (char *)data));
}

// A part's runs are too short for the hardware to find.
static inline void prefetch_part(tile_part part, int64_t element_bytes, const char *data) {
    const bool is_planar = part.channel_stride != 1;
    const int64_t runs = is_planar ? part.channels : part.places;
    const int64_t bytes = (is_planar ? part.places : part.channels) * element_bytes;
    const int64_t pitch = (is_planar ? part.channel_stride : part.place_stride) * element_bytes;
    for (int64_t run = 0; run < runs; run++)
        for (int64_t byte = 0; byte < bytes; byte += VO_CACHE_LINE)
            __builtin_prefetch(data + run * pitch + byte, 0, 2);
}
