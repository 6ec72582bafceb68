/* What every state of a GPU backend has: its memory and stream, the way in for frames, and the mailbox. */
#pragma once

#include <new>

#include "kernels/backends/cuda/layout.cuh"
#include "phasediv/clock.h"

namespace pd
{

/* Waits until each of the words is from that call, which runs on `stream`, and gives their values. */
pd_status collect_mail(const MailWord *words, int count, unsigned long long call, cudaStream_t stream, float *values,
                       pd_error *err);

/* Maps a caller's memory for the GPU. Each success is undone by one unpin(). Memory that is already pinned must be
 * given with the same length. */
cudaError_t pin(void *memory, size_t bytes);
cudaError_t unpin(void *memory);

class Loader
{
  public:
    Arrays arrays = {};
    cudaStream_t stream = nullptr;
    int multiprocessors = 0;
    bool data_is_current = false; /* the spectra, for these frames and weights */
    unsigned long long call = 0;  /* the number of the latest launch */

    Loader() = default;
    Loader(const Loader &) = delete;
    Loader &operator=(const Loader &) = delete;
    virtual ~Loader();

    /* Zeroed, and freed with this object. */
    template <class T>
    pd_status allocate(T **d_array, size_t count, pd_error *err)
    {
        return take(reinterpret_cast<void **>(d_array), count * sizeof(T), false, err);
    }

    template <class T>
    pd_status upload(T **d_table, const T *table, size_t count, pd_error *err)
    {
        PD_TRY(allocate(d_table, count, err));
        PD_CUDA(cudaMemcpyAsync(*d_table, table, count * sizeof(T), cudaMemcpyHostToDevice, stream));
        PD_CUDA(cudaStreamSynchronize(stream));
        return PD_OK;
    }

    /* Launches a kernel that begins with await_previous_kernel(), so that its launch overlaps that kernel's run. */
    template <class... Parameters, class... Arguments>
    cudaError_t chain(void (*kernel)(Parameters...), dim3 blocks, int threads, size_t dynamic_bytes,
                      Arguments... arguments) const
    {
        cudaLaunchAttribute early = {};
        early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
        early.val.programmaticStreamSerializationAllowed = 1;
        const cudaLaunchConfig_t config = { blocks, dim3(threads), dynamic_bytes,
                                            stream, &early,        has_hopper_code ? 1u : 0u };
        return cudaLaunchKernelEx(&config, kernel, arguments...);
    }

    unsigned long long next_call();
    /* Repairs the pair too, if the regions of interest ask for it. */
    cudaError_t launch_load(const pd_roi *rois);

    /* The operations of pd_backend that any state has; `state` points to a Loader. */
    static void destroy(void *state);
    static size_t bytes_on_device(const void *state);
    static pd_status share_memory(void *state, void *memory, size_t bytes, pd_error *err);
    static const float *listen(void *state, pd_listener listener);
    static pd_status load(void *state, const pd_roi *rois, pd_frame_stats *frame_stats, pd_error *err);
    static pd_status read_frames(void *state, const float **frames, pd_error *err);

  protected:
    bool has_hopper_code = false;
    bool copies_during_launch = false;
    unsigned *copied_parts = nullptr;
    unsigned long long load_call = 0; /* of the pair in arrays.frames */

    /* The mailbox has room for that many words from mail_results on. */
    pd_status open_loader(const pd_shape &shape, pd_detector detector, pd_purpose purpose, int result_words,
                          pd_error *err);
    template <class T>
    pd_status allocate_mapped(T **array, size_t count, pd_error *err)
    {
        return take(reinterpret_cast<void **>(array), count * sizeof(T), true, err);
    }
    size_t frames_bytes() const;
    pd_status allocate_frames(Frames *frames, pd_error *err);

    /* Calls launch(source) for a kernel that loads the pair. Frames that the device cannot reach are copied to where it
     * can. That takes longer than all the rest, so the kernel starts first and takes each part as it comes. If this
     * thread is held up meanwhile, the kernel may have stopped waiting, and runs again under the next `call`. */
    template <class Launch>
    cudaError_t transfer_frames(const pd_roi *rois, Launch launch)
    {
        constexpr int64_t max_copying_ns = 10000000;
        Source source = source_for(rois);
        data_is_current = false;
        load_call = call;
        if (source.copied) {
            const int64_t start_ns = pd_monotonic_ns();
            const cudaError_t status = launch(source);
            copy_frames(rois, source);
            if (status != cudaSuccess || pd_monotonic_ns() - start_ns < max_copying_ns)
                return status;
            source.copied = nullptr;
            load_call = next_call();
        } else {
            copy_frames(rois, source);
        }
        return launch(source);
    }

    /* These wait for the latest call's words, which a kernel on that stream posts. */
    pd_status collect(int first_word, int count, float *values, pd_error *err) const;
    pd_status collect_stats(int parts, bool was_repaired, cudaStream_t poster, pd_frame_stats *frame_stats,
                            pd_error *err) const;

  private:
    struct Block {
        void *memory;
        bool on_host;
    };
    static constexpr int max_blocks = 64;
    Block taken[max_blocks] = {};
    int taken_count = 0;
    size_t taken_device_bytes = 0;

    pd_listener listener = {};
    unsigned char *staged_frames = nullptr;
    unsigned char *shared_memory = nullptr, *d_shared_memory = nullptr;
    size_t shared_bytes = 0;

    pd_status take(void **memory, size_t bytes, bool on_host, pd_error *err);
    pd_status open_transfer(pd_purpose purpose, pd_error *err);
    unsigned char *staged_frame(int channel) const;
    Source source_for(const pd_roi *rois) const;
    cudaError_t launch_repair(const pd_roi *rois) const;
    void copy_frames(const pd_roi *rois, const Source &source);
};

/* The state that a backend's operation was given. */
template <class State>
State &state_as(void *state)
{
    return *static_cast<State *>(static_cast<Loader *>(state));
}

} // namespace pd
