/* The options of phasediv simulate: their help, ranges, defaults and conflicts. */
#include "tools/cli/simulate/parts.h"

#include <stdlib.h>
#include <string.h>

#include "tools/cli/common/command.h"
#include "tools/cli/common/shown_modes.h"

#define MAX_PAIRS 1000000
#define MAX_NM 1e6
#define MAX_ELECTRONS 1e12
#define MAX_FLAWS ((int64_t)PD_MAX_FRAME_PX * PD_MAX_FRAME_PX)
#define SCENE_NAMES "sunspot, granulation, galaxies, satellite, star, dark or flat"

enum {
    OPTION_SCENE = 0x100,
    OPTION_IMAGE,
    OPTION_DARK_SKY,
    OPTION_ELECTRONS,
    OPTION_SKY,
    OPTION_SOURCE_SIZE,
    OPTION_JITTER,
    OPTION_RMS,
    OPTION_ZERNIKE,
    OPTION_DRIFT,
    OPTION_LAST_MODE,
    OPTION_HALO,
    OPTION_HALO_CUTOFF,
    OPTION_SHIFT,
    OPTION_GAIN,
    OPTION_NO_NOISE,
    OPTION_TYPE,
    OPTION_HOT_PIXELS,
    OPTION_NAN_PIXELS,
    OPTION_COSMIC_RAYS,
    OPTION_FLAW_ELECTRONS,
    OPTION_PAIRS,
    OPTION_SEED,
    OPTION_NOISE_SEED,
    OPTION_OBJECT,
    OPTION_JSON,
};

static const struct argp_option option_table[] = {
    { NULL, 0, NULL, 0, "The scene:", 1 },
    { "scene", OPTION_SCENE, "NAME", 0,
      SCENE_NAMES " (default: star if the config's object is a point, or else sunspot)", 0 },
    { "image", OPTION_IMAGE, "FILE", 0,
      "Your own FITS, TIFF or PNG image, centred, one pixel of it to one of the frame", 0 },
    { "dark-sky", OPTION_DARK_SKY, NULL, 0, "Surround the image with darkness, not with its mirror image", 0 },
    { "electrons", OPTION_ELECTRONS, "N", 0,
      "Mean light in a pixel, or all of a star's (default: a sharp peak of 30000, or less where that would saturate)",
      0 },
    { "sky", OPTION_SKY, "N", 0, "Electrons of background in each pixel", 0 },
    { "source-size", OPTION_SOURCE_SIZE, "LAMBDA_D", 0,
      "Make the star a uniform disc of this diameter, as a fibre or a bead is", 0 },
    { "jitter", OPTION_JITTER, "PX", 0, "Move the scene by up to this much each way, anew for each pair", 0 },
    { NULL, 0, NULL, 0, "The wavefront, in nm RMS:", 2 },
    { "rms", OPTION_RMS, "NM", 0, "A random aberration (default: a tenth of a wave, or none with --zernike)", 0 },
    { "zernike", OPTION_ZERNIKE, "J=NM,...", 0,
      "Terms by Noll index or as --order says, or by mode of the config's basis, such as 4=50,7=-20. They add up", 0 },
    { "drift", OPTION_DRIFT, "NM", 0, "The step between pairs, on a closed path so that the file can be looped", 0 },
    { "last-mode", OPTION_LAST_MODE, "J", 0, "The last mode of --rms and --drift (default: the config's)", 0 },
    { "halo", OPTION_HALO, "STREHL", 0,
      "Add the halo of a long exposure behind adaptive optics that reach this Strehl ratio", 0 },
    { "halo-cutoff", OPTION_HALO_CUTOFF, "LAMBDA_D", 0, "The radius of their corrected zone (default: 8)", 0 },
    { NULL, 0, NULL, 0, "The camera, beyond what the config says of it:", 3 },
    { "shift", OPTION_SHIFT, "X,Y", 0, "Each channel's displacement from the one before, in pixels", 0 },
    { "gain", OPTION_GAIN, "G", 0, "Each channel's light over the one before's (default: 1)", 0 },
    { "no-noise", OPTION_NO_NOISE, NULL, 0, "Leave out photon and read noise", 0 },
    { "type", OPTION_TYPE, "TYPE", 0, "uint8, uint16 or float32 (default: uint16, or float32 with --nan-pixels)", 0 },
    { "hot-pixels", OPTION_HOT_PIXELS, "N", 0, "In each channel, in the same places whatever the seed", 0 },
    { "nan-pixels", OPTION_NAN_PIXELS, "N", 0, "In each frame", 0 },
    { "cosmic-rays", OPTION_COSMIC_RAYS, "N", 0, "In each frame; every second one is a short track", 0 },
    { "flaw-electrons", OPTION_FLAW_ELECTRONS, "N", 0,
      "About what a hot or struck pixel gains (default: 30000, or less where that would saturate)", 0 },
    { NULL, 0, NULL, 0, "The output:", 4 },
    { "pairs", OPTION_PAIRS, "N", 0, "How many pairs (default: 1)", 0 },
    { "seed", OPTION_SEED, "N", 0, "Picks the scene, the wavefront and the noise (default: 1)", 0 },
    { "noise-seed", OPTION_NOISE_SEED, "N", 0, "Other noise, jitter and rays, for the same scene and wavefront", 0 },
    { "object", OPTION_OBJECT, NULL, 0, "Add the unblurred scene, a plane a pair, as the extension TRUTH_OBJECT", 0 },
    { "json", OPTION_JSON, NULL, 0, "Print the truth, one line a pair", 0 },
    { 0 },
};

static const char help[] =
    "Write frame pairs of the configured instrument, with a known wavefront.\v"
    "The frames are the primary image of OUT.fits, as pairs x channels x rows x columns, and the "
    "wavefronts are its table TRUTH. The same options give the same frames.\n\n"
    "Examples:\n"
    "  phasediv simulate -c solar.cfg --zernike 4=50,8=-30 pair.fits\n"
    "  phasediv solve -c solar.cfg pair.fits\n\n"
    "  phasediv simulate -c solar.cfg --pairs 100 --drift 10 run.fits\n"
    "  phasediv simulate -c bench.cfg --image target.png --rms 80 --json out.fits\n\n"
    "  # A star behind adaptive optics, on a flawed detector\n"
    "  phasediv simulate -c star.cfg --halo 0.8 --cosmic-rays 3 star.fits\n\n"
    "  # Frames to calibrate with\n"
    "  phasediv simulate -c star.cfg --scene dark --pairs 20 dark.fits\n"
    "  phasediv simulate -c star.cfg --scene flat --pairs 20 flat.fits\n"
    "  phasediv simulate -c star.cfg --rms 40 rest.fits\n"
    "  phasediv simulate -c star.cfg --rms 40 --zernike 6=30 --noise-seed 6 z6.fits";

static const char *const scene_names[] = {
    [PD_SCENE_SUNSPOT] = "sunspot",   [PD_SCENE_GRANULATION] = "granulation",
    [PD_SCENE_GALAXIES] = "galaxies", [PD_SCENE_SATELLITE] = "satellite",
    [PD_SCENE_IMAGE] = "image",       [PD_SCENE_STAR] = "star",
    [SIMULATE_DARK] = "dark",         [SIMULATE_FLAT] = "flat",
};

const char *simulate_scene_name(int scene)
{
    return scene_names[scene];
}

static int parse_scene(const struct argp_state *state, const char *text)
{
    for (int scene = 0; scene <= SIMULATE_FLAT; scene++)
        if (scene != PD_SCENE_IMAGE && strcmp(text, scene_names[scene]) == 0)
            return scene;
    argp_error(state, "--scene is '%s'; expected " SCENE_NAMES " (a file takes --image)", text);
    return SIMULATE_UNCHOSEN;
}

static enum pd_pixel_type parse_type(const struct argp_state *state, const char *text)
{
    if (strcmp(text, "uint8") == 0)
        return PD_PIXEL_U8;
    if (strcmp(text, "uint16") == 0)
        return PD_PIXEL_U16;
    if (strcmp(text, "float32") != 0)
        argp_error(state, "--type is '%s'; expected uint8, uint16 or float32", text);
    return PD_PIXEL_F32;
}

/* Cuts the text up to `separator` off the front of *rest, less the spaces around it. *rest is NULL after the last. */
static char *next_field(char **rest, const char *separator)
{
    char *field = strsep(rest, separator);
    field += strspn(field, " ");
    for (size_t length = strlen(field); length > 0 && field[length - 1] == ' '; length--)
        field[length - 1] = '\0';
    return field;
}

/* The terms wait, joined in one text, since --order may follow them. */
static char *add_terms(const struct argp_state *state, char *earlier, const char *text)
{
    char *all = NULL;
    if (asprintf(&all, "%s%s%s", earlier ? earlier : "", earlier ? "," : "", text) < 0)
        argp_failure(state, COMMAND_EXIT_FAILURE, 0, "out of memory");
    free(earlier);
    return all;
}

static void parse_terms(const struct argp_state *state, char *text, struct simulate_options *options)
{
    while (text) {
        char *term = next_field(&text, ",");
        const char *index = next_field(&term, "=");
        if (!term) {
            argp_error(state, "--zernike has '%s'; expected an index and nm, such as 4=50,7=-20", index);
            return;
        }
        const enum pd_order order = order_chosen();
        const int first = order == PD_ORDER_NOLL ? PD_FIRST_MODE : pd_orders[order].piston;
        const int last = order == PD_ORDER_NOLL ? PD_MAX_MODE : pd_orders[order].last;
        const int noll =
            pd_order_to_noll(order, (int)command_parse_integer(state, "a --zernike index", index, first, last));
        const double nm = command_parse_real(state, "a --zernike value", next_field(&term, ""), -MAX_NM, MAX_NM);
        if (noll >= PD_FIRST_MODE)
            options->terms_nm[noll] += nm / pd_order_scale(order, noll);
        if (noll > options->last_term)
            options->last_term = noll;
    }
}

static void parse_shift(const struct argp_state *state, char *text, struct pd_simulation *simulation)
{
    const char *x = next_field(&text, ",");
    if (!text) {
        argp_error(state, "--shift is '%s'; expected two numbers of pixels, such as 2.5,-1", x);
        return;
    }
    simulation->shift_x_px = command_parse_real(state, "--shift's x", x, -PD_MAX_FRAME_PX, PD_MAX_FRAME_PX);
    simulation->shift_y_px =
        command_parse_real(state, "--shift's y", next_field(&text, ""), -PD_MAX_FRAME_PX, PD_MAX_FRAME_PX);
}

static void finish(const struct argp_state *state, struct simulate_options *options)
{
    struct pd_simulation *simulation = &options->simulation;
    struct pd_scene *scene = &simulation->scene;
    if (!options->output_path)
        argp_error(state, "no output file; name one, such as pairs.fits");
    if (options->image_path && options->scene != SIMULATE_UNCHOSEN)
        argp_error(state, "--scene and --image both give the scene; keep one");
    if (scene->on_dark_sky && !options->image_path)
        argp_error(state, "--dark-sky needs --image");
    if (options->drift_nm > 0 && options->pair_count < 2)
        argp_error(state, "--drift is the step between pairs, so it needs --pairs of 2 or more");
    if (options->scene == SIMULATE_DARK && (options->electrons > 0 || scene->sky_electrons > 0))
        argp_error(state, "a dark has no light; leave out --electrons and --sky, or take --scene flat");
    if (simulation->halo_cutoff_lambda_d > 0 && simulation->halo_strehl == 0)
        argp_error(state, "--halo-cutoff needs --halo");
    if (simulation->flaws.nan_px > 0 && simulation->pixel_type && simulation->pixel_type != PD_PIXEL_F32)
        argp_error(state, "integer pixels cannot be NaN; --nan-pixels needs --type float32");

    scene->seed = options->seed;
    if (options->image_path)
        options->scene = PD_SCENE_IMAGE;
    if (options->noise_seed < 0)
        options->noise_seed = (int64_t)options->seed;
    if (simulation->halo_cutoff_lambda_d == 0)
        simulation->halo_cutoff_lambda_d = PD_DEFAULT_HALO_CUTOFF_LAMBDA_D;
    if (!simulation->pixel_type)
        simulation->pixel_type = simulation->flaws.nan_px > 0 ? PD_PIXEL_F32 : PD_PIXEL_U16;
}

static error_t parse_option(int key, char *arg, struct argp_state *state)
{
    struct simulate_options *options = state->input;
    struct pd_simulation *simulation = &options->simulation;
    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &options->config_path;
        break;
    case OPTION_SCENE:
        options->scene = parse_scene(state, arg);
        break;
    case OPTION_IMAGE:
        options->image_path = arg;
        break;
    case OPTION_DARK_SKY:
        simulation->scene.on_dark_sky = true;
        break;
    case OPTION_ELECTRONS:
        options->electrons = command_parse_real(state, "--electrons", arg, 1e-3, MAX_ELECTRONS);
        break;
    case OPTION_SKY:
        simulation->scene.sky_electrons = command_parse_real(state, "--sky", arg, 0, MAX_ELECTRONS);
        break;
    case OPTION_SOURCE_SIZE:
        simulation->scene.source_lambda_d = command_parse_real(state, "--source-size", arg, 0, PD_MAX_FRAME_PX);
        break;
    case OPTION_JITTER:
        options->jitter_px = command_parse_real(state, "--jitter", arg, 0, PD_MAX_FRAME_PX);
        break;
    case OPTION_RMS:
        options->rms_nm = command_parse_real(state, "--rms", arg, 0, MAX_NM);
        break;
    case OPTION_ZERNIKE:
        state->hook = add_terms(state, state->hook, arg);
        break;
    case OPTION_DRIFT:
        options->drift_nm = command_parse_real(state, "--drift", arg, 0, MAX_NM);
        break;
    case OPTION_LAST_MODE:
        options->last_mode = (int)command_parse_integer(state, "--last-mode", arg, 4, PD_MAX_MODE);
        break;
    case OPTION_HALO:
        simulation->halo_strehl = command_parse_real(state, "--halo", arg, 0.01, 1);
        break;
    case OPTION_HALO_CUTOFF:
        simulation->halo_cutoff_lambda_d = command_parse_real(state, "--halo-cutoff", arg, 1, 64);
        break;
    case OPTION_SHIFT:
        parse_shift(state, arg, simulation);
        break;
    case OPTION_GAIN:
        simulation->gain = command_parse_real(state, "--gain", arg, 0, 1e3);
        break;
    case OPTION_NO_NOISE:
        simulation->noisy = false;
        break;
    case OPTION_TYPE:
        simulation->pixel_type = parse_type(state, arg);
        break;
    case OPTION_HOT_PIXELS:
        simulation->flaws.hot_px = (int)command_parse_integer(state, "--hot-pixels", arg, 0, MAX_FLAWS);
        break;
    case OPTION_NAN_PIXELS:
        simulation->flaws.nan_px = (int)command_parse_integer(state, "--nan-pixels", arg, 0, MAX_FLAWS);
        break;
    case OPTION_COSMIC_RAYS:
        simulation->flaws.cosmic_rays = (int)command_parse_integer(state, "--cosmic-rays", arg, 0, MAX_FLAWS);
        break;
    case OPTION_FLAW_ELECTRONS:
        simulation->flaws.electrons = command_parse_real(state, "--flaw-electrons", arg, 1, MAX_ELECTRONS);
        break;
    case OPTION_PAIRS:
        options->pair_count = (int)command_parse_integer(state, "--pairs", arg, 1, MAX_PAIRS);
        break;
    case OPTION_SEED:
        options->seed = (uint64_t)command_parse_integer(state, "--seed", arg, 0, INT64_MAX);
        break;
    case OPTION_NOISE_SEED:
        options->noise_seed = command_parse_integer(state, "--noise-seed", arg, 0, INT64_MAX);
        break;
    case OPTION_OBJECT:
        options->with_object = true;
        break;
    case OPTION_JSON:
        options->json = true;
        break;
    case ARGP_KEY_ARG:
        if (options->output_path)
            argp_error(state, "one output file is expected, not '%s' and '%s'; a scene to read takes --image",
                       options->output_path, arg);
        options->output_path = arg;
        break;
    case ARGP_KEY_END:
        parse_terms(state, state->hook, options);
        free(state->hook);
        finish(state, options);
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

struct simulate_options simulate_options_parse(int argc, char **argv)
{
    static const struct argp_child children[] = {
        { .argp = &command_config_argp }, { .argp = &command_overwrite_argp }, { .argp = &order_argp }, { 0 }
    };
    static const struct argp parser = { .options = option_table,
                                        .parser = parse_option,
                                        .args_doc = "-c CFG OUT.fits",
                                        .doc = help,
                                        .children = children };
    struct simulate_options options = { .scene = SIMULATE_UNCHOSEN,
                                        .simulation = pd_simulation_default(),
                                        .pair_count = 1,
                                        .seed = 1,
                                        .noise_seed = -1,
                                        .rms_nm = -1 };
    /* Zero marks these as not given. */
    options.simulation.pixel_type = 0;
    options.simulation.halo_cutoff_lambda_d = 0;
    options.simulation.flaws.electrons = 0;
    argp_parse(&parser, argc, argv, 0, NULL, &options);
    return options;
}
