// An operator's variant that is one launch of a GEMM. `Operands` says what the operator makes of
// it:
//
//     static accept(problem), static shape_of(problem)   before the launcher proposes or prepares
//     prepare(kernel, launcher), pack(call, packed)      its packing, and room in the workspace
//     describe(call, gemm)                               fills in the Gemm, after any copies
#pragma once

#include "kernels/gemm/gemm.cuh"

namespace vo {

template <typename Launcher, typename Operands>
class GemmVariant {
  public:
    static constexpr vo_variant complete(vo_variant variant) {
        variant.backend = VISOPS_BACKEND_CUDA;
        variant.least_capability = Launcher::kCapability;
        variant.takes_pitches = true;
        variant.propose = propose;
        variant.prepare = prepare;
        variant.pack = pack;
        variant.run = run;
        return variant;
    }

  private:
    static visops_status propose(const vo_problem *problem, const vo_device *device,
                                 const visops_preference *, vo_proposal *proposal) {
        VO_TRY(Operands::accept(problem));
        return Launcher::propose(Operands::shape_of(problem), device, proposal->config);
    }

    static visops_status prepare(vo_kernel *kernel) {
        auto &state = state_of<GemmVariant>(kernel);
        VO_TRY(Operands::accept(kernel->problem));
        VO_TRY(state.launch_.prepare(kernel, Operands::shape_of(kernel->problem)));
        return state.operands_.prepare(kernel, state.launch_);
    }

    static visops_status pack(const vo_kernel *kernel, const vo_call *call, void *packed) {
        return state_of<GemmVariant>(kernel).operands_.pack(call, packed);
    }

    static visops_status run(const vo_kernel *kernel, const vo_call *call) {
        const auto &state = state_of<GemmVariant>(kernel);
        Gemm gemm;
        VO_TRY(state.operands_.describe(call, gemm));
        return state.launch_(gemm, call->stream);
    }

    Launcher launch_;
    Operands operands_;
};

} // namespace vo
