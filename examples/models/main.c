// visops-model: runs the vision model in a Hugging Face folder on pictures or on tensors.
#include "picture.h"
#include "results.h"
#include "runner.h"
#include "safetensors.h"

#include <getopt.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char usage[] =
    "usage: visops-model FOLDER (--image PICTURE | --input FILE)... [OPTION]...\n"
    "\n"
    "Runs DINOv2, SigLIP, the tower of Gemma 4 or Qwen2.5-VL, ResNet, or the decoder of an\n"
    "AutoencoderKL from a Hugging Face folder.\n"
    "One prepared program serves all the pictures and files, whatever their sizes.\n"
    "\n"
    "  --image PICTURE          goes through the folder's image processor\n"
    "  --input FILE             safetensors with the Python model's arguments\n"
    "  --output FILE            safetensors for its results, in f32, or FILE.png for a decoder's\n"
    "                           picture; none, or one for each of those\n"
    "  --device cpu|cuda[:N]    CUDA if there is one, else cpu\n"
    "  --dtype f32|f16|bf16     f32\n"
    "  --db FILE                a tuned database; earlier ones win\n"
    "  --time                   print each stage's time, and the steps that take most of it\n"
    "  --workload               print the lines for visops-tune, and run nothing\n"
    "  --help, --version\n"
    "\n"
    "Exit status: 0 done, 1 failed, 2 wrong usage.\n";

static const model *const models[] = {&dinov2,     &siglip, &gemma4,
                                      &qwen2_5_vl, &resnet, &autoencoder_kl};

typedef struct command {
    const char *folder, **outputs;
    int output_count;
    bool times, lists_workload;
    visops_context_options context;
} command;

static _Noreturn void refuse_usage(const char *why) {
    fprintf(stderr, "visops-model: %s; see --help\n", make_printable(text("%s", why)));
    exit(2);
}

static visops_dtype dtype_named(const char *name) {
    for (visops_dtype dtype = VISOPS_F32; dtype <= VISOPS_BF16; dtype++)
        if (!strcmp(visops_dtype_name(dtype), name))
            return dtype;
    refuse_usage(text("--dtype is '%s', but must be f32, f16 or bf16", name));
}

static void read_arguments(int argc, char **argv, command *c, tower *t) {
    static const struct option options[] = {{"image", required_argument, NULL, 'p'},
                                            {"input", required_argument, NULL, 'i'},
                                            {"output", required_argument, NULL, 'o'},
                                            {"device", required_argument, NULL, 'd'},
                                            {"dtype", required_argument, NULL, 'y'},
                                            {"db", required_argument, NULL, 'b'},
                                            {"time", no_argument, NULL, 't'},
                                            {"workload", no_argument, NULL, 'w'},
                                            {"help", no_argument, NULL, 'h'},
                                            {"version", no_argument, NULL, 'v'},
                                            {0}};
    const char **databases = take(argc, sizeof(char *));
    c->outputs = take(argc, sizeof(char *));
    t->requests = take(argc, sizeof(request));
    for (int option; (option = getopt_long(argc, argv, ":", options, NULL)) != -1;) {
        if (option == 'p' || option == 'i')
            t->requests[t->request_count++] =
                (request){.path = optarg, .is_picture = option == 'p'};
        else if (option == 'o')
            c->outputs[c->output_count++] = optarg;
        else if (option == 'd')
            c->context.device = optarg;
        else if (option == 'y')
            t->dtype = dtype_named(optarg);
        else if (option == 'b')
            databases[c->context.database_count++] = optarg;
        else if (option == 't' || option == 'w')
            *(option == 't' ? &c->times : &c->lists_workload) = true;
        else if (option == 'h' || option == 'v')
            exit(fputs(option == 'h' ? usage : text("%s\n", visops_version()), stdout) < 0);
        else
            refuse_usage(
                text("%s %s", argv[optind - 1], option == ':' ? "needs a value" : "is no option"));
    }
    c->context.databases = c->context.database_count ? databases : NULL;
    c->folder = argv[optind];
    if (optind != argc - 1)
        refuse_usage("it takes one folder");
    if (!t->request_count)
        refuse_usage("it needs an --image or an --input");
    if (c->output_count && c->output_count != t->request_count)
        refuse_usage("it takes one --output for each --image or --input, or none");
}

static const model *model_of_type(const char *type) {
    for (int i = 0; i < COUNT(models); i++)
        for (const char *const *name = models[i]->types; *name; name++)
            if (!strcmp(*name, type))
                return models[i];
    return NULL;
}

// A multimodal model's configuration has that of its tower within it.
static const model *read_model(const char *folder, tower *t) {
    const config whole = read_config(folder, "config.json", true);
    const config vision = config_section(whole, "vision_config");
    const char *key = config_item(whole, "_class_name") ? "_class_name" : "model_type";
    const model *m = model_of_type(config_text(whole, key, ""));
    if (!m && !(m = model_of_type(config_text(vision, "model_type", "")))) {
        const char *known = "";
        for (int i = 0; i < COUNT(models); i++)
            known = text("%s%s%s", known, i ? ", " : "", models[i]->types[0]);
        refuse_option(whole, key, text("but must be one of %s, or have one as its tower", known));
    }
    t->config = vision.json ? vision : whole;
    t->processor =
        config_section(read_config(folder, "processor_config.json", false), "image_processor");
    if (!t->processor.json)
        t->processor = read_config(folder, "preprocessor_config.json", false);

    t->prefix =
        read_checkpoint(folder, m->weights ? m->weights : "model", m->landmark, &t->checkpoint);
    if (m->load)
        m->load(t);
    return m;
}

static void read_request(const model *m, const tower *t, request *r) {
    if (r->is_picture && !m->process)
        fail("%s: %s takes no picture, but an --input", r->path, m->types[0]);
    if (r->is_picture) {
        r->bytes = map_file(r->path, &r->size);
        const void *held = held_so_far();
        r->frame = decode_picture(r->path, r->bytes, r->size);
        if (r != t->requests) { // hundreds would not fit, so later ones are decoded again in turn
            release_since(held);
            r->frame.data = NULL;
        }
        m->process(t, r);
    } else {
        read_safetensors(r->path, &r->inputs);
    }
    if (m->tabulate)
        m->tabulate(t, r);
}

static bool has_extension(const char *path, const char *wanted) {
    const char *extension = strrchr(path, '.');
    return extension && !strcasecmp(extension + 1, wanted);
}

static bool is_png(const char *path) {
    return has_extension(path, "png");
}

static bool is_other_picture(const char *path) {
    static const char *const extensions[] = {"jpg",  "jpeg", "bmp", "gif",
                                             "webp", "ppm",  "tif", "tiff"};
    for (int i = 0; i < COUNT(extensions); i++)
        if (has_extension(path, extensions[i]))
            return true;
    return false;
}

static void check_outputs(const command *c, const model *m) {
    for (int i = 0; i < c->output_count; i++) {
        if (is_mapped(c->outputs[i]))
            fail("%s: it is one of the files to read, so it cannot be an --output", c->outputs[i]);
        if (is_png(c->outputs[i]) && !m->picture)
            fail("%s: %s makes no picture, but safetensors", c->outputs[i], m->types[0]);
        if (is_other_picture(c->outputs[i]))
            refuse_usage(
                text("%s: it writes safetensors, and of pictures only PNG", c->outputs[i]));
        for (int k = 0; k < i; k++)
            if (!strcmp(resolved(c->outputs[k]), resolved(c->outputs[i])) &&
                strncmp(c->outputs[i], "/dev/", 5) != 0)
                refuse_usage(text("%s is given as --output twice", c->outputs[i]));
    }
}

static void describe_program(visops_context *context, const model *m, tower *t) {
    visops_checkpoint checkpoint = VISOPS_CHECKPOINT_INIT;
    checkpoint.names = t->checkpoint.names;
    checkpoint.tensors = t->checkpoint.tensors;
    checkpoint.count = t->checkpoint.count;
    visops_program_options options = VISOPS_PROGRAM_OPTIONS_INIT;
    options.dtype = t->dtype;
    check(visops_weights_create(context, &checkpoint, NULL, &options.weights));
    check(visops_program_create(context, &options, &t->program));
    visops_weights_release(options.weights);
    m->describe(t);
    check(visops_program_status(t->program));
}

static void give_results(const model *m, const tower *t, const request *asked, const run *r,
                         const char *path) {
    const tensor_list results = finish_run(t, r);
    const bool shows_picture = path && is_png(path);
    const bool shows_classes = !path && m->classes && asked->is_picture;
    // A picture or a ranking would hide such values, and in f16 they are mostly its own overflow.
    if (shows_picture || shows_classes || t->dtype == VISOPS_F16)
        require_finite(asked, &results, t->dtype);
    if (shows_picture) {
        const visops_tensor frames = frames_of(r, m->picture);
        write_png(path, &frames);
    } else if (path) {
        write_safetensors(path, &results);
    } else if (shows_classes) {
        print_classes(asked, find_tensor(&results, m->classes), t->config);
    } else {
        print_results(asked, &results);
    }
}

static void run_requests(visops_context *context, const command *c, const model *m,
                         const tower *t) {
    check(visops_program_prepare(t->program));
    for (int i = 0; i < t->request_count; i++) {
        const void *held = held_so_far();
        const run r = start_run(context, t, &t->requests[i]);
        give_results(m, t, &t->requests[i], &r, c->outputs[i]);
        if (c->times)
            print_times(t, &r);
        release_run(&r);
        release_since(held);
    }
}

int main(int argc, char **argv) {
    setlocale(LC_CTYPE, "");
    command c = {.context = VISOPS_CONTEXT_OPTIONS_INIT};
    c.context.early_launch = 1; // its promise holds, as this program destroys no stream
    tower t = {.dtype = VISOPS_F32};
    read_arguments(argc, argv, &c, &t);
    const model *m = read_model(c.folder, &t);
    for (int i = 0; i < t.request_count; i++)
        read_request(m, &t, &t.requests[i]);
    check_outputs(&c, m);

    visops_context *context;
    check(visops_context_create(&c.context, &context));
    describe_program(context, m, &t);
    if (c.lists_workload) {
        for (int i = 0; i < t.request_count; i++)
            if (t.requests[i].is_picture)
                puts(t.requests[i].preprocess);
        fputs(visops_program_workload(t.program), stdout);
    } else {
        run_requests(context, &c, m, &t);
    }
    visops_program_release(t.program);
    visops_context_release(context);
    release_since(NULL);
    if (fflush(stdout) || ferror(stdout))
        fail("cannot write to the standard output");
    return 0;
}
