/* The cpu backend between a state's phases and the OTFs: forwards, by one parameter, and back by the adjoint. */
#include "kernels/backends/cpu/cpu.h"

/* Four modes a pass, since memory brings several streams sooner than one. */
PD_SHARED void sum_modes(const struct pd_cpu *cpu, const float *x, int first, int end, float *restrict phase_rad)
{
    const size_t samples = (size_t)pd_pupil_samples(&cpu->shape);
    memset(phase_rad, 0, samples * sizeof *phase_rad);
    while (end > first && x[end - 1] == 0)
        end--;
    for (int parameter = first; parameter < end; parameter += 4) {
        const float *modes[4];
        float amounts[4];
        for (int k = 0; k < 4; k++) {
            modes[k] = cpu->optics->modes + (size_t)(parameter + k < end ? parameter + k : parameter) * samples;
            amounts[k] = parameter + k < end ? x[parameter + k] : 0;
        }
        for (size_t i = 0; i < samples; i++)
            phase_rad[i] += (amounts[0] * modes[0][i] + amounts[1] * modes[1][i]) +
                            (amounts[2] * modes[2][i] + amounts[3] * modes[3][i]);
    }
}

PD_VECTORISED static void form_fields(struct pd_cpu *cpu, const float *x)
{
    const struct pd_optics *optics = cpu->optics;
    const size_t samples = (size_t)pd_pupil_samples(&cpu->shape);
    const int tilt = cpu->shape.tilt_index;
    sum_modes(cpu, x, tilt, tilt + 2, cpu->phases[0]);
    sum_modes(cpu, x, tilt + 2, cpu->shape.parameters, cpu->phases[1]);
    for (size_t channel = 0; channel < PD_CHANNELS; channel++) {
        for (size_t i = 0; i < samples; i++) {
            const float phase_rad =
                optics->diversity_rad[channel * samples + i] + (channel ? cpu->phases[0][i] : 0) + cpu->phases[1][i];
            cpu->model.field[channel][i] =
                optics->amplitude[i] == 0 ? pd_cx(0, 0)
                                          : pd_scale(pd_cx(cosf(phase_rad), sinf(phase_rad)), optics->amplitude[i]);
        }
    }
}

static void transform_pupil(const struct pd_cpu *cpu, struct pd_cpu_work *work, pd_complex *focal)
{
    pd_transform_to_image(work->transform, -1, work->pupil_plane, (struct pd_lines){ cpu->shape.pupil_px, 0 }, focal);
}

/* Gives `image` Re(conj(focal) other) of one wavelength, with channel 1 as the imaginary part. Those after the first
 * are added. */
PD_SHARED void add_products(const struct pd_cpu *cpu, size_t wavelength, const pd_complex *other0,
                            const pd_complex *other1, pd_complex *restrict image)
{
    const size_t grid = (size_t)cpu->shape.grid_px * (size_t)cpu->shape.grid_px;
    const pd_complex *focal0 = cpu->model.focal[0] + wavelength * grid;
    const pd_complex *focal1 = cpu->model.focal[1] + wavelength * grid;
    for (size_t i = 0; i < grid; i++) {
        const pd_complex products = pd_cx(pd_dot(pd_cpu_get(focal0 + i), pd_cpu_get(other0 + i)),
                                          pd_dot(pd_cpu_get(focal1 + i), pd_cpu_get(other1 + i)));
        pd_cpu_put(image + i, wavelength > 0 ? pd_add(pd_cpu_get(image + i), products) : products);
    }
}

static void transform_psfs(const struct pd_cpu *cpu, struct pd_cpu_work *work)
{
    pd_transform_from_image(work->transform, -1, work->image, work->spectrum, pd_lines_within(cpu->weights.reach_bins));
}

PD_VECTORISED void pd_cpu_form_otfs(struct pd_cpu *cpu, const float *x)
{
    const struct pd_shape *shape = &cpu->shape;
    const struct pd_cpu_model *model = &cpu->model;
    struct pd_cpu_work *work = &cpu->work;
    const size_t grid_px = (size_t)shape->grid_px, side = (size_t)shape->pupil_px, grid = grid_px * grid_px;
    form_fields(cpu, x);
    for (size_t wavelength = 0; wavelength < (size_t)shape->wavelengths; wavelength++) {
        for (int channel = 0; channel < PD_CHANNELS; channel++) {
            pd_complex *focal = model->focal[channel] + wavelength * grid;
            for (size_t line = 0; line < side; line++)
                memcpy(&work->pupil_plane[line * grid_px], &model->field[channel][(wavelength * side + line) * side],
                       side * sizeof(pd_complex));
            transform_pupil(cpu, work, focal);
            for (int i = 0; 2 * shape->psf_half_px < shape->grid_px && i < (int)grid; i++)
                if (!pd_psf_keeps(shape, i / shape->grid_px) || !pd_psf_keeps(shape, i % shape->grid_px))
                    focal[i] = pd_cx(0, 0);
        }
        add_products(cpu, wavelength, model->focal[0] + wavelength * grid, model->focal[1] + wavelength * grid,
                     work->image);
    }
    transform_psfs(cpu, work);
}

/* The PSF's derivative is 2 Re(conj(focal) F(factor field plane)). */
PD_VECTORISED void pd_cpu_differentiate_otfs(const struct pd_cpu *cpu, struct pd_cpu_work *work, int parameter)
{
    const struct pd_shape *shape = &cpu->shape;
    const size_t grid_px = (size_t)shape->grid_px, side = (size_t)shape->pupil_px;
    for (size_t wavelength = 0; wavelength < (size_t)shape->wavelengths; wavelength++) {
        const float *mode =
            cpu->optics->modes + ((size_t)parameter * (size_t)shape->wavelengths + wavelength) * side * side;
        for (int channel = 0; channel < PD_CHANNELS; channel++) {
            const pd_complex factor = pd_scale(pd_field_factor(shape, parameter, channel), 2);
            const pd_complex *field = cpu->model.field[channel] + wavelength * side * side;
            pd_complex *plane = work->pupil_plane;
            for (size_t x = 0; x < side; x++)
#pragma GCC ivdep
                for (size_t y = 0; y < side; y++)
                    pd_cpu_put(plane + x * grid_px + y,
                               pd_scale(pd_mul(factor, pd_cpu_get(field + x * side + y)), mode[x * side + y]));
            transform_pupil(cpu, work, work->changes[channel]);
        }
        add_products(cpu, wavelength, work->changes[0], work->changes[1], work->image);
    }
    transform_psfs(cpu, work);
}

/* With g the gradient by PSF pixel and q the inverse transform of g * focal, the gradient by pupil phase is
 * 2 Re(conj(q) i field). */
PD_SHARED void adjoint_to_plane(struct pd_cpu *cpu, const struct pd_cpu_model *model, int channel, size_t wavelength,
                                float *by_phase)
{
    struct pd_cpu_work *work = &cpu->work;
    const size_t grid_px = (size_t)cpu->shape.grid_px, side = (size_t)cpu->shape.pupil_px;
    const struct pd_lines lines = { (int)side, 0 };
    pd_complex *room = pd_transform_room(work->transform);
    for (size_t top = 0; top < grid_px; top += PD_STRIP) {
        const pd_complex *focal = model->focal[channel] + (wavelength * grid_px + top) * grid_px;
        const pd_complex *image = work->image + top * grid_px;
#pragma GCC ivdep
        for (size_t i = 0; i < PD_STRIP * grid_px; i++)
            pd_cpu_put(room + i, pd_scale(pd_cpu_get(focal + i), channel ? image[i].im : image[i].re));
        pd_transform_take_strip(work->transform, +1, (int)top, lines);
    }
    pd_transform_finish(work->transform, +1, work->spectrum, lines);
    for (size_t x = 0; x < side; x++) {
        const size_t first = (wavelength * side + x) * side;
        const pd_complex *line = work->spectrum + x * grid_px, *field = model->field[channel] + first;
#pragma GCC ivdep
        for (size_t y = 0; y < side; y++)
            by_phase[first + y] = 2 * pd_dot(pd_cpu_get(line + y), pd_times_i(pd_cpu_get(field + y)));
    }
}

PD_VECTORISED void pd_cpu_adjoint_to_pupil(struct pd_cpu *cpu, const struct pd_cpu_model *model)
{
    float *alone = cpu->phases[0], *both = cpu->phases[1];
    for (size_t wavelength = 0; wavelength < (size_t)cpu->shape.wavelengths; wavelength++) {
        adjoint_to_plane(cpu, model, 0, wavelength, both);
        adjoint_to_plane(cpu, model, 1, wavelength, alone);
    }
    for (int i = 0, samples = pd_pupil_samples(&cpu->shape); i < samples; i++)
        both[i] += alone[i];
}

PD_VECTORISED void pd_cpu_project_on_modes(const struct pd_cpu *cpu, int parameters, struct pd_gradient *gradient)
{
    const size_t samples = (size_t)pd_pupil_samples(&cpu->shape), side = (size_t)cpu->shape.pupil_px;
    const size_t run = 16 * side; /* is short enough for sums in single precision */
    for (int parameter = cpu->shape.tilt_index; parameter < parameters; parameter++) {
        const float *mode = cpu->optics->modes + (size_t)parameter * samples;
        const float *by_phase = cpu->phases[pd_parameter_moves_channel(&cpu->shape, parameter, 0)];
        double total = 0;
        for (size_t first = 0; first < samples; first += run) {
            const size_t end = first + run < samples ? first + run : samples;
            float sum = 0;
#pragma omp simd reduction(+ : sum)
            for (size_t i = first; i < end; i++)
                sum += mode[i] * by_phase[i];
            total += sum;
        }
        gradient->values[parameter] = (float)total;
    }
}
