// A C++ program outside visops: it runs GELU on the CPU's threads, and prints the version.
#include <visops/visops.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <vector>

static void must(visops_status status) {
    if (status != VISOPS_OK)
        throw std::runtime_error(visops_last_error());
}

int main() {
    visops_context_options options = VISOPS_CONTEXT_OPTIONS_INIT;
    options.device = "cpu";
    options.threads = 2;
    visops_context *context;
    must(visops_context_create(&options, &context));
    const std::shared_ptr<visops_context> context_owner(context, visops_context_release);

    visops_gelu_desc desc = VISOPS_GELU_DESC_INIT;
    desc.count = 1 << 20;
    visops_plan *plan;
    must(visops_gelu_select(context, &desc, nullptr, &plan));
    const std::shared_ptr<visops_plan> plan_owner(plan, visops_plan_release);

    std::vector<float> values(desc.count, 1);
    const visops_tensor tensor = visops_dense(values.data(), VISOPS_F32, 1, &desc.count);
    visops_gelu_args args = VISOPS_GELU_ARGS_INIT;
    args.input = args.output = &tensor;
    must(visops_gelu_run(plan, &args));

    std::cout << visops_version() << '\n';
    return !std::all_of(values.begin(), values.end(),
                        [](float y) { return std::abs(y - 0.841345f) < 1e-5f; });
}
