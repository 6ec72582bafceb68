/* The cpu backend between a state's phases and the OTFs: forwards, by one parameter, and back by the adjoint. */
#include "kernels/backends/cpu/cpu.h"
#include "kernels/backends/cpu/lanes.h"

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

/* Begins the transform of a channel's field at one wavelength, times `factor` and `plane` if that is not NULL. */
PD_SHARED void take_pupil(const struct pd_cpu *cpu, struct pd_transform *transform, const pd_complex *field,
                          pd_complex factor, const float *plane)
{
    const size_t grid_px = (size_t)cpu->shape.grid_px, side = (size_t)cpu->shape.pupil_px;
    const struct pd_lines rows = { (int)grid_px, 0 };
    pd_complex *room = pd_transform_room(transform);
    memset(room, 0, PD_STRIP * grid_px * sizeof *room);
    for (size_t first = 0; first < grid_px; first += PD_STRIP) {
        if (first >= side) {
            pd_transform_take_blank(transform, (int)first, rows);
            continue;
        }
        for (size_t x = first; x < first + PD_STRIP; x++) {
            pd_complex *line = room + (x - first) * grid_px;
            if (x >= side) {
                memset(line, 0, side * sizeof *line);
                continue;
            }
#pragma GCC ivdep
            for (size_t y = 0; y < side; y++) {
                const pd_complex value = pd_cpu_get(field + x * side + y);
                pd_cpu_put(line + y, plane ? pd_scale(pd_mul(factor, value), plane[x * side + y]) : value);
            }
        }
        pd_transform_take_strip(transform, -1, (int)first, rows);
    }
}

/* Sums Re(conj(focal) other) over the wavelengths, for the strip of rows from `top` on, with channel 1 as the imaginary
 * part. With the last wavelength, `transform` takes the strip. */
PD_SHARED void add_products(const struct pd_cpu *cpu, struct pd_cpu_work *work, size_t wavelength, size_t top,
                            const pd_complex *other0, const pd_complex *other1)
{
    const size_t grid_px = (size_t)cpu->shape.grid_px, first = (wavelength * grid_px + top) * grid_px;
    const bool is_last = wavelength + 1 == (size_t)cpu->shape.wavelengths;
    const pd_complex *focal0 = cpu->model.focal[0] + first, *focal1 = cpu->model.focal[1] + first;
    pd_complex *so_far = work->image + top * grid_px, *sums = is_last ? pd_transform_room(work->transform) : so_far;
    for (size_t i = 0; i < PD_STRIP * grid_px; i += PD_LANES) {
        const pd_lanes a = PD_LANES_AT(focal0 + i) * PD_LANES_AT(other0 + i);
        const pd_lanes b = PD_LANES_AT(focal1 + i) * PD_LANES_AT(other1 + i);
        const pd_lanes crossed = PD_PICK(b, 0, a, 1);
        pd_lanes products = PD_PICK(a, 0, b, 1) + PD_PICK(crossed, 1, crossed, 0);
        if (wavelength > 0)
            products += PD_LANES_AT(so_far + i);
        PD_LANES_AT(sums + i) = products;
    }
    if (is_last)
        pd_transform_take_strip(work->transform, -1, (int)top, pd_lines_within(cpu->weights.reach_bins));
}

PD_VECTORISED void pd_cpu_form_otfs(struct pd_cpu *cpu, const float *x)
{
    const struct pd_shape *shape = &cpu->shape;
    const struct pd_cpu_model *model = &cpu->model;
    struct pd_cpu_work *work = &cpu->work;
    const size_t grid_px = (size_t)shape->grid_px, side = (size_t)shape->pupil_px, grid = grid_px * grid_px;
    form_fields(cpu, x);
    for (size_t wavelength = 0; wavelength < (size_t)shape->wavelengths; wavelength++) {
        pd_complex *const focals[] = { model->focal[0] + wavelength * grid, model->focal[1] + wavelength * grid };
        for (int channel = 0; channel < PD_CHANNELS; channel++) {
            take_pupil(cpu, work->by_channel[0], model->field[channel] + wavelength * side * side, pd_cx(1, 0), NULL);
            pd_transform_finish(work->by_channel[0], -1, focals[channel], (struct pd_lines){ shape->grid_px, 0 });
            for (int i = 0; 2 * shape->psf_half_px < shape->grid_px && i < (int)grid; i++)
                if (!pd_psf_keeps(shape, i / shape->grid_px) || !pd_psf_keeps(shape, i % shape->grid_px))
                    focals[channel][i] = pd_cx(0, 0);
        }
        for (size_t top = 0; top < grid_px; top += PD_STRIP)
            add_products(cpu, work, wavelength, top, focals[0] + top * grid_px, focals[1] + top * grid_px);
    }
    pd_transform_finish(work->transform, -1, work->spectrum, pd_lines_within(cpu->weights.reach_bins));
}

/* The PSF's derivative is 2 Re(conj(focal) F(factor field plane)). */
PD_VECTORISED void pd_cpu_differentiate_otfs(const struct pd_cpu *cpu, struct pd_cpu_work *work, int parameter)
{
    const struct pd_shape *shape = &cpu->shape;
    const size_t square = (size_t)shape->pupil_px * (size_t)shape->pupil_px, wavelengths = (size_t)shape->wavelengths;
    for (size_t wavelength = 0; wavelength < wavelengths; wavelength++) {
        for (int channel = 0; channel < PD_CHANNELS; channel++)
            take_pupil(cpu, work->by_channel[channel], cpu->model.field[channel] + wavelength * square,
                       pd_scale(pd_field_factor(shape, parameter, channel), 2),
                       cpu->optics->modes + ((size_t)parameter * wavelengths + wavelength) * square);
        for (int top = 0; top < shape->grid_px; top += PD_STRIP) {
            for (int channel = 0; channel < PD_CHANNELS; channel++)
                pd_transform_give_strip(work->by_channel[channel], -1, top, work->strips[channel]);
            add_products(cpu, work, wavelength, (size_t)top, work->strips[0], work->strips[1]);
        }
    }
}

/* With g the gradient by PSF pixel and q the inverse transform of g * focal, the gradient by pupil phase is
 * 2 Re(conj(q) i field). */
PD_SHARED void adjoint_to_plane(struct pd_cpu *cpu, const struct pd_cpu_model *model, int channel, size_t wavelength,
                                float *by_phase)
{
    struct pd_cpu_work *work = &cpu->work;
    const size_t grid_px = (size_t)cpu->shape.grid_px, side = (size_t)cpu->shape.pupil_px;
    pd_complex *room = pd_transform_room(work->transform);
    for (size_t top = 0; top < grid_px; top += PD_STRIP) {
        const pd_complex *focal = model->focal[channel] + (wavelength * grid_px + top) * grid_px;
        const pd_complex *image = work->image + top * grid_px;
        for (size_t i = 0; i < PD_STRIP * grid_px; i += PD_LANES) {
            const pd_lanes both = PD_LANES_AT(image + i);
            PD_LANES_AT(room + i) = PD_LANES_AT(focal + i) * PD_PICK(both, channel, both, channel);
        }
        pd_transform_take_strip(work->transform, +1, (int)top, (struct pd_lines){ (int)side, 0 });
    }
    for (size_t x = 0; x < side; x++) {
        if (x % PD_STRIP == 0)
            pd_transform_give_strip(work->transform, +1, (int)x, room);
        const size_t first = (wavelength * side + x) * side;
        const pd_complex *line = room + x % PD_STRIP * grid_px, *field = model->field[channel] + first;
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
