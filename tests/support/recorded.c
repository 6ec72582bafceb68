#include "tests/support/recorded.h"

struct pd_recording recorded;

static void set_up(void)
{
    recorded = (struct pd_recording){ .backend = bench_backend() };
}

static void tear_down(void)
{
    pd_recording_free(&recorded);
}

TCase *recorded_case(Suite **suite, const char *name)
{
    TCase *tests = bench_case(suite, name);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    return tests;
}

void recorded_use_star(void)
{
    bench.settings.object = PD_OBJECT_POINT;
    bench.settings.frame_px = 64;
    bench.settings.sampling = 2.5;
    bench.settings.electrons_per_count = bench.simulation.electrons_per_count;
    bench.settings.read_noise_electrons = bench.simulation.read_noise_electrons;
    bench_change_scene(PD_SCENE_STAR, 1);
}

void recorded_add(void)
{
    if (!bench.simulator)
        ck_assert_ok(pd_simulator_create(&bench.simulator, &bench.settings, &bench.simulation, &err));
    struct pd_pair pair;
    bench.exposure.noise_seed++;
    ck_assert_ok(pd_simulator_render(bench.simulator, &bench.exposure, &pair, &err));
    ck_assert_ok(pd_recording_add(&recorded, &pair, &err));
}
