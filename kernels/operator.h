// What an operator and its variants provide. Plans, the tuner and the tests know nothing else.
#pragma once

#include "arch/device.h"
#include "core/fields.h"
#include "core/random.h"
#include "core/view.h"
#include "visops/activation.h"
#include "visops/plan.h"

enum {
    VO_MAX_OPERANDS = 12,
    VO_MAX_SPELLINGS = 2,
    VO_MAX_DESC_BYTES = 256,
    VO_MAX_VARIANTS = 32,
    VO_MAX_KNOBS = 12,
    VO_MAX_KNOB_VALUES = 8,
    VO_MAX_STATE_BYTES = 1024,
    VO_BUFFER_ALIGNMENT = 256 // of the workspace and the packed weights that kernels get
};

typedef struct vo_operator vo_operator;
typedef struct vo_variant vo_variant;

// The start of every descriptor.
typedef struct vo_desc {
    uint64_t struct_size;
    visops_dtype dtype;
    int32_t align;
} vo_desc;

typedef struct vo_problem {
    const vo_operator *op;
    union {
        vo_desc common;
        uint64_t words[VO_MAX_DESC_BYTES / sizeof(uint64_t)];
    } desc;
} vo_problem;

// A value for each of a variant's knobs.
typedef struct vo_config {
    int32_t values[VO_MAX_KNOBS];
} vo_config;

// A variant in one configuration, prepared for one problem on one device. It serves any counts up
// to the problem's, and its other sizes exactly.
typedef struct vo_kernel {
    const vo_problem *problem;
    const vo_device *device;
    const vo_variant *variant;
    vo_config config;

    // What `prepare` sets. The guarantee starts as deterministic, bit-stable and at full precision.
    visops_guarantee guarantee;
    int64_t workspace_bytes;
    char packed_layout[32]; // empty if packing only copies the weights
    int64_t packed_bytes;
    // The type in which it reads each weight, which starts as `dtype`. The frame widens a narrower
    // weight to f32, when packing it or else in each call, and declines any other change.
    visops_dtype weight_dtypes[VO_MAX_OPERANDS];
    uint64_t state[VO_MAX_STATE_BYTES / sizeof(uint64_t)];
} vo_kernel;

// One checked call. At least one output is not empty.
typedef struct vo_call {
    const void *desc;            // with the live counts in place of the maxima
    void *data[VO_MAX_OPERANDS]; // NULL for an optional operand that is left out
    const visops_tensor
        *tensors;       // without data: the live shapes, and the call's dtypes and pitches
    const void *packed; // in the kernel's packed_layout; the weights' data is then NULL
    void *workspace;
    void *stream;
} vo_call;

typedef struct vo_knob {
    const char *name; // NULL ends a list
    // The values that the tuner tries and that a stored row may hold. With a count of 0, the
    // variant's `search` lists the configurations and its `prepare` checks them.
    int count;
    int32_t values[VO_MAX_KNOB_VALUES];
    bool bypasses_caches; // unless it is 0, the outputs do
} vo_knob;

// What a variant answers when nothing is tuned.
typedef struct vo_proposal {
    vo_config config;
    double cycles; // estimated, in a family whose default order follows a time model
} vo_proposal;

// Names of variants, the best first. When nothing is tuned, the default is the first that takes the
// problem and meets the preference: of these, and then of the rest in the operator's list.
typedef struct vo_order {
    const char *names[VO_MAX_VARIANTS];
    int count;
} vo_order;

// The functions fail, with VISOPS_UNSUPPORTED and a reason, where the variant does not apply.
struct vo_variant {
    const char *name; // permanent: databases and pins hold it
    int revision;     // raised when speed or bits change, which makes stored rows stale
    visops_backend backend;
    vo_isa isa;           // a CPU variant serves only a device with this instruction set
    int least_capability; // and a CUDA variant only one with this compute capability or later
    bool takes_pitches;   // and so problems with pitched=1
    vo_knob knobs[VO_MAX_KNOBS];

    // Optional without knobs: the configuration to use when nothing is tuned.
    visops_status (*propose)(const vo_problem *problem, const vo_device *device,
                             const visops_preference *preference, vo_proposal *proposal);
    // Optional. Returns how many configurations it wrote; repeats are harmless.
    int (*search)(const vo_problem *problem, const vo_device *device,
                  const visops_preference *preference, vo_config *configs, int capacity);
    // Allocates nothing, unless its backend is cuBLASLt: a run calls it for extents that vary.
    visops_status (*prepare)(vo_kernel *kernel);
    // Needed if `prepare` names a packed_layout. Reads the weights' data alone.
    visops_status (*pack)(const vo_kernel *kernel, const vo_call *call, void *packed);
    visops_status (*run)(const vo_kernel *kernel, const vo_call *call);
};

typedef struct vo_operand {
    const char *name; // NULL ends a list
    visops_role role;
    bool optional;
    // The keys that its axes give, for a line that leaves them out. "-" gives none, and an array
    // takes one entry each time that it is named.
    const char *sizes;
    vo_view view;
    bool folds;     // its first axis may come as several, or be left out
    int broadcasts; // so many of its first extents may also be 1, and a vector may be a scalar
    bool repeats;   // its first extent may also be any divisor
    unsigned other_dtypes;   // a bit for each that a call may bring in place of the described one
    bool unaligned;          // kernels read it an element at a time, so `align` does not apply
    const char *in_place_of; // for an output: the inputs of its shape whose memory it may be
    const char *switched_by; // a field; up to `unused_up_to`, `describe` makes the operand empty
    int unused_up_to;
    const char *stored_as[VO_MAX_SPELLINGS]; // its names in checkpoints, within its module
    bool joins; // it goes by the outputs, so that several modules' can be stacked into one
} vo_operand;

// What no implementation can avoid.
typedef struct vo_cost {
    double bytes, flops;
} vo_cost;

// What a plan for ranges of extents sets aside for the sizes between those that select tries.
typedef struct vo_headroom {
    int64_t workspace_bytes; // on top of the most that those need
    double error_bound;      // the least that it states
} vo_headroom;

// An output element by the reference, and the scale of its error bound.
typedef struct vo_expected {
    int64_t offset;
    double value, scale;
    double spread; // optional: the smaller scale of a long sum's errors, which add at random
} vo_expected;

// A reference that runs out of memory gives its elements this scale.
#define VO_SCALE_OUT_OF_MEMORY (-1.0)
// And one gives this where a step overflows, or an infinity meets what rounding may make 0.
#define VO_SCALE_UNBOUNDED (-2.0)

struct vo_operator {
    const char *name;
    const char *category;
    const char *summary;
    const void *defaults; // a descriptor as its _INIT macro leaves it
    size_t first_desc_size;
    int operands_after_threads; // in its argument struct, which gained them later
    const vo_field *fields;
    vo_operand operands[VO_MAX_OPERANDS];
    const vo_variant *const *variants; // NULL ends the list
    bool is_elementwise; // so its operands may have their axes in any one order in memory
    bool never_borrows;  // as visops-borrowing finds its default faster than a neighbour's winner

    // Optional: checks the rules that tie fields together, and spells equal problems alike.
    visops_status (*settle)(void *desc);
    // The dtype, shape and strides of each operand.
    void (*describe)(const void *desc, visops_tensor *tensors);
    // Optional: the SKU's auxiliary dtype, layout and epilogue.
    void (*classify)(const void *desc, visops_sku *sku);
    // Optional: the variants that go ahead of the list's order, by VO_PREFER.
    void (*default_order)(const vo_problem *problem, const vo_device *device,
                          const visops_preference *preference, vo_order *order);
    // Needed if a kernel's workspace or error bound can shrink as an extent grows.
    vo_headroom (*headroom)(const vo_problem *largest, const vo_device *device);

    // The rest work on host tensors, for the tuner and the tests.
    // Optional: replaces random values with structured ones, such as boxes. It may cut an operand
    // that broadcasts down to its usual shape.
    void (*generate)(const void *desc, visops_tensor *tensors, vo_random *random);
    // Fills in `count` elements of output `operand` from their offsets.
    void (*reference)(const void *desc, const visops_tensor *tensors, int operand,
                      vo_expected *elements, int64_t count);
    // Optional: elements with the same number share costly work, such as a group's statistics. The
    // reference gets them side by side, in one call.
    int64_t (*cohort)(const void *desc, int operand, int64_t offset);
    // Optional: the cost is otherwise moving each operand once, and these FLOPs if there are any.
    vo_cost (*cost)(const void *desc, const visops_tensor *tensors);
    double (*flops)(const void *desc);
};

// The fields of vo_desc, for the start of a table.
#define VO_COMMON_FIELDS(dtypes)                                                                   \
    {VO_FIELD(vo_desc, dtype, VO_FIELD_DTYPE), .flags = VO_REQUIRED, .allowed = (dtypes),          \
     .help = "element type"},                                                                      \
    {                                                                                              \
        VO_FIELD(vo_desc, align, VO_FIELD_INTEGER),                                                \
            .flags = VO_POWER_OF_TWO | VO_NOT_A_SIZE, .low = 1, .high = 256,                       \
            .help = "bytes that every pointer is aligned to"                                       \
    }
// An extent that only the size of the tensors limits.
#define VO_EXTENT(type, member)                                                                    \
    VO_FIELD(type, member, VO_FIELD_INTEGER), .high = VO_MAX_TENSOR_BYTES
#define VO_PITCHED_FIELD(type, what)                                                               \
    { VO_FIELD(type, pitched, VO_FIELD_FLAG), .help = "1 takes " what }
#define VO_CHANNEL_SLICES "channel slices of wider images, with layout=nhwc"
#define VO_WEIGHT_DTYPE_FIELD(type, its_help)                                                      \
    {                                                                                              \
        VO_FIELD(type, weight_dtype, VO_FIELD_DTYPE), .allowed = VO_FLOAT_DTYPES,                  \
                                                      .follows = "dtype", .help = (its_help)       \
    }
#define VO_NARROW_WEIGHTS "type of the weights; only dtype=f32 takes another"
#define VO_ROUNDING 0x1p-24 // the relative error of one in f32
#define VO_FLOAT_DTYPES (1U << VISOPS_F32 | 1U << VISOPS_F16 | 1U << VISOPS_BF16)
#define VO_LAYOUT_CHOICES .names = vo_layout_names, .low = VISOPS_NCHW, .high = VISOPS_NHWC

// A CPU variant exists once for each instruction set. These declare and list them all.
#ifdef __x86_64__
#define VO_EACH_ISA(prefix, name) prefix name##_avx512, prefix name##_avx2, prefix name##_portable
#else
#define VO_EACH_ISA(prefix, name) prefix name##_portable
#endif
#define VO_DECLARE_CPU_VARIANT(name) extern const vo_variant VO_EACH_ISA(, name)
#define VO_CPU_VARIANT(name) VO_EACH_ISA(&, name)

// Appends names to an order. One that it already has keeps its earlier place.
#define VO_PREFER(order, ...) vo_prefer(order, (const char *const[]){__VA_ARGS__, NULL})

// The least that a preference must allow to admit this guarantee.
static inline visops_math vo_needed_math(const visops_guarantee *guarantee) {
    return guarantee->math == VISOPS_MATH_TF32 ? VISOPS_MATH_TF32 : VISOPS_MATH_FULL;
}

// An output that fits a CPU's threads' L2 caches is better left there, for whatever reads it next.
static inline bool vo_stays_in_cache(const vo_device *device, int64_t output_bytes) {
    return output_bytes <= device->threads * device->identity.cache_bytes[1];
}

// The elements from one row to the next, or from one pixel to the next in NHWC, in dense calls too.
// Its bytes are a multiple of each power of two up to 16 that divides `align` and a row's bytes,
// unless the operand is `unaligned`.
static inline int64_t vo_pitch(const vo_call *call, int operand) {
    const visops_tensor *tensor = &call->tensors[operand];
    return tensor->strides[tensor->rank == 4 ? 3 : 0];
}

VO_BEGIN_C
extern const char *const vo_layout_names[VISOPS_NHWC + 1];

bool vo_variant_serves(const vo_variant *variant, const vo_device *device);
// NULL ends the names.
void vo_prefer(vo_order *order, const char *const *names);

int vo_operand_count(const vo_operator *op);
// The value of the field that switches the operand.
int64_t vo_operand_switch(const vo_problem *problem, int operand);
visops_role vo_operand_role(const vo_problem *problem, int operand);
bool vo_is_pitched(const vo_problem *problem);
// VO_DENSE where the operand's view needs a pitched=1 that the problem lacks.
vo_view vo_operand_view(const vo_problem *problem, int operand);
// What the operand's pitch must be a multiple of, if its rows have `length` elements.
int64_t vo_pitch_step(const vo_problem *problem, int operand, visops_dtype dtype, int64_t length);
// For a `settle`: matrices may be narrower than f32 data, as widening them is exact.
visops_status vo_accept_narrow_weights(visops_dtype dtype, visops_dtype weight_dtype);
// The type in which kernels read a gamma or a beta: the data's if it has that, or else f32.
visops_dtype vo_affine_dtype(visops_dtype dtype, visops_dtype weight_dtype);
// A bit for each input that an output may replace.
unsigned vo_replaceable_operands(const vo_operator *op, int output);
// The operand whose first axis shows the count that `operand`'s would: itself, unless the call
// broadcasts it. Tensors may be NULL.
int vo_counting_operand(const vo_operator *op, int operand, const visops_tensor *const *tensors,
                        int64_t count);
// For a result that takes up to `roundings` f32 roundings, and a last one to `dtype`.
double vo_error_bound(visops_dtype dtype, int64_t roundings);
// For act(sum), rounded once to `dtype`, where the sum is within `error` of its scale.
double vo_activated_error_bound(visops_dtype dtype, visops_activation act, double error);
// Whether a few roundings of `scale` to `dtype` could make the value 0, or change its sign.
bool vo_sign_is_in_doubt(visops_dtype dtype, double value, double scale);
vo_cost vo_problem_cost(const vo_problem *problem, const visops_tensor *tensors);
// Settles a descriptor's defaults, and checks its fields and the size of its operands.
visops_status vo_problem_settle(vo_problem *problem);
VO_END_C
