#include "daemon/phasediv/simulate_options.h"

#include <string.h>

#include "daemon/phasediv/command.h"

#define MAX_PAIRS 1000000
#define MAX_NM 1e6

enum {
    OPTION_SCENE = 0x100,
    OPTION_IMAGE,
    OPTION_DARK_SKY,
    OPTION_ELECTRONS,
    OPTION_JITTER,
    OPTION_RMS,
    OPTION_ZERNIKE,
    OPTION_DRIFT,
    OPTION_LAST_MODE,
    OPTION_SHIFT,
    OPTION_GAIN,
    OPTION_NO_NOISE,
    OPTION_TYPE,
    OPTION_PAIRS,
    OPTION_SEED,
    OPTION_OBJECT,
    OPTION_JSON,
};

static const struct argp_option option_table[] = {
    { NULL, 0, NULL, 0, "The scene:", 1 },
    { "scene", OPTION_SCENE, "NAME", 0, "sunspot (the default), granulation, galaxies or satellite", 0 },
    { "image", OPTION_IMAGE, "FILE", 0, "Your own FITS or PNG image, centred, one pixel of it to one of the frame", 0 },
    { "dark-sky", OPTION_DARK_SKY, NULL, 0, "Surround the image with darkness, not with its mirror image", 0 },
    { "electrons", OPTION_ELECTRONS, "N", 0,
      "Mean light in a pixel (default: a peak of 30000, or less where that would saturate)", 0 },
    { "jitter", OPTION_JITTER, "PX", 0, "Move the scene by up to this much each way, anew for each pair", 0 },
    { NULL, 0, NULL, 0, "The wavefront, in nm RMS:", 2 },
    { "rms", OPTION_RMS, "NM", 0, "A random aberration (default: a tenth of a wave, or none with --zernike)", 0 },
    { "zernike", OPTION_ZERNIKE, "J=NM,...", 0, "Terms by Noll index, such as 4=50,7=-20. They add up", 0 },
    { "drift", OPTION_DRIFT, "NM", 0, "The step between pairs, on a closed path so that the file can be looped", 0 },
    { "last-mode", OPTION_LAST_MODE, "J", 0, "The last mode of --rms and --drift (default: the config's)", 0 },
    { NULL, 0, NULL, 0, "The camera, beyond what the config says of it:", 3 },
    { "shift", OPTION_SHIFT, "X,Y", 0, "Channel 1's displacement in pixels", 0 },
    { "gain", OPTION_GAIN, "G", 0, "Channel 1's light over channel 0's (default: 1)", 0 },
    { "no-noise", OPTION_NO_NOISE, NULL, 0, "Leave out photon and read noise", 0 },
    { "type", OPTION_TYPE, "TYPE", 0, "uint8, uint16 (the default) or float32", 0 },
    { NULL, 0, NULL, 0, "The output:", 4 },
    { "pairs", OPTION_PAIRS, "N", 0, "How many pairs (default: 1)", 0 },
    { "seed", OPTION_SEED, "N", 0, "Picks the scene, the wavefront and the noise (default: 1)", 0 },
    { "object", OPTION_OBJECT, NULL, 0, "Add the unblurred scene, a plane a pair, as the extension TRUTH_OBJECT", 0 },
    { "json", OPTION_JSON, NULL, 0, "Print the truth, one line a pair", 0 },
    { 0 },
};

static const char help[] = "Write frame pairs of the configured instrument, with a known wavefront.\v"
                           "The frames are the primary image of OUT.fits, as pairs x 2 x rows x columns, and the "
                           "wavefronts are its table TRUTH. The same options give the same frames.\n\n"
                           "Examples:\n"
                           "  phasediv simulate -c solar.cfg --zernike 4=50,8=-30 pair.fits\n"
                           "  phasediv solve -c solar.cfg pair.fits\n\n"
                           "  phasediv simulate -c solar.cfg --pairs 100 --drift 10 run.fits\n"
                           "  phasediv simulate -c bench.cfg --image target.png --rms 80 --json out.fits";

static const char *const scene_names[] = {
    [PD_SCENE_SUNSPOT] = "sunspot",
    [PD_SCENE_GRANULATION] = "granulation",
    [PD_SCENE_GALAXIES] = "galaxies",
    [PD_SCENE_SATELLITE] = "satellite",
};

static enum pd_scene_kind parse_scene(const struct argp_state *state, const char *text)
{
    for (size_t kind = 0; kind < sizeof scene_names / sizeof *scene_names; kind++)
        if (strcmp(text, scene_names[kind]) == 0)
            return (enum pd_scene_kind)kind;
    argp_error(state, "--scene is '%s'; expected sunspot, granulation, galaxies or satellite (a file takes --image)",
               text);
    return PD_SCENE_SUNSPOT;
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

static void parse_terms(const struct argp_state *state, char *text, struct simulate_options *options)
{
    while (text) {
        char *term = next_field(&text, ",");
        const char *index = next_field(&term, "=");
        if (!term) {
            argp_error(state, "--zernike has '%s'; expected a Noll index and nm RMS, such as 4=50,7=-20", index);
            return;
        }
        const int noll = (int)command_parse_integer(state, "a --zernike index", index, PD_FIRST_MODE, PD_MAX_MODE);
        options->terms_nm[noll] +=
            command_parse_real(state, "a --zernike value", next_field(&term, ""), -MAX_NM, MAX_NM);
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
    struct pd_scene *scene = &options->simulation.scene;
    if (!options->output_path)
        argp_error(state, "no output file; name one, such as pairs.fits");
    if (options->image_path && options->scene_name)
        argp_error(state, "--scene and --image both give the scene; keep one");
    if (scene->on_dark_sky && !options->image_path)
        argp_error(state, "--dark-sky needs --image");
    if (options->drift_nm > 0 && options->pair_count < 2)
        argp_error(state, "--drift is the step between pairs, so it needs --pairs of 2 or more");

    scene->seed = options->seed;
    if (options->image_path)
        scene->kind = PD_SCENE_IMAGE;
    else
        options->scene_name = scene_names[scene->kind];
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
        simulation->scene.kind = parse_scene(state, arg);
        options->scene_name = arg;
        break;
    case OPTION_IMAGE:
        options->image_path = arg;
        break;
    case OPTION_DARK_SKY:
        simulation->scene.on_dark_sky = true;
        break;
    case OPTION_ELECTRONS:
        simulation->scene.mean_electrons = command_parse_real(state, "--electrons", arg, 1e-3, 1e9);
        break;
    case OPTION_JITTER:
        options->jitter_px = command_parse_real(state, "--jitter", arg, 0, PD_MAX_FRAME_PX);
        break;
    case OPTION_RMS:
        options->rms_nm = command_parse_real(state, "--rms", arg, 0, MAX_NM);
        break;
    case OPTION_ZERNIKE:
        parse_terms(state, arg, options);
        break;
    case OPTION_DRIFT:
        options->drift_nm = command_parse_real(state, "--drift", arg, 0, MAX_NM);
        break;
    case OPTION_LAST_MODE:
        options->last_mode = (int)command_parse_integer(state, "--last-mode", arg, 4, PD_MAX_MODE);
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
    case OPTION_PAIRS:
        options->pair_count = (int)command_parse_integer(state, "--pairs", arg, 1, MAX_PAIRS);
        break;
    case OPTION_SEED:
        options->seed = (uint64_t)command_parse_integer(state, "--seed", arg, 0, INT64_MAX);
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
        finish(state, options);
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

struct simulate_options simulate_options_parse(int argc, char **argv)
{
    static const struct argp_child children[] = { { .argp = &command_config_argp }, { 0 } };
    static const struct argp parser = { .options = option_table,
                                        .parser = parse_option,
                                        .args_doc = "-c CFG OUT.fits",
                                        .doc = help,
                                        .children = children };
    struct simulate_options options = {
        .simulation = pd_simulation_default(), .pair_count = 1, .seed = 1, .rms_nm = -1
    };
    options.simulation.pixel_type = PD_PIXEL_U16;
    argp_parse(&parser, argc, argv, 0, NULL, &options);
    return options;
}
