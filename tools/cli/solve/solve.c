/* phasediv solve: the daemon's pipeline, in this process, on image files and recordings. */
#include <libgen.h>
#include <string.h>

#include "lib/pipeline/pipeline.h"
#include "tools/cli/commands.h"
#include "tools/cli/common/command.h"
#include "tools/cli/common/instrument.h"
#include "tools/cli/common/mirror_log.h"
#include "tools/cli/common/pair_source.h"
#include "tools/cli/common/report.h"
#include "tools/cli/common/shown_modes.h"
#include "tools/cli/solve/parts.h"

enum { OPTION_JSON = 0x100, OPTION_COLD, OPTION_RESTORED, OPTION_RESIDUALS, OPTION_TILE, OPTION_MIRROR };

struct arguments {
    const char *config_path, *backend, *restored_path, *residuals_path;
    struct pair_files files;
    bool json, cold;
    int tile_px; /* 0: one wavefront a pair */
};

/* Neither file need exist yet. */
static bool name_one_file(const char *first, const char *second)
{
    char folders[2][PATH_MAX], names[2][PATH_MAX];
    for (int i = 0; i < 2; i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s", i ? second : first);
        snprintf(names[i], sizeof names[i], "%s", basename(path));
        if (!realpath(dirname(path), folders[i]))
            return false;
    }
    return strcmp(folders[0], folders[1]) == 0 && strcmp(names[0], names[1]) == 0;
}

static void check_residuals(const struct arguments *arguments, const struct argp_state *state)
{
    if (arguments->tile_px)
        argp_error(state, "--residuals is for whole frames, and does not go with --tile");
    if (arguments->restored_path && name_one_file(arguments->restored_path, arguments->residuals_path))
        argp_error(state, "--restored and --residuals name the same file");
}

static error_t parse_option(int key, char *arg, struct argp_state *state)
{
    struct arguments *arguments = state->input;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &arguments->config_path;
        state->child_inputs[1] = &arguments->backend;
        state->child_inputs[2] = &arguments->files;
        return 0;
    case ARGP_KEY_END:
        recordings_require_config(state, arguments->config_path, &arguments->files);
        if (arguments->files.mirror_path && arguments->tile_px)
            argp_error(state, "--mirror is for a point, and does not go with --tile");
        if (arguments->residuals_path)
            check_residuals(arguments, state);
        return 0;
    case OPTION_JSON:
        arguments->json = true;
        return 0;
    case OPTION_COLD:
        arguments->cold = true;
        return 0;
    case OPTION_RESTORED:
        arguments->restored_path = arg;
        return 0;
    case OPTION_RESIDUALS:
        arguments->residuals_path = arg;
        return 0;
    case OPTION_MIRROR:
        arguments->files.mirror_path = arg;
        return 0;
    case OPTION_TILE:
        arguments->tile_px = (int)command_parse_integer(state, "--tile", arg, 1, PD_MAX_FRAME_PX);
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

struct solver {
    const struct arguments *arguments;
    struct instrument instrument;
    struct pair_source *source;
    struct mirror_log mirror;
    struct pd_pipeline pipeline;
    struct report report;
    struct progress progress;
    struct recordings recordings;
    struct outputs outputs;
};

/* Does nothing without a path. */
static enum pd_status create_output(const struct solver *solver, struct pd_fits_writer **writer, const char *path,
                                    struct pd_error *err)
{
    const struct arguments *arguments = solver->arguments;
    if (!path)
        return PD_OK;
    PD_TRY(instrument_protect_files(path, &solver->instrument.config, arguments->config_path, err));
    for (int f = 0; f < arguments->files.path_count; f++)
        PD_TRY(command_protect_input(path, arguments->files.paths[f], err));
    PD_TRY(command_protect_input(path, arguments->files.mirror_path, err));
    return command_create_fits(writer, path, err);
}

static enum pd_status create_outputs(struct solver *solver, struct pd_error *err)
{
    PD_TRY(create_output(solver, &solver->outputs.restored, solver->arguments->restored_path, err));
    return create_output(solver, &solver->outputs.residuals, solver->arguments->residuals_path, err);
}

static enum pd_status print_result(struct solver *solver, int64_t index, const struct pd_result *result,
                                   struct pd_error *err)
{
    const struct report_context context = {
        .pair = index,
        .backend = solver->instrument.backend.name,
        .wavelength_nm = solver->instrument.config.settings.wavelength_nm,
        .config = &solver->instrument.config,
        .fields = json_pack("{so}", "files", pair_source_json_paths(solver->source)),
    };
    return report_print(&solver->report, result, &context, err);
}

static enum pd_status solve_pair(struct solver *solver, int64_t index, struct pd_error *err)
{
    struct pd_pair pair;
    PD_TRY(pair_source_next(solver->source, &pair, err));
    const struct pd_frame_notes notes = { .mirror_change = *mirror_log_change(&solver->mirror, index),
                                          .coadded = (uint32_t)solver->pipeline.config.pairing.coadd };
    struct pd_mirror_change change;
    PD_TRY(pd_pipeline_admit(&solver->pipeline, &notes, &change, err));
    struct pd_request request = pd_pipeline_request(&solver->pipeline, &notes, &change);
    request.cold = solver->arguments->cold;
    struct pd_result result;
    PD_TRY(pd_pipeline_estimate(&solver->pipeline, &pair, NULL, &request, &result, err));
    progress_clear(&solver->progress);
    PD_TRY(print_result(solver, index, &result, err));
    progress_update(&solver->progress, index + 1);
    return outputs_finish_pair(&solver->outputs, &solver->pipeline, &pair, &result, err);
}

static enum pd_status solve_pairs(struct solver *solver, struct pd_error *err)
{
    const int64_t pair_count = pair_source_count(solver->source);
    PD_TRY(pd_pipeline_configure(&solver->pipeline, &solver->instrument.config, solver->instrument.backend.name, err));
    PD_TRY(outputs_configure(&solver->outputs, &solver->pipeline, pair_count, err));
    solver->progress = progress_start("pairs", pair_count);
    for (int64_t index = 0; index < pair_count && !command_interrupted(); index++)
        PD_TRY(solve_pair(solver, index, err));
    return PD_OK;
}

static enum pd_status solve_images(struct solver *solver, struct pd_error *err)
{
    const struct arguments *arguments = solver->arguments;
    PD_TRY(instrument_load(&solver->instrument, arguments->config_path, arguments->backend, err));
    PD_TRY(order_check_basis(pd_config_basis(&solver->instrument.config), err));
    PD_TRY(pair_source_open_configured(&solver->source, &arguments->files, &solver->instrument.config, err));
    PD_TRY(mirror_log_read(&solver->mirror, arguments->files.mirror_path, &solver->instrument.config,
                           pair_source_count(solver->source), err));
    PD_TRY(create_outputs(solver, err));

    const struct tiles_job job = {
        .instrument = &solver->instrument,
        .source = solver->source,
        .report = &solver->report,
        .writer = solver->outputs.restored,
        .tile_px = arguments->tile_px,
        .cold = arguments->cold,
        .file_per_channel = arguments->files.layout == CUBES_CHANNELS && !arguments->files.planes.count,
    };
    return arguments->tile_px ? tiles_solve(&job, err) : solve_pairs(solver, err);
}

static enum pd_status solve_recorded(struct solver *solver, struct pd_error *err)
{
    const struct arguments *arguments = solver->arguments;
    if (arguments->tile_px)
        return pd_fail(err, PD_ERR_INPUT,
                       "--tile needs the frames as FITS images, and %s is a recording; docs/recording.md shows how to "
                       "take them out",
                       arguments->files.paths[0]);
    if (arguments->config_path)
        PD_TRY(instrument_load(&solver->instrument, arguments->config_path, arguments->backend, err));
    PD_TRY(create_outputs(solver, err));
    const struct recordings_job job = {
        .recordings = &solver->recordings,
        .config = arguments->config_path ? &solver->instrument.config : NULL,
        .backend = arguments->backend,
        .cold = arguments->cold,
        .report = &solver->report,
        .outputs = &solver->outputs,
    };
    return solve_recordings(&job, err);
}

static enum pd_status solve(struct solver *solver, struct pd_error *err)
{
    PD_TRY(recordings_open(&solver->recordings, &solver->arguments->files, err));
    PD_TRY(solver->recordings.pair_count ? solve_recorded(solver, err) : solve_images(solver, err));
    progress_clear(&solver->progress);
    return command_interrupted() ? PD_OK : outputs_commit(&solver->outputs, err);
}

int command_solve(int argc, char **argv)
{
    static const struct argp_option options[] = {
        { "json", OPTION_JSON, NULL, 0, "Print one JSON line a pair or tile, and nothing else", 0 },
        { "cold", OPTION_COLD, NULL, 0, "Solve each pair or tile from zero, not from the one before", 0 },
        { "restored", OPTION_RESTORED, "OUT.fits", 0, "Write the restored images, one float32 plane a pair", 0 },
        { "residuals", OPTION_RESIDUALS, "OUT.fits", 0,
          "Write what each fit left of its pair, in units of the noise: a plane for each channel of a point, one fewer "
          "for a scene, and NaN for a pair that was not fitted",
          0 },
        { "mirror", OPTION_MIRROR, "FILE", 0, MIRROR_LOG_HELP, 0 },
        { "tile", OPTION_TILE, "N", 0,
          "Solve the whole field in overlapping tiles of N x N pixels, each with its own wavefront. --restored then "
          "writes their mosaic and a table",
          0 },
        { 0 },
    };
    static const struct argp_child children[] = {
        { .argp = &command_optional_config_argp }, { .argp = &command_backend_argp }, { .argp = &pair_files_argp },
        { .argp = &command_overwrite_argp },       { .argp = &order_argp },           { 0 },
    };
    static const struct argp argp = {
        .options = options,
        .parser = parse_option,
        .args_doc = "-c CFG FILE...\n[-c CFG] RECORDING...",
        .doc =
            "Estimates the wavefront of each frame pair in FITS files or TIFFs, without a daemon.\v"
            "Frames pair up in the order given, over files, HDUs and planes: channel 0, channel 1, channel 0, and "
            "so on. An invalid pair is a result, not an error. At the end, standard error tells what the frames say of "
            "the config's diversity, sampling and alignment.\n\n"
            "A recording of phasedivd's is solved as the daemon solved it, with the config that it holds. If -c gives "
            "other sensor keys, it is solved afresh with those.\n\n"
            "Examples:\n"
            "  phasediv solve -c sensor.cfg focused.fits defocused.fits\n"
            "  phasediv solve -c sensor.cfg pairs.fits --json --restored sharp.fits\n"
            "  phasediv solve -c sensor.cfg pairs.fits --tile 256 --restored mosaic.fits\n"
            "  phasediv solve -c sensor.cfg --cubes=channels cam0.fits cam1.fits\n"
            "  phasediv solve -c microscope.cfg bead.tif --planes 8-14 --order osa\n"
            "  phasediv solve night/rec-*.fits --json",
        .children = children,
    };
    struct arguments arguments = { 0 };
    if (argp_parse(&argp, argc, argv, 0, NULL, &arguments) != 0)
        return COMMAND_EXIT_USAGE;

    struct solver solver = { .arguments = &arguments, .report.json = arguments.json };
    struct pd_error err = { 0 };
    const enum pd_status status = solve(&solver, &err);
    progress_clear(&solver.progress);
    outputs_close(&solver.outputs);
    recordings_close(&solver.recordings);
    pd_pipeline_close(&solver.pipeline, NULL);
    pair_source_close(&solver.source);
    mirror_log_free(&solver.mirror);
    return command_finish(status, &err);
}
