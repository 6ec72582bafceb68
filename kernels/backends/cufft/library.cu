/* Finds cuFFT's four functions with dlopen, once for the process. */
#include "kernels/backends/cufft/library.cuh"

#include <dlfcn.h>
#include <type_traits>

namespace pd
{
namespace
{

struct Library {
    decltype(&cufftPlanMany) plan_many = nullptr;
    decltype(&cufftSetStream) set_stream = nullptr;
    decltype(&cufftExecC2C) execute = nullptr;
    decltype(&cufftDestroy) destroy = nullptr;
    pd_error failure = {};

    Library()
    {
        char name[32];
        snprintf(name, sizeof name, "libcufft.so.%d", CUFFT_VER_MAJOR);
        void *handle = dlopen(name, RTLD_NOW | RTLD_LOCAL);
        const auto find = [&](auto &function, const char *symbol) {
            return (function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(dlsym(handle, symbol)));
        };
        if (!handle || !find(plan_many, "cufftPlanMany") || !find(set_stream, "cufftSetStream") ||
            !find(execute, "cufftExecC2C") || !find(destroy, "cufftDestroy"))
            pd_fail(&failure, PD_ERR_DEVICE, "cuFFT cannot be loaded: %s", dlerror());
    }
};

const Library &library()
{
    static const Library opened;
    return opened;
}

pd_status check(cufftResult result, const char *step, pd_error *err)
{
    if (result == CUFFT_SUCCESS)
        return PD_OK;
    cudaGetLastError(); /* as pd::report */
    return pd_fail(err, PD_ERR_DEVICE, "cuFFT error %d in %s", int(result), step);
}

} // namespace

pd_status open_cufft(pd_error *err)
{
    const pd_error &failure = library().failure;
    return failure.status == PD_OK ? PD_OK : pd_fail(err, failure.status, "%s", failure.message);
}

pd_status Plan::open(int length, int batch, cudaStream_t stream, pd_error *err)
{
    return open_with_rank(2, length, batch, stream, err);
}

pd_status Plan::open_lines(int length, int batch, cudaStream_t stream, pd_error *err)
{
    return open_with_rank(1, length, batch, stream, err);
}

pd_status Plan::open_with_rank(int rank, int length, int batch, cudaStream_t stream, pd_error *err)
{
    int lengths[2] = { length, length };
    PD_TRY(open_cufft(err));
    PD_TRY(check(library().plan_many(&handle, rank, lengths, nullptr, 1, 0, nullptr, 1, 0, CUFFT_C2C, batch),
                 "planning", err));
    opened = true;
    return check(library().set_stream(handle, stream), "planning", err);
}

Plan::~Plan()
{
    if (opened)
        library().destroy(handle);
}

pd_status Plan::run(const pd_complex *d_in, pd_complex *d_out, int sign, pd_error *err) const
{
    return check(library().execute(handle, reinterpret_cast<cufftComplex *>(const_cast<pd_complex *>(d_in)),
                                   reinterpret_cast<cufftComplex *>(d_out), sign < 0 ? CUFFT_FORWARD : CUFFT_INVERSE),
                 "a transform", err);
}

} // namespace pd
