/* The options of phasediv filter, and which operator takes which. */
#include <float.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "kernels/operators/tone.h"
#include "tools/cli/common/command.h"
#include "tools/cli/filter/parts.h"

const char *const filter_names[] = {
    "invert", "gamma", "sobel", "homomorphic", "census", "dwt", "idwt", "denoise", NULL
};
const char *const filter_window_names[] = {
    [PD_CENSUS_SYMMETRIC] = "symmetric", [PD_CENSUS_DENSE] = "dense", [PD_CENSUS_SPARSE] = "sparse", NULL
};
const char *const filter_wavelet_names[] = { [PD_WAVELET_CDF97] = "cdf97", [PD_WAVELET_CDF53] = "cdf53", NULL };
static const char *const lifting_names[] = {
    [PD_LIFTING_SEPARABLE] = "separable", [PD_LIFTING_NON_SEPARABLE] = "non-separable", NULL
};

enum { FIRST_KEY = 0x100 };
enum { BACKEND = FIRST_KEY, BLACK, WHITE, GAMMA, SIGMA, LOW, HIGH, WINDOW, WAVELET, LEVELS, LIFTING, THRESHOLD };

enum {
    TONE_CURVES = 1 << FILTER_INVERT | 1 << FILTER_GAMMA,
    WAVELETS = 1 << FILTER_DWT | 1 << FILTER_IDWT | 1 << FILTER_DENOISE,
};

static const struct argp_option options[] = {
    { .doc = "invert and gamma:", .group = 1 },
    { "black", BLACK, "VALUE", 0, "The black level (default: each plane's least finite value)", 0 },
    { "white", WHITE, "VALUE", 0, "The white level (default: its greatest)", 0 },
    { "gamma", GAMMA, "G", 0, "For gamma: the exponent is 1/G, so that above 1 brightens (default 2.2)", 0 },
    { .doc = "homomorphic:" },
    { "sigma", SIGMA, "PX", 0, "The Gaussian's width (default: 1/16 of the shorter side)", 0 },
    { "low", LOW, "GAIN", 0, "Of broad shading (default 0.25)", 0 },
    { "high", HIGH, "GAIN", 0, "Of detail (default 1)", 0 },
    { .doc = "census:" },
    { "window", WINDOW, "NAME", 0, "dense (62 bits; the default), symmetric (31) or sparse (30)", 0 },
    { .doc = "dwt, idwt and denoise:" },
    { "wavelet", WAVELET, "NAME", 0, "cdf97 (the default) or cdf53; idwt reads it from the header", 0 },
    { "levels", LEVELS, "N", 0, "How many (default 4); idwt reads it from the header", 0 },
    { "lifting", LIFTING, "NAME", 0, "separable (the default) or non-separable", 0 },
    { "threshold", THRESHOLD, "SIGMAS", 0, "For denoise: drop detail that is weaker (default 1.5)", 0 },
    { .doc = "Every filter:", .group = -1 },
    { "backend", BACKEND, "NAME", 0, "auto (the default), fused, cufft or cpu", 0 },
    { 0 },
};

/* A bit for each filter that takes the option. */
static unsigned filters_taking(int key)
{
    switch (key) {
    case BLACK:
    case WHITE:
        return TONE_CURVES;
    case GAMMA:
        return 1 << FILTER_GAMMA;
    case SIGMA:
    case LOW:
    case HIGH:
        return 1 << FILTER_HOMOMORPHIC;
    case WINDOW:
        return 1 << FILTER_CENSUS;
    case WAVELET:
    case LEVELS:
    case LIFTING:
        return WAVELETS;
    case THRESHOLD:
        return 1 << FILTER_DENOISE;
    default:
        return ~0u;
    }
}

struct parsing {
    struct filter_request *request;
    bool given[THRESHOLD + 1 - FIRST_KEY];
};

int filter_find_name(const char *const *names, const char *name)
{
    for (int i = 0; names[i]; i++)
        if (strcasecmp(names[i], name) == 0)
            return i;
    return -1;
}

static int parse_name(const struct argp_state *state, const char *what, const char *text, const char *const *names)
{
    const int found = filter_find_name(names, text);
    if (found >= 0)
        return found;
    char list[128] = "";
    for (int i = 0; names[i]; i++)
        snprintf(list + strlen(list), sizeof list - strlen(list), "%s%s",
                 !i             ? ""
                 : names[i + 1] ? ", "
                                : " or ",
                 names[i]);
    argp_error(state, "%s is '%s'; expected %s", what, text, list);
    return 0;
}

static void take_argument(const struct argp_state *state, struct filter_request *request, const char *text)
{
    if (state->arg_num == 0)
        request->kind = parse_name(state, "the filter", text, filter_names);
    else if (state->arg_num == 1)
        request->input = text;
    else if (state->arg_num == 2)
        request->output = text;
    else
        argp_error(state, "'%s' is one argument too many; expected NAME IN.fits OUT.fits", text);
}

static void check_complete(const struct argp_state *state, const struct parsing *parsing)
{
    const struct filter_request *request = parsing->request;
    if (!request->output)
        argp_error(state, "expected a filter's name, an input file and an output file");
    for (size_t i = 0; i < sizeof options / sizeof *options; i++)
        if (options[i].key && parsing->given[options[i].key - FIRST_KEY] &&
            !(filters_taking(options[i].key) >> request->kind & 1))
            argp_error(state, "--%s is not an option of %s", options[i].name, filter_names[request->kind]);
    if (request->black >= request->white)
        argp_error(state, "--black is %g and --white is %g; expected white to be higher", request->black,
                   request->white);
    if (request->kind == FILTER_DENOISE && request->wavelet.levels > PD_DENOISE_MAX_LEVELS)
        argp_error(state, "--levels is %d; denoise takes 1 to %d", request->wavelet.levels, PD_DENOISE_MAX_LEVELS);
}

static error_t parse_option(int key, char *arg, struct argp_state *state)
{
    struct parsing *parsing = state->input;
    struct filter_request *request = parsing->request;
    if (key >= FIRST_KEY && key <= THRESHOLD)
        parsing->given[key - FIRST_KEY] = true;
    switch (key) {
    case BACKEND:
        request->backend = arg;
        return 0;
    case BLACK:
        request->black = (float)command_parse_real(state, "--black", arg, -FLT_MAX, FLT_MAX);
        return 0;
    case WHITE:
        request->white = (float)command_parse_real(state, "--white", arg, -FLT_MAX, FLT_MAX);
        return 0;
    case GAMMA:
        request->gamma = (float)command_parse_real(state, "--gamma", arg, PD_MIN_GAMMA, PD_MAX_GAMMA);
        return 0;
    case SIGMA:
        request->flattening.sigma_px =
            (float)command_parse_real(state, "--sigma", arg, PD_HOMOMORPHIC_MIN_SIGMA_PX, PD_HOMOMORPHIC_MAX_SIGMA_PX);
        return 0;
    case LOW:
        request->flattening.low_gain = (float)command_parse_real(state, "--low", arg, 0, PD_HOMOMORPHIC_MAX_GAIN);
        return 0;
    case HIGH:
        request->flattening.high_gain = (float)command_parse_real(state, "--high", arg, 0, PD_HOMOMORPHIC_MAX_GAIN);
        return 0;
    case WINDOW:
        request->window = parse_name(state, "--window", arg, filter_window_names);
        return 0;
    case WAVELET:
        request->wavelet.kind = parse_name(state, "--wavelet", arg, filter_wavelet_names);
        request->names_wavelet = true;
        return 0;
    case LEVELS:
        request->wavelet.levels = (int)command_parse_integer(state, "--levels", arg, 1, PD_WAVELET_MAX_LEVELS);
        request->names_levels = true;
        return 0;
    case LIFTING:
        request->wavelet.scheme = parse_name(state, "--lifting", arg, lifting_names);
        return 0;
    case THRESHOLD:
        request->threshold_sigmas = (float)command_parse_real(state, "--threshold", arg, 0, 10);
        return 0;
    case ARGP_KEY_ARG:
        take_argument(state, request, arg);
        return 0;
    case ARGP_KEY_END:
        check_complete(state, parsing);
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

void filter_parse(struct filter_request *request, int argc, char **argv)
{
    static const struct argp_child children[] = { { .argp = &command_overwrite_argp }, { 0 } };
    static const struct argp argp = {
        .options = options,
        .children = children,
        .parser = parse_option,
        .args_doc = "NAME IN.fits OUT.fits",
        .doc =
            "Runs one image operator on each plane of a FITS file or TIFF. NAME is:\n\n"
            "  invert       black for white\n"
            "  gamma        a power curve from black to white\n"
            "  sobel        the magnitude of the gradient\n"
            "  homomorphic  flattens vignetting and limb darkening\n"
            "  census       each pixel's comparisons in a 9 x 7 window, as an integer\n"
            "  dwt, idwt    the wavelet transform, and its inverse\n"
            "  denoise      wavelet shrinkage, for white noise\v"
            "The output has the input's shape and header, and is float32 except for census. A plane may have as many "
            "pixels as 8192 x 8192.\n\n"
            "Examples:\n"
            "  phasediv filter sobel sun.fits edges.fits\n"
            "  phasediv filter homomorphic --sigma 40 --low 0 sun.fits flat.fits\n"
            "  phasediv filter dwt --wavelet cdf53 --levels 2 sun.fits bands.fits\n"
            "  phasediv filter idwt bands.fits again.fits",
    };
    *request = (struct filter_request){
        .backend = "auto",
        .black = NAN,
        .white = NAN,
        .gamma = 2.2f,
        .flattening = PD_HOMOMORPHIC_DEFAULTS,
        .window = PD_CENSUS_DENSE,
        .wavelet = { .kind = PD_WAVELET_CDF97, .levels = PD_DENOISE_DEFAULT_LEVELS },
        .threshold_sigmas = PD_DENOISE_DEFAULT_SIGMAS,
    };
    struct parsing parsing = { .request = request };
    argp_parse(&argp, argc, argv, 0, NULL, &parsing);
}
