// What RoIAlign's reference and variants share. To them, a lone map is a pyramid of one level.
#pragma once

#include "kernels/operator.h"
#include "visops/roi_align.h"
#include "visops/roi_align_fpn.h"

enum { ROI_INPUT, ROI_BOXES, ROI_OUTPUT };
enum { FPN_BOXES = VISOPS_MAX_LEVELS, FPN_OUTPUT }; // after the levels
enum { ROI_BOX_VALUES = 5, ROI_MAX_GRID = 1 << 30 };

// Variants with tables of taps rely on f32 placing a sample to a small fraction of a pixel.
enum { ROI_MAX_TABLE_SIZE = 1 << 20, ROI_MAX_TABLE_BINS = 1 << 16 };

typedef struct roi_level {
    const void *data;
    int32_t h, w;
    double scale;
    double least_area; // of a box that this level or a coarser one takes
} roi_level;

// A problem, and then a call, in the form that kernels take.
typedef struct roi_shape {
    int32_t n, c, h, w; // no level is larger than the first
    int32_t rois, bins_y, bins_x;
    int32_t sampling, aligned;
    int32_t is_planar; // the maps
    // Whether an output's channels can be written 16 bytes at a time.
    int32_t output_in_vectors;
    int32_t level_count;
    int32_t box_pitch;
    int64_t output_channel, output_bin, output_box; // strides
    const void *boxes;
    void *output;
    roi_level levels[VISOPS_MAX_LEVELS];
} roi_shape;

typedef struct roi_strides {
    int64_t image, channel, pixel;
} roi_strides;

VO_INLINE roi_strides roi_strides_of(const roi_shape *shape, const roi_level *level) {
    const int64_t pixels = (int64_t)level->h * level->w;
    const roi_strides strides = {shape->c * pixels, shape->is_planar ? pixels : 1,
                                 shape->is_planar ? 1 : shape->c};
    return strides;
}

// The keys of visops_roi_align_desc, with the operand whose first extent is `n`, and the boxes.
#define ROI_FIELD(member, kind) VO_FIELD(visops_roi_align_desc, member, kind)
#define ROI_EXTENT(member, least, most)                                                            \
    ROI_FIELD(member, VO_FIELD_INTEGER), .low = (least), .high = (most)
// clang-format off
#define ROI_FIELDS(map, boxes)                                                                     \
    VO_COMMON_FIELDS(VO_FLOAT_DTYPES | 1U << VISOPS_F64),                                          \
    {ROI_FIELD(layout, VO_FIELD_CHOICE), VO_LAYOUT_CHOICES, .help = "memory order of the map"},    \
    {ROI_FIELD(out_layout, VO_FIELD_CHOICE), VO_LAYOUT_CHOICES, .follows = "layout",               \
     .help = "memory order of the pooled boxes"},                                                  \
    {ROI_EXTENT(n, 0, 1 << 30), .flags = VO_REQUIRED | VO_LIVE, .live_operand = (map),             \
     .help = "most images in a call"},                                                             \
    {ROI_EXTENT(c, 0, 1 << 30), .flags = VO_REQUIRED, .help = "channels"},                         \
    {ROI_EXTENT(h, 1, 1 << 30), .flags = VO_REQUIRED, .help = "height of the map"},                \
    {ROI_EXTENT(w, 1, 1 << 30), .flags = VO_REQUIRED, .help = "width of the map"},                 \
    {ROI_EXTENT(rois, 0, 1 << 30), .flags = VO_REQUIRED | VO_LIVE, .live_operand = (boxes),        \
     .help = "most boxes in a call"},                                                              \
    {ROI_FIELD(pooled, VO_FIELD_EXTENTS), .low = 1, .high = 1 << 24,                               \
     .help = "bins, height first"},                                                                \
    {ROI_FIELD(scale, VO_FIELD_POSITIVE), .help = "from box coordinates to the map's"},            \
    {ROI_EXTENT(sampling, 0, 1 << 16),                                                             \
     .help = "samples along each axis of a bin; 0 is the bin's size rounded up"},                  \
    {ROI_FIELD(aligned, VO_FIELD_FLAG), .help = "1 moves boxes by half a pixel"}
#define ROI_PITCHED_FIELD(type) VO_PITCHED_FIELD(type, "rois as columns of a wider array")
#define ROI_BOXES_OPERAND                                                                          \
    {"rois", .role = VISOPS_INPUT, .sizes = "rois", .view = VO_ROWS, .unaligned = true}
// clang-format on

VO_BEGIN_C
extern const vo_operator vo_roi_align, vo_roi_align_fpn;

VO_DECLARE_CPU_VARIANT(vo_roi_align_direct);
VO_DECLARE_CPU_VARIANT(vo_roi_align_direct_f64);
VO_DECLARE_CPU_VARIANT(vo_roi_align_pixels);
VO_DECLARE_CPU_VARIANT(vo_roi_align_pixels_f64);
VO_DECLARE_CPU_VARIANT(vo_roi_align_slabs);
VO_DECLARE_CPU_VARIANT(vo_roi_align_slabs_f64);
extern const vo_variant vo_roi_align_direct_cuda, vo_roi_align_separable_cuda,
    vo_roi_align_pixels_cuda, vo_roi_align_repacked_cuda;
extern const vo_variant *const vo_roi_variants[];

void vo_roi_default_order(const vo_problem *problem, const vo_device *device,
                          const visops_preference *preference, vo_order *order);
vo_headroom vo_roi_headroom(const vo_problem *largest, const vo_device *device);

void vo_roi_describe(const void *desc, visops_tensor *tensors);
void vo_roi_classify(const void *desc, visops_sku *sku);
// The problem of pooling from one level.
visops_roi_align_desc vo_fpn_level_desc(const visops_roi_align_fpn_desc *desc, int level);
// By the formula, for an area in the boxes' dtype. One that is negative or NaN gets level 0.
int vo_fpn_level_for(const visops_roi_align_fpn_desc *desc, double area);

// Without pointers. A pyramid's takes microseconds, so kernels keep it.
roi_shape vo_roi_shape(const vo_problem *problem);
// The same without the levels' least areas, which take that time.
roi_shape vo_roi_sizes(const vo_problem *problem);
// Gives a forward kernel's shape a call's counts and pointers.
void vo_roi_bind(roi_shape *shape, const vo_kernel *kernel, const vo_call *call);
// Holds for every forward variant, as each sums along one axis and then along the other.
double vo_roi_error_bound(const visops_roi_align_desc *desc);
// The most workspace that a forward variant may ask for.
int64_t vo_roi_workspace_budget(const roi_shape *shape, visops_dtype dtype);
// Declines another input layout, unless `layout` is VISOPS_LAYOUT_NONE, and sizes beyond tables.
visops_status vo_roi_accept_tables(const visops_roi_align_desc *desc, visops_layout layout);

void vo_roi_align_reference(const void *desc, const visops_tensor *tensors, int operand,
                            vo_expected *elements, int64_t count);
void vo_roi_align_generate(const void *desc, visops_tensor *tensors, vo_random *random);
vo_cost vo_roi_align_cost(const void *desc, const visops_tensor *tensors);
void vo_fpn_reference(const void *desc, const visops_tensor *tensors, int operand,
                      vo_expected *elements, int64_t count);
void vo_fpn_generate(const void *desc, visops_tensor *tensors, vo_random *random);
vo_cost vo_fpn_cost(const void *desc, const visops_tensor *tensors);
VO_END_C

// Of the boxes, and of the sums.
static inline visops_dtype roi_real_dtype(visops_dtype dtype) {
    return dtype == VISOPS_F64 ? VISOPS_F64 : VISOPS_F32;
}

// A pyramid's descriptor starts with the same members.
static inline const visops_roi_align_desc *roi_desc_of(const vo_problem *problem) {
    return (const visops_roi_align_desc *)&problem->desc;
}
