/* phasediv-bench, which `phasediv bench` runs: reads the options and the input, and runs the sections. */
#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "phasediv/version.h"
#include "proto/control/json.h"
#include "tools/bench/bench.h"
#include "tools/cli/common/command.h"

#define PATH_PAIRS 12
#define SECTION_NAMES "kernels, paper, scan, instruments, channels, sensor, service, bridge and operators"

const char *argp_program_version = "phasediv " PD_VERSION;

static const char standard_config[] = "optics = { wavelength_nm = 630.0; sampling = 3.0; };\n"
                                      "frame = { size = 256; };\n"
                                      "channels = ( { defocus_waves_pv = 0.0; }, { defocus_waves_pv = 1.0; } );\n"
                                      "detector = { bias = 100.0; read_noise = 3.0; };\n"
                                      "estimator = { last_mode = 36; };\n";

static const struct section *const sections[] = {
    &section_kernels, &section_paper,   &section_scan,   &section_instruments, &section_channels,
    &section_sensor,  &section_service, &section_bridge, &section_operators,   NULL,
};
static const char *const backend_names[BENCH_MAX_BACKENDS] = { "fused", "cufft", "cpu" };

enum { OPTION_JSON = 0x100, OPTION_SECONDS, OPTION_BACKEND, OPTION_WAIT, OPTION_RUN, OPTION_RATE };

struct arguments {
    const char *config_path;
    struct pair_files files;
    unsigned sections, backends, runs; /* a bit for each that is named */
    bool json, auto_backend;
    double seconds, rate_hz;
    enum bench_wait wait;
};

static unsigned backend_bit(const char *name)
{
    for (int i = 0; i < BENCH_MAX_BACKENDS; i++)
        if (strcmp(name, backend_names[i]) == 0)
            return 1u << i;
    return 0;
}

static unsigned parse_runs(struct argp_state *state, char *list)
{
    unsigned runs = 0;
    for (const char *name; (name = strsep(&list, ","));) {
        int run = 0;
        while (run < RUNS && strcmp(name, service_run_names[run]) != 0)
            run++;
        if (run == RUNS)
            argp_error(state,
                       "--run has '%s'; expected scene, star, detector, blocking, ipc, null, rates, star-rates or long",
                       name);
        runs |= 1u << run;
    }
    return runs;
}

static error_t parse_option(int key, char *arg, struct argp_state *state)
{
    struct arguments *arguments = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &arguments->config_path;
        state->child_inputs[1] = &arguments->files;
        return 0;
    case OPTION_JSON:
        arguments->json = true;
        return 0;
    case OPTION_SECONDS:
        arguments->seconds = command_parse_real(state, "--seconds", arg, 0.01, 3600);
        return 0;
    case OPTION_BACKEND:
        if (!backend_bit(arg) && strcmp(arg, "auto") != 0)
            argp_error(state, "--backend is '%s'; expected auto, fused, cufft or cpu", arg);
        arguments->backends |= backend_bit(arg);
        arguments->auto_backend |= !backend_bit(arg);
        return 0;
    case OPTION_WAIT:
        if (strcmp(arg, "spin") != 0 && strcmp(arg, "block") != 0)
            argp_error(state, "--wait is '%s'; expected spin or block", arg);
        arguments->wait = strcmp(arg, "spin") == 0 ? BENCH_WAIT_SPIN : BENCH_WAIT_BLOCK;
        return 0;
    case OPTION_RUN:
        arguments->runs |= parse_runs(state, arg);
        return 0;
    case OPTION_RATE:
        arguments->rate_hz = command_parse_real(state, "--rate", arg, 1, 100000);
        return 0;
    case ARGP_KEY_END:
        if (arguments->config_path && arguments->runs & (1u << RUN_STAR | 1u << RUN_STAR_RATES))
            argp_error(state, "with -c your instrument is the only one; its runs are scene and rates, even for a star");
        return 0;
    case ARGP_KEY_ARG:
        for (int i = 0; sections[i]; i++) {
            if (strcmp(arg, sections[i]->name) == 0) {
                arguments->sections |= 1u << i;
                return 0;
            }
        }
        if (!arguments->config_path)
            argp_error(state, "unknown section '%s'; the sections are " SECTION_NAMES ", and files need -c CFG", arg);
        return ARGP_ERR_UNKNOWN; /* this and the rest are files */
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

static error_t parse_optional_files(int key, char *arg, struct argp_state *state)
{
    const struct pair_files *files = state->input;
    return key == ARGP_KEY_END && files->path_count == 0 ? 0 : pair_files_argp.parser(key, arg, state);
}

/* With none named, all that can run here. */
static enum pd_status choose_backends(struct bench *bench, const struct arguments *arguments, json_t *machine,
                                      struct pd_error *err)
{
    struct pd_backend_choice choice;
    PD_TRY(pd_backend_choose("auto", &choice, err));
    const unsigned named = arguments->backends | (arguments->auto_backend ? backend_bit(choice.name) : 0);
    unsigned measured = 0;
    if (strcmp(choice.name, "cpu") != 0)
        json_object_set_new(machine, "gpu", json_text(choice.reason));
    for (int i = 0; i < BENCH_MAX_BACKENDS; i++) {
        struct pd_error cause;
        if (pd_backend_choose(backend_names[i], &choice, &cause) != PD_OK) {
            if (named & 1u << i)
                return pd_fail(err, cause.status, "--backend: %s", cause.message);
            if (!named)
                command_note("%s", cause.message);
            continue;
        }
        bench->reference = backend_names[i];
        if (named && !(named & 1u << i))
            continue;
        bench->backends[bench->backend_count++] = backend_names[i];
        if (!(measured & backend_bit("cufft")))
            bench->baseline = backend_names[i];
        measured |= 1u << i;
    }
    bench->compares_fused_with_cufft = measured & backend_bit("fused") && measured & backend_bit("cufft");
    return PD_OK;
}

static json_t *processor_name(void)
{
    char line[256], name[128] = "unknown";
    FILE *file = fopen("/proc/cpuinfo", "r");
    while (file && fgets(line, sizeof line, file) && sscanf(line, "model name : %127[^\n]", name) != 1)
        continue;
    if (file)
        fclose(file);
    return json_text(name);
}

static json_t *describe_machine(void)
{
    cpu_set_t allowed;
    const int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 0;
    return json_pack("{sn so si}", "gpu", "cpu", processor_name(), "cores", cores);
}

/* The text is kept, because the daemon's config is made from it. */
static enum pd_status read_config(struct bench *bench, const char *path, struct pd_error *err)
{
    bench->config_text = path ? malloc(PD_CONFIG_MAX_FILE_BYTES + 1) : strdup(standard_config);
    bench->config_bytes = strlen(standard_config);
    if (!bench->config_text)
        return pd_fail(err, PD_ERR_NOMEM, "out of memory");
    if (path) {
        FILE *file = fopen(path, "rb");
        bench->config_bytes = file ? fread(bench->config_text, 1, PD_CONFIG_MAX_FILE_BYTES + 1, file) : 0;
        const int failure = !file || ferror(file) ? errno : 0;
        if (file)
            fclose(file);
        if (failure)
            return pd_fail(err, PD_ERR_CONFIG, "%s: cannot read the config: %s", path, strerror(failure));
    }
    PD_TRY(pd_config_parse(&bench->standard, "default", standard_config, strlen(standard_config), err));
    PD_TRY(pd_config_parse(&bench->config, path ? path : "default", bench->config_text, bench->config_bytes, err));
    pd_config_set_coadd(&bench->config, 1); /* it times single pairs */
    return PD_OK;
}

static void print_heading(const json_t *report)
{
    const json_t *machine = json_object_get(report, "machine"), *input = json_object_get(report, "input");
    const char *gpu = json_string_value(json_object_get(machine, "gpu"));
    printf("phasediv %s\nGPU: %s\nCPU: %s, %g cores\n", PD_VERSION, gpu ? gpu : "none",
           json_string_value(json_object_get(machine, "cpu")), figure_at(machine, "cores"));
    printf("Results are checked against: %s\n", json_string_value(json_object_get(report, "reference")));
    if (!input)
        return;
    const bool is_point = strcmp(json_string_value(json_object_get(input, "object")), "point") == 0;
    const char *simulated = is_point ? "of a simulated star" : "of a simulated sunspot";
    printf("Input: %g pairs %s, %g x %g px, %s, sampling %.3g, modes to %g\n", figure_at(input, "pairs"),
           json_is_true(json_object_get(input, "simulated")) ? simulated : "from files", figure_at(input, "frame_px"),
           figure_at(input, "frame_height_px"), json_string_value(json_object_get(input, "pixel_type")),
           figure_at(input, "sampling"), figure_at(input, "last_mode"));
}

static bool is_chosen(const struct arguments *arguments, int section)
{
    if (arguments->runs && sections[section] == &section_service)
        return true;
    return !(arguments->sections || arguments->runs) || arguments->sections & 1u << section;
}

static bool needs_input(const struct arguments *arguments)
{
    for (int i = 0; sections[i]; i++)
        if (is_chosen(arguments, i) && sections[i]->uses_input &&
            (arguments->config_path || sections[i] != &section_service))
            return true;
    return false;
}

/* A section that fails does not stop the others. */
static enum pd_status run_sections(struct bench *bench, const struct arguments *arguments, json_t *report,
                                   struct pd_error *err)
{
    char failed[sizeof SECTION_NAMES] = "";
    for (int i = 0; sections[i]; i++) {
        if (!is_chosen(arguments, i))
            continue;
        fflush(stdout);
        json_t *figures = json_object();
        struct pd_error cause = { 0 };
        const enum pd_status status = sections[i]->measure(bench, figures, &cause);
        json_object_set_new(report, sections[i]->name, figures);
        if (command_interrupted())
            return PD_OK;
        if (!arguments->json)
            sections[i]->print(figures);
        if (status == PD_OK)
            continue;
        fflush(stdout);
        command_note("error: %s: %s", sections[i]->name, cause.message);
        json_object_set_new(figures, "error", json_text(cause.message));
        snprintf(failed + strlen(failed), sizeof failed - strlen(failed), "%s%s", failed[0] ? ", " : "",
                 sections[i]->name);
    }
    json_object_set_new(report, "summary", summary_rows(&bench->summary));
    if (arguments->json) {
        json_dumpf(report, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
        putchar('\n');
    } else {
        summary_print(json_object_get(report, "summary"));
    }
    return failed[0] ? pd_fail(err, PD_ERR_INPUT, "these sections failed: %s", failed) : PD_OK;
}

static enum pd_status run(struct bench *bench, const struct arguments *arguments, json_t *report, struct pd_error *err)
{
    PD_TRY(read_config(bench, arguments->config_path, err));
    PD_TRY(choose_backends(bench, arguments, json_object_get(report, "machine"), err));
    command_defer_signals();
    if (arguments->files.path_count > 0)
        PD_TRY(workload_read(&bench->workload, &bench->config, &arguments->files, err));
    else if (needs_input(arguments))
        PD_TRY(workload_simulate(&bench->workload, &bench->config, WORKLOAD_SUNSPOT, PATH_PAIRS, err));
    json_object_set_new(report, "reference", json_string(bench->reference));
    if (bench->workload.count > 0)
        json_object_set_new(report, "input", workload_figures(&bench->workload));
    if (!arguments->json)
        print_heading(report);
    return run_sections(bench, arguments, report, err);
}

int main(int argc, char **argv)
{
    static const struct argp_option options[] = {
        { "json", OPTION_JSON, NULL, 0, "Print everything as one JSON object, and nothing else", 0 },
        { "seconds", OPTION_SECONDS, "S", 0, "Scale every timed run; the longest last 2 S seconds (default: 1)", 0 },
        { "backend", OPTION_BACKEND, "NAME", 0,
          "Measure auto, fused, cufft or cpu; repeat it for several (default: all that can run)", 0 },
        { "wait", OPTION_WAIT, "HOW", 0,
          "Whether the daemon and its clients 'spin' or 'block' (default: spin if there are six cores)", 0 },
        { "run", OPTION_RUN, "NAME,...", 0, "Make these runs of `service` (default: all but long)", 0 },
        { "rate", OPTION_RATE, "HZ", 0, "The only rate for rates and star-rates to try, and that of long", 0 },
        { 0 },
    };
    const struct argp files_argp = { .options = pair_files_argp.options, .parser = parse_optional_files };
    const struct argp_child children[] = { { .argp = &command_optional_config_argp }, { .argp = &files_argp }, { 0 } };
    const struct argp argp = {
        .options = options,
        .parser = parse_option,
        .args_doc = "[SECTION...] [-c CFG [FILE...]]",
        .doc = "Checks the results, then measures speed and latency.\v"
               "Sections (default: all):\n"
               "  kernels      cost and gradient, and the normal matrix, on each backend\n"
               "  paper        the published metric by cuFFT, and with a window on the PSF\n"
               "  scan         frames of 64 to 1024 px, and modes to 15 up to 120\n"
               "  instruments  tracking for a scene, two stars, each correction, and with\n"
               "               sharpness and image motion\n"
               "  channels     time and memory for 1 to 25 channels; on cpu, up to 3\n"
               "  sensor       cold starts, tracking, anchors, memory and allocations\n"
               "  service      latency and rate of a private phasedivd, on ZeroMQ and shm\n"
               "  bridge       what phasediv bridge adds in and out, beside one copy\n"
               "  operators    image operators against the CPU, a copy and NPP, by size and\n"
               "               block: up to 4096 px on a GPU, and 512 px without\n\n"
               "Runs of `service`, on recorded closed loops under turbulence or your input:\n"
               "  scene, star  256 px and 64 px, with a dark and a flat, on shm at 1 kHz\n"
               "  detector     the scene without those, and with bad pixels and images too\n"
               "  blocking     the scene with blocking waits\n"
               "  ipc          the scene on ZeroMQ, without and with images\n"
               "  null         a daemon that solves nothing, on each lane\n"
               "  rates        the scene at 2 to 25 kHz\n"
               "  star-rates   the star at 2 to 50 kHz\n"
               "  long         a million pairs of the scene, at the rate that it sustains\n\n"
               "In `instruments` the summary's star is the one whose error bars are like the scene's. The bright "
               "star's are "
               "smaller, so the tracker takes more iterations to reach them.\n\n"
               "A rate is sustained if under 0.1% of pairs are skipped, both at that rate and over it and all lower "
               "ones together, and 99% of the results are valid.\n\n"
               "Without files the input is simulated. A wrong result is an error.\n\n"
               "Examples:\n"
               "  phasediv bench\n"
               "  phasediv bench kernels scan --json\n"
               "  phasediv bench --run scene,star\n"
               "  phasediv bench service --seconds 10 -c sensor.cfg pairs.fits",
        .children = children,
    };
    struct arguments arguments = { .seconds = 1 };
    argp_err_exit_status = COMMAND_EXIT_USAGE;
    if (argp_parse(&argp, argc, argv, 0, NULL, &arguments) != 0)
        return COMMAND_EXIT_USAGE;

    struct bench bench = {
        .seconds = arguments.seconds,
        .wait = arguments.wait,
        .runs = arguments.runs,
        .rate_hz = arguments.rate_hz,
        .has_own_input = arguments.config_path != NULL,
    };
    json_t *report =
        json_pack("{ss so sf}", "version", PD_VERSION, "machine", describe_machine(), "seconds", arguments.seconds);
    struct pd_error err = { 0 };
    const enum pd_status status = run(&bench, &arguments, report, &err);
    json_decref(report);
    workload_free(&bench.workload);
    free(bench.config_text);
    pd_config_release(&bench.config);
    pd_config_release(&bench.standard);
    return command_finish(status, &err);
}
