/* The channels' transfer functions on the simulator's canvas: pupil, passband, halo and pixels. */
#ifndef PD_SIMULATE_TRANSFER_H
#define PD_SIMULATE_TRANSFER_H

#include "lib/simulate/scene.h"

struct pd_transfer;

/* `settings` must outlive it, but for their images. Destroy it after a failure too. */
enum pd_status pd_transfer_create(struct pd_transfer **transfer, const struct pd_settings *settings,
                                  const struct pd_simulation *simulation, const struct pd_canvas *canvas,
                                  struct pd_error *err);
void pd_transfer_destroy(struct pd_transfer **transfer);

/* Call it before the exposure's first channel. */
void pd_transfer_expose(struct pd_transfer *transfer, const struct pd_simulated_exposure *exposure);
/* Writes that channel's function plus i times the next one's, if there is one. Each is 1 at zero frequency. */
void pd_transfer_compute(struct pd_transfer *transfer, int channel, struct pd_canvas_plane packed);

#endif
