#pragma once

#include "plans/context.h"
#include "plans/ladder.h"
#include "plans/line.h"
#include "plans/sku.h"
#include "visops/checkpoint.h"

struct visops_plan {
    atomic_long references;
    visops_context *context;
    vo_problem problem; // at the largest sizes
    vo_kernel kernel;   // for those
    vo_range range;
    vo_ladder *ladder;
    visops_guarantee guarantee; // the weakest

    int operand_count;
    visops_operand operands[VO_MAX_OPERANDS];
    visops_tensor tensors[VO_MAX_OPERANDS];
    unsigned replaceable[VO_MAX_OPERANDS]; // by vo_replaceable_operands
    vo_view views[VO_MAX_OPERANDS];        // by vo_operand_view

    uint64_t workspace_size;
    int64_t packed_bytes;
    int64_t packed_offsets[VO_MAX_OPERANDS]; // of the weights, where packing only copies them
    // With extents that vary, some kernels may pack in another way. One such packing is kept too,
    // and the rest start from plain copies of the weights in each call.
    struct {
        vo_problem problem;
        vo_kernel kernel; // without a variant, if there is none
        int64_t offset;
    } second_packing;
    int64_t plain_offsets[VO_MAX_OPERANDS];
    char packed_layout[sizeof((visops_packed *)0)->layout];

    vo_sku sku;
    visops_choice choice;
    char problem_text[VO_MAX_KEY];
    char reason[];
};

extern const visops_choice vo_pinned_choice;
extern const char *const vo_source_names[VISOPS_SOURCE_BORROWED + 1];

// From its problem. With its range, that is all that checking a call's tensors reads.
void vo_describe_operands(visops_plan *plan);
// For a line and the kernel for its largest sizes. It fills in the size, problem and source name of
// its copy of `choice`.
visops_status vo_plan_create(visops_context *context, const vo_line *line, const vo_kernel *kernel,
                             const visops_choice *choice, visops_plan **plan);

// Excludes the kernels that cannot serve the line's range.
visops_status vo_narrow_preference(const vo_device *device, vo_line *line);
// Selects for a settled line, without the cache.
visops_status vo_select(visops_context *context, const vo_line *line, visops_plan **plan);
// The same choice for one of a ladder's lower steps.
visops_status vo_choose_step(const visops_context *context, const vo_request *request,
                             vo_rung *rung);

// The typed entry points of every operator come down to the rest.
visops_status vo_select_typed(visops_context *context, const vo_operator *op, const void *desc,
                              const visops_preference *preference, visops_plan **plan);
visops_status vo_select_typed_range(visops_context *context, const vo_operator *op,
                                    const void *least, const void *most,
                                    const visops_preference *preference, visops_plan **plan);

// An operator's argument struct: the fields of visops_args, then its operands in order.
typedef struct vo_typed_args {
    uint64_t struct_size;
    void *workspace;
    uint64_t workspace_size;
    void *stream;
    const visops_packed *packed;
    const visops_tensor *tensors[VO_MAX_OPERANDS + 1]; // and among them `threads`
} vo_typed_args;

visops_status vo_call_typed(visops_status (*entry)(const visops_plan *, const visops_args *),
                            const visops_plan *plan, const vo_operator *op, const void *args);
visops_status vo_bind_typed(const visops_plan *plan, const vo_operator *op,
                            const visops_checkpoint *checkpoint, const char *prefix, void *args);
visops_status vo_pack_typed(const visops_plan *plan, const vo_operator *op, const void *args,
                            void *memory, uint64_t size, visops_packed *packed);
