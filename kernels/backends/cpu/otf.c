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

PD_SHARED void scale_run(const pd_complex *field, pd_complex factor, const float *plane, ptrdiff_t count,
                         pd_complex *restrict run)
{
#pragma omp simd
    for (ptrdiff_t i = 0; i < count; i++) {
        const pd_complex value = pd_cpu_get(field + i);
        pd_cpu_put(run + i, plane ? pd_scale(pd_mul(factor, value), plane[i]) : value);
    }
}

/* Begins the transform of a channel's field at one wavelength, times `factor` and `plane` if that is not NULL. */
PD_SHARED void take_pupil(const struct pd_cpu *cpu, struct pd_transform *transform, const pd_complex *field,
                          pd_complex factor, const float *plane)
{
    const ptrdiff_t grid_px = cpu->shape.grid_px, side = cpu->shape.pupil_px;
    pd_complex *room = pd_transform_room(transform);
    for (int first = 0; first < grid_px; first += PD_STRIP) {
        if (first >= side) {
            pd_transform_take_blank(transform, first);
            continue;
        }
        const ptrdiff_t whole_rows = first + PD_STRIP <= side ? side : 0;
        memset(room + whole_rows * PD_STRIP, 0, (size_t)(grid_px - whole_rows) * PD_STRIP * sizeof *room);
        for (ptrdiff_t x = 0, i = first; x < side; x++, i += side) {
            if (whole_rows)
                scale_run(field + i, factor, plane ? plane + i : NULL, PD_STRIP, room + x * PD_STRIP);
            else
                scale_run(field + i, factor, plane ? plane + i : NULL, side - first, room + x * PD_STRIP);
        }
        pd_transform_take_strip(transform, -1, first);
    }
}

/* Sums Re(conj(focal) other) over the wavelengths, for the strip from `left` on, with channel 1 as the imaginary part.
 * With the last wavelength, `transform` takes the strip. */
PD_SHARED void add_products(const struct pd_cpu *cpu, struct pd_cpu_work *work, size_t wavelength, size_t left,
                            const pd_complex *other0, const pd_complex *other1)
{
    const size_t grid_px = (size_t)cpu->shape.grid_px, first = (wavelength * grid_px + left) * grid_px;
    const bool is_last = wavelength + 1 == (size_t)cpu->shape.wavelengths;
    const pd_complex *focal0 = cpu->model.focal[0] + first, *focal1 = cpu->model.focal[1] + first;
    pd_complex *so_far = work->image + left * grid_px, *sums = is_last ? pd_transform_room(work->transform) : so_far;
    for (size_t i = 0; i < PD_STRIP * grid_px; i += PD_LANES) {
        const pd_lanes a = PD_LANES_AT(focal0 + i) * PD_LANES_AT(other0 + i);
        const pd_lanes b = PD_LANES_AT(focal1 + i) * PD_LANES_AT(other1 + i);
        const pd_lanes crossed = PD_PICK(b, 0, a, 1);
        pd_lanes products = PD_PICK(a, 0, b, 1) + PD_SWAP(crossed);
        if (wavelength > 0)
            products += PD_LANES_AT(so_far + i);
        PD_LANES_AT(sums + i) = products;
    }
    if (is_last)
        pd_transform_take_strip(work->transform, -1, (int)left);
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
            for (int left = 0; left < shape->grid_px; left += PD_STRIP)
                pd_transform_give_strip(work->by_channel[0], -1, left, focals[channel] + (size_t)left * grid_px);
            for (int row = 0; 2 * shape->psf_half_px < shape->grid_px && row < shape->grid_px; row++)
                for (int column = 0; column < shape->grid_px; column++)
                    if (!pd_psf_keeps(shape, row) || !pd_psf_keeps(shape, column))
                        focals[channel][pd_strip_index(shape->grid_px, row, column)] = pd_cx(0, 0);
        }
        for (size_t left = 0; left < grid_px; left += PD_STRIP)
            add_products(cpu, work, wavelength, left, focals[0] + left * grid_px, focals[1] + left * grid_px);
    }
    pd_transform_finish(work->transform, -1, work->spectrum, cpu->kys);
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
        for (int left = 0; left < shape->grid_px; left += PD_STRIP) {
            for (int channel = 0; channel < PD_CHANNELS; channel++)
                pd_transform_give_strip(work->by_channel[channel], -1, left, work->strips[channel]);
            add_products(cpu, work, wavelength, (size_t)left, work->strips[0], work->strips[1]);
        }
    }
}

/* With g the gradient by PSF pixel and q the inverse transform of g * focal, the gradient by pupil phase is
 * 2 Re(conj(q) i field). */
PD_SHARED void phase_run(const pd_complex *const *q, const pd_complex *const *fields, ptrdiff_t in_strip,
                         ptrdiff_t in_pupil, ptrdiff_t count, float *restrict alone, float *restrict both)
{
#pragma omp simd
    for (ptrdiff_t i = 0; i < count; i++) {
        float by_phase[PD_CHANNELS];
        for (int k = 0; k < PD_CHANNELS; k++)
            by_phase[k] = 2 * pd_dot(pd_cpu_get(q[k] + in_strip + i), pd_times_i(pd_cpu_get(fields[k] + in_pupil + i)));
        alone[in_pupil + i] = by_phase[1];
        both[in_pupil + i] = by_phase[0] + by_phase[1];
    }
}

/* Has each channel's transform take g * focal. Later wavelengths find g in `image`. */
PD_SHARED void take_focal_planes(struct pd_cpu *cpu, const struct pd_cpu_model *model, ptrdiff_t wavelength,
                                 struct pd_transform *source, struct pd_transform *const *transforms)
{
    const ptrdiff_t grid_px = cpu->shape.grid_px;
    for (int left = 0; left < grid_px; left += PD_STRIP) {
        pd_complex *by_psfs = cpu->work.image + (cpu->shape.wavelengths > 1 ? left * grid_px : 0);
        if (wavelength == 0)
            pd_transform_give_strip(source, +1, left, by_psfs);
        const pd_complex *focal0 = model->focal[0] + (wavelength * grid_px + left) * grid_px;
        const pd_complex *focal1 = model->focal[1] + (wavelength * grid_px + left) * grid_px;
        pd_complex *room0 = pd_transform_room(transforms[0]), *room1 = pd_transform_room(transforms[1]);
        for (ptrdiff_t i = 0; i < PD_STRIP * grid_px; i += PD_LANES) {
            const pd_lanes both = PD_LANES_AT(by_psfs + i);
            PD_LANES_AT(room0 + i) = PD_LANES_AT(focal0 + i) * PD_PICK(both, 0, both, 0);
            PD_LANES_AT(room1 + i) = PD_LANES_AT(focal1 + i) * PD_PICK(both, 1, both, 1);
        }
        for (int channel = 0; channel < PD_CHANNELS; channel++)
            pd_transform_take_strip(transforms[channel], +1, left);
    }
}

PD_VECTORISED void pd_cpu_adjoint_to_pupil(struct pd_cpu *cpu, const struct pd_cpu_model *model)
{
    struct pd_cpu_work *work = &cpu->work;
    struct pd_transform *const transforms[] = { work->transform, work->by_channel[1] };
    const pd_complex *const q[] = { work->strips[0], work->strips[1] };
    const pd_complex *const fields[] = { model->field[0], model->field[1] };
    const ptrdiff_t side = cpu->shape.pupil_px;
    for (ptrdiff_t wavelength = 0; wavelength < cpu->shape.wavelengths; wavelength++) {
        take_focal_planes(cpu, model, wavelength, work->by_channel[0], transforms);
        for (int first = 0; first < side; first += PD_STRIP) {
            for (int channel = 0; channel < PD_CHANNELS; channel++)
                pd_transform_give_strip(transforms[channel], +1, first, work->strips[channel]);
            for (ptrdiff_t x = 0, i = wavelength * side * side + first; x < side; x++, i += side) {
                if (first + PD_STRIP <= side)
                    phase_run(q, fields, x * PD_STRIP, i, PD_STRIP, cpu->phases[0], cpu->phases[1]);
                else
                    phase_run(q, fields, x * PD_STRIP, i, side - first, cpu->phases[0], cpu->phases[1]);
            }
        }
    }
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
