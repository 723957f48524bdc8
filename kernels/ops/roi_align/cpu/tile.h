// Between tensors in either layout and tiles, which hold a few vectors of channels for each place.
#pragma once

#include "arch/simd.h"

// The strided view of a tensor that a tile stands for. One of the strides is 1.
typedef struct tile_view {
    int64_t places, channels;
    int64_t place_stride, channel_stride;
} tile_view;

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
                           tile_view view, char *data) {
    const bool is_whole = view.channels >= VO_LANES && view.places >= VO_LANES;
    for (int64_t next = 0; next < view.places; next += VO_LANES) {
        // The last block steps back over the one before, so that it is whole.
        const int64_t place = vo_clamp(view.places - VO_LANES, 0, next);
        char *at = data + place * vo_element_bytes(dtype);
        if (__builtin_expect(is_whole, 1))
            move_block(dtype, writes, tile + place * vectors, vectors, VO_LANES, VO_LANES,
                       view.channel_stride, at);
        else
            move_block(dtype, writes, tile + place * vectors, vectors, view.channels, view.places,
                       view.channel_stride, at);
    }
}

VO_INLINE void move_tile(visops_dtype dtype, bool writes, vo_vec *tile, int vectors, tile_view view,
                         char *data) {
    if (view.channel_stride != 1) {
        for (; view.channels > 0; view.channels -= VO_LANES, tile++) {
            move_planes(dtype, writes, tile, vectors, view, data);
            data += VO_LANES * view.channel_stride * vo_element_bytes(dtype);
        }
        return;
    }
    for (int64_t place = 0; place < view.places; place++) {
        for (int64_t i = 0; i < view.channels; i += VO_LANES) {
            vo_vec *vector = &tile[place * vectors + i / VO_LANES];
            const int64_t at = place * view.place_stride + i;
            if (writes)
                vo_vec_store_some(dtype, data, at, *vector, view.channels - i);
            else
                *vector = vo_vec_load_some(dtype, data, at, view.channels - i);
        }
    }
}

// A tile has room for VO_LANES places at least. `data` is the first place's first channel.
static __attribute__((noinline)) void write_tile(visops_dtype dtype, vo_vec *tile, int vectors,
                                                 tile_view view, void *data) {
    VO_WITH_CONSTANT_DTYPE(dtype, move_tile(DTYPE, true, tile, vectors, view, data));
}

// Vectors beyond the view's channels stay as they are.
static inline void read_tile(visops_dtype dtype, vo_vec *tile, int vectors, tile_view view,
                             const void *data) {
    VO_WITH_CONSTANT_DTYPE(dtype, move_tile(DTYPE, false, tile, vectors, view, (char *)data));
}

// A view's runs are too short for the hardware prefetcher.
static inline void prefetch_view(tile_view view, int64_t element_bytes, const char *data) {
    const bool is_planar = view.channel_stride != 1;
    const int64_t runs = is_planar ? view.channels : view.places;
    const int64_t bytes = (is_planar ? view.places : view.channels) * element_bytes;
    const int64_t pitch = (is_planar ? view.channel_stride : view.place_stride) * element_bytes;
    for (int64_t run = 0; run < runs; run++)
        for (int64_t byte = 0; byte < bytes; byte += VO_CACHE_LINE)
            __builtin_prefetch(data + run * pitch + byte, 0, 2);
}
