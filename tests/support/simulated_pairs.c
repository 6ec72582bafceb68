/* Renders pairs with the simulator, and keeps them in a set for the calibration fits. */
#include "tests/support/simulated_pairs.h"

struct pd_pair_set simulated;

static void set_up(void)
{
    simulated = (struct pd_pair_set){ .backend = bench_backend() };
}

static void tear_down(void)
{
    pd_pair_set_free(&simulated);
}

TCase *simulated_case(Suite **suite, const char *name)
{
    TCase *tests = bench_case(suite, name);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    return tests;
}

void simulated_use_star(void)
{
    bench.settings.object = PD_OBJECT_POINT;
    bench.settings.frame_px = 64;
    bench.settings.sampling = 2.5;
    bench.settings.electrons_per_count = bench.simulation.electrons_per_count;
    bench.settings.read_noise_electrons = bench.simulation.read_noise_electrons;
    bench_change_scene(PD_SCENE_STAR, 1);
}

void simulated_add(void)
{
    if (!bench.simulator)
        ck_assert_ok(pd_simulator_create(&bench.simulator, &bench.settings, &bench.simulation, &err));
    struct pd_pair pair;
    bench.exposure.noise_seed++;
    ck_assert_ok(pd_simulator_render(bench.simulator, &bench.exposure, &pair, &err));
    ck_assert_ok(pd_pair_set_add(&simulated, &pair, bench.settings.channel_count, &err));
}
