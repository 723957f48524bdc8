// The factors of a linear layer as a product wants them: packed, or copied into the workspace where
// the caller's own will not do.
#pragma once

#include "kernels/cuda/pass.cuh"
#include "kernels/cuda/ragged.cuh"
#include "kernels/gemm/column_terms.cuh"
#include "kernels/gemm/gemm.cuh"
#include "kernels/ops/linear/linear.h"

#include "core/dtype.h"

namespace vo {

// Packed are the weight and then the bias, padded with zeros to whole packs of 16 bytes, and for a
// norm in 16 bits the columns' terms. Long rows of the weight start on a cache line, so that no
// tile reads two.
struct LinearLayout {
    const visops_linear_desc *desc;

    int size() const { return vo_dtypes[desc->dtype].size; }
    int64_t padded(int64_t columns) const { return vo_round_up(columns, 16 / size()); }
    bool is_ragged(int64_t columns) const { return desc->align < 16 || padded(columns) != columns; }

    // Short rows would grow too much.
    int64_t weight_pitch() const {
        return desc->in * size() < 1024 ? padded(desc->in) : vo_round_up(desc->in, 128 / size());
    }
    int64_t bias_offset() const { return bytes(padded(linear_sums(desc)) * weight_pitch()); }
    int64_t terms_offset() const {
        return bias_offset() + bytes(desc->bias * padded(linear_sums(desc)));
    }
    bool has_terms() const { return desc->norm && size() == 2; }
    int64_t terms_bytes() const { return has_terms() * ColumnTerms::bytes(linear_sums(desc)); }
    int64_t packed_bytes() const { return terms_offset() + terms_bytes(); }
    int64_t bytes(int64_t elements) const {
        return vo_round_up(elements * size(), VO_BUFFER_ALIGNMENT);
    }
};

struct Weights {
    Matrix matrix;
    const void *bias;
};

class Staging {
  public:
    // Sets the packed layout. With `needs_packed`, it adds room at the workspace's end for weights
    // that come unpacked.
    visops_status prepare(vo_kernel *kernel, bool needs_packed) {
        const LinearLayout layout = {linear_desc_of(kernel->problem)};
        vo_text name = VO_TEXT(kernel->packed_layout);
        vo_append(&name, "padded rows%s", layout.has_terms() ? " with sums" : "");
        kernel->packed_bytes = layout.packed_bytes();
        packed_offset_ =
            needs_packed ? vo_round_up(kernel->workspace_bytes, VO_BUFFER_ALIGNMENT) : -1;
        if (needs_packed)
            kernel->workspace_bytes = packed_offset_ + kernel->packed_bytes;
        if (layout.has_terms())
            VO_TRY(terms_.load(kernel->device, layout.desc->dtype));
        return pass_.load(kernel->device, layout.desc->dtype);
    }

    // The last launch lets later kernels start only once the others have ended, so they may load
    // packed weights without waiting.
    visops_status pack(const vo_call *call, void *packed) const {
        const LinearLayout layout = {static_cast<const visops_linear_desc *>(call->desc)};
        VO_TRY(copy_weights(call, packed));
        if (layout.has_terms())
            VO_TRY(write_terms(call, static_cast<char *>(packed) + layout.terms_offset()));
        return pass_.do_nothing(call->stream);
    }

    // Of weights that are not packed.
    visops_status write_terms(const vo_call *call, void *to) const {
        const auto *d = static_cast<const visops_linear_desc *>(call->desc);
        return terms_({{call->data[LINEAR_WEIGHT], d->in},
                       call->data[LINEAR_BIAS],
                       linear_sums(d),
                       d->in,
                       static_cast<float2 *>(to)},
                      call->stream);
    }

    visops_status find_weights(const vo_call *call, Weights &weights) const {
        const LinearLayout layout = {static_cast<const visops_linear_desc *>(call->desc)};
        const auto *packed = static_cast<const char *>(call->packed);
        if (!packed && packed_offset_ >= 0) {
            char *room = static_cast<char *>(call->workspace) + packed_offset_;
            VO_TRY(copy_weights(call, room));
            packed = room;
        }
        weights =
            packed ? Weights{{packed, layout.weight_pitch()},
                             layout.desc->bias ? packed + layout.bias_offset() : nullptr}
                   : Weights{{call->data[LINEAR_WEIGHT], layout.desc->in}, call->data[LINEAR_BIAS]};
        return VISOPS_OK;
    }

    // Clips `rows` rows of the input into `to`, where they get `columns` columns.
    visops_status copy_input(const vo_call *call, const void *input, int64_t rows, void *to,
                             int64_t columns) const {
        const int64_t in = static_cast<const visops_linear_desc *>(call->desc)->in;
        return pass_({{input, vo_pitch(call, LINEAR_INPUT)},
                      rows,
                      in,
                      to,
                      rows,
                      columns,
                      {.clip = vo_linear_input_clip(call)}},
                     call->stream);
    }

  private:
    visops_status copy_weights(const vo_call *call, void *packed) const {
        const auto *d = static_cast<const visops_linear_desc *>(call->desc);
        const LinearLayout layout = {d};
        const int64_t sums = linear_sums(d), out = layout.padded(sums);
        VO_TRY(pass_(
            {{call->data[LINEAR_WEIGHT], d->in}, sums, d->in, packed, out, layout.weight_pitch()},
            call->stream));
        return !d->bias ? VISOPS_OK
                        : pass_({{call->data[LINEAR_BIAS]},
                                 1,
                                 sums,
                                 static_cast<char *>(packed) + layout.bias_offset(),
                                 1,
                                 out},
                                call->stream);
    }

    PassLaunch pass_;
    ColumnTermsLaunch terms_;
    int64_t packed_offset_;
};

// A ragged input is clipped as it is copied.
inline GemmShape gemm_shape_of(const visops_linear_desc *d) {
    return {d->dtype,
            d->rows,
            d->out,
            d->in,
            d->act,
            d->input_clip && !LinearLayout{d}.is_ragged(d->in),
            linear_combines(d),
            d->gate != 0,
            d->add && !d->act && !d->clip && !d->gate && !LinearLayout{d}.is_ragged(d->out),
            false};
}

inline Gemm gemm_of(const vo_call *call, const Weights &weights) {
    const auto *d = static_cast<const visops_linear_desc *>(call->desc);
    Gemm gemm = {gemm_shape_of(d),
                 {call->data[LINEAR_INPUT], vo_pitch(call, LINEAR_INPUT)},
                 weights.matrix,
                 vo_linear_input_clip(call),
                 vo_linear_epilogue(call),
                 {call->data[LINEAR_OUTPUT], vo_pitch(call, LINEAR_OUTPUT), d->rows, d->out}};
    gemm.epilogue.bias = weights.bias;
    return gemm;
}

inline RowNorm row_norm_of(const visops_linear_desc *d) {
    return RowNorm::of(d->norm == VISOPS_NORM_LAYER, d->eps);
}

// Gives a Gemm a padded copy of an input that needs a norm, or whose rows do not start on 16 bytes.
class StagedInput {
  public:
    // Adds room at the workspace's end.
    visops_status prepare(vo_kernel *kernel) {
        const LinearLayout layout = {linear_desc_of(kernel->problem)};
        const visops_linear_desc *d = layout.desc;
        offset_ = kernel->workspace_bytes;
        if (!layout.is_ragged(d->in) && !d->norm)
            return VISOPS_OK;
        kernel->workspace_bytes += layout.bytes(d->rows * layout.padded(d->in));
        return d->norm ? standardise_.load(kernel->device, d->dtype)
                       : pass_.load(kernel->device, d->dtype);
    }

    // TMA pads a row with zeros itself, so a pitch that aligns the rows spares the copy.
    visops_status mend(const vo_call *call, Gemm &gemm, bool uses_tma) const {
        const LinearLayout layout = {static_cast<const visops_linear_desc *>(call->desc)};
        const visops_linear_desc *d = layout.desc;
        const Matrix input = gemm.a;
        const bool is_aligned =
            !phase_of(input.data) && input.pitch * layout.size() % kPackBytes == 0;
        if (!d->norm && (!layout.is_ragged(d->in) || (uses_tma && is_aligned && !d->input_clip)))
            return VISOPS_OK;
        char *copy = static_cast<char *>(call->workspace) + offset_;
        const int64_t columns = layout.padded(d->in);
        const Pass pass = {input, d->rows, d->in, copy, d->rows, columns, {.clip = gemm.a_clip}};
        gemm.a = {copy, columns};
        gemm.a_clip = {};
        return d->norm ? standardise_({input, d->rows, d->in, copy, columns, row_norm_of(d)},
                                      call->stream)
                       : pass_(pass, call->stream);
    }

  private:
    PassLaunch pass_;
    StandardiseLaunch standardise_;
    int64_t offset_;
};

// Shorter sums on the FMA units are closer than those of split factors.
inline visops_status accept_split(const visops_linear_desc *d) {
    constexpr int kShortestSum = 256;
    return d->dtype == VISOPS_F32 && d->in >= kShortestSum
               ? VISOPS_OK
               : vo_decline("it takes f32 with %d inputs or more", kShortestSum);
}

// The workspace is promised to stay within one of each matrix, and 32 MiB.
inline visops_status accept_workspace(const vo_kernel *kernel) {
    const visops_linear_desc *d = linear_desc_of(kernel->problem);
    const int64_t elements = d->rows * (d->in + d->out) + d->in * linear_sums(d);
    return kernel->workspace_bytes + VO_BUFFER_ALIGNMENT <=
                   elements * vo_dtypes[d->dtype].size + 32 * VO_MIB
               ? VISOPS_OK
               : vo_decline("its copies of the matrices need too much workspace");
}

} // namespace vo
