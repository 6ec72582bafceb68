/* Finds a backend by name; "auto" is fused where a GPU answers, and otherwise cpu. */
#include "kernels/backends/choose.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/backends/backend.h"

#define UNUSED_GPU "this machine's NVIDIA GPU cannot be used, so the slower cpu backend runs: "
#define NO_CUDA "this build has no CUDA; install the CUDA toolkit, 12.1 or later, and build again"
#define NO_FFTW "this build has no FFTW; build without FFTW=0"

#if PD_HAVE_CUDA
#define WITH_CUDA(backend) (backend)
#else
#define WITH_CUDA(backend) NULL
#endif
#if PD_HAVE_FFTW
#define WITH_FFTW(backend) (backend)
#else
#define WITH_FFTW(backend) NULL
#endif

static const struct entry {
    const char *name, *absence;
    const struct pd_backend *backend; /* NULL if this build left it out */
} entries[] = {
    { "fused", NO_CUDA, WITH_CUDA(&pd_backend_fused) },
    { "cufft", NO_CUDA, WITH_CUDA(&pd_backend_cufft) },
    { "cpu", NO_FFTW, WITH_FFTW(&pd_backend_cpu) },
};

static const struct entry *entry_named(const char *name)
{
    for (const struct entry *entry = entries; entry < entries + sizeof entries / sizeof *entries; entry++)
        if (strcmp(entry->name, name) == 0)
            return entry;
    return NULL;
}

/* The file holds a PCI device's vendor and, after "bc", its class, of which 03 is a display or 3D controller. */
static bool is_nvidia_gpu(const char *modalias_path)
{
    char alias[128];
    FILE *file = fopen(modalias_path, "re");
    if (!file)
        return false;
    const bool is = fgets(alias, sizeof alias, file) && strstr(alias, "pci:v000010DE") && strstr(alias, "bc03");
    fclose(file);
    return is;
}

/* Without CUDA, which may be what is missing. A GPU that the user has hidden from CUDA does not count. */
static bool machine_has_gpu(void)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && (visible[0] == '\0' || visible[0] == '-'))
        return false;
    /* A container, a Jetson and Windows' subsystem show no bus, but have these. */
    glob_t found;
    bool has = glob("{/dev/nvidia[0-9]*,/dev/nvgpu,/usr/lib/wsl/lib/libcuda.so.1}", GLOB_BRACE, NULL, &found) == 0;
    globfree(&found);
    if (glob("/sys/bus/pci/devices/*/modalias", 0, NULL, &found) == 0)
        for (size_t i = 0; !has && i < found.gl_pathc; i++)
            has = is_nvidia_gpu(found.gl_pathv[i]);
    globfree(&found);
    return has;
}

static enum pd_status probe(const struct entry *entry, const struct pd_backend **backend, char *device,
                            size_t device_bytes, struct pd_error *cause)
{
    if (!entry->backend)
        return pd_fail(cause, PD_ERR_DEVICE, "%s", entry->absence);
    PD_TRY(entry->backend->probe(device, device_bytes, cause));
    *backend = entry->backend;
    return PD_OK;
}

enum pd_status pd_backend_find(const char *requested, const struct pd_backend **backend, char *reason,
                               size_t reason_bytes, struct pd_error *err)
{
    const bool is_auto = !requested || strcmp(requested, "auto") == 0;
    const struct entry *wanted = entry_named(is_auto ? "fused" : requested);
    if (!wanted)
        return pd_fail(err, PD_ERR_CONFIG, "unknown backend '%s'; expected auto, fused, cufft or cpu", requested);
    struct pd_error cause = { 0 }, no_cpu = { 0 };
    if (probe(wanted, backend, reason, reason_bytes, &cause) == PD_OK)
        return PD_OK;
    if (!is_auto)
        return pd_fail(err, PD_ERR_DEVICE, "backend %s cannot run: %s", wanted->name, cause.message);
    if (probe(entry_named("cpu"), backend, reason, reason_bytes, &no_cpu) != PD_OK)
        return pd_fail(err, PD_ERR_DEVICE, "backend fused cannot run: %s; backend cpu cannot run: %s", cause.message,
                       no_cpu.message);
    if (machine_has_gpu())
        snprintf(reason, reason_bytes, UNUSED_GPU "%.180s", cause.message);
    else
        snprintf(reason, reason_bytes, "no NVIDIA GPU is visible");
    return PD_OK;
}

enum pd_status pd_backend_choose(const char *requested, struct pd_backend_choice *choice, struct pd_error *err)
{
    const struct pd_backend *backend = NULL;
    PD_TRY(pd_backend_find(requested, &backend, choice->reason, sizeof choice->reason, err));
    choice->name = backend ? backend->name : NULL;
    return PD_OK;
}

const char *pd_backend_warning(const struct pd_backend_choice *choice)
{
    return strncmp(choice->reason, UNUSED_GPU, strlen(UNUSED_GPU)) == 0 ? choice->reason : NULL;
}
