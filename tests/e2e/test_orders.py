"""--order, and references in other orders than Noll's."""

import json
import math
import subprocess

import fitsfile
import numpy as np
from calibration_case import star_config
from command_case import PHASEDIV, CommandCase
from daemon_case import PATIENCE_S, DaemonCase

NOLL_NM = {4: 20, 5: -30, 6: 15, 8: 25, 11: -10}
OSA_NM = {4: 20, 3: -30, 5: 15, 8: 25, 12: -10}
FRINGE_NM = {4: 20 * 3**0.5, 6: -30 * 6**0.5, 5: 15 * 6**0.5, 7: 25 * 8**0.5, 9: -10 * 5**0.5}


def typed(terms):
    return ",".join(f"{index}={nm}" for index, nm in terms.items())


class Orders(CommandCase):
    def setUp(self):
        super().setUp()
        self.write("sensor.cfg", star_config())
        (self.truth,) = self.simulate("a.fits", "--zernike", typed(NOLL_NM))

    def test_one_wavefront_is_given_and_shown_in_each_order(self):
        (plain,) = self.solve("a.fits")
        self.assertIsNone(plain["zernike"])
        for order, terms, indices in (("osa", OSA_NM, [*range(1, 10), 12]), ("fringe", FRINGE_NM, [*range(2, 12)])):
            (truth,) = self.simulate("b.fits", "--zernike", typed(terms), "--order", order)
            np.testing.assert_allclose(truth["coefficients_nm"], self.truth["coefficients_nm"], atol=1e-6)
            (result,) = self.solve("a.fits", "--order", order)
            self.assertEqual(result["coefficients_nm"], plain["coefficients_nm"])
            for shown, tolerance_nm in ((truth["zernike"], 1e-4), (result["zernike"], 2)):
                self.assertEqual((shown["order"], shown["indices"]), (order, indices))
                expected_nm = [terms.get(index, 0) for index in indices]
                np.testing.assert_allclose(shown["coefficients_nm"], expected_nm, atol=tolerance_nm)
        self.assertAlmostEqual(result["zernike"]["sigma_nm"][7], plain["sigma_nm"][9] * 5**0.5, 5)
        table = self.succeeds("solve", "-c", "sensor.cfg", "a.fits", "--order=Fringe").stdout
        self.assertRegex(table, r"(?s)Fringe order +nm peak.*\n  Z9 +spherical +-2[123]\.")

    def test_modes_outside_the_fringe_set_are_summed(self):
        (truth,) = self.simulate("b.fits", "--last-mode=28", "--rms=50", "--order=fringe")
        self.assertAlmostEqual(truth["zernike"]["rest_rms_nm"], math.hypot(*truth["coefficients_nm"][25:27]), 4)

    def test_a_reference_in_any_order_takes_the_wavefront_off(self):
        listed = fitsfile.Image((16,), [FRINGE_NM.get(index, 0) for index in range(1, 17)])
        self.write("fringe.fits", fitsfile.primary(listed))
        for keys in (
            'reference_file = "fringe.fits"; reference_order = "fringe";',
            f'reference_nm = {tuple(OSA_NM.items())}; reference_order = "osa";',
        ):
            (result,) = self.solve("a.fits", config=self.write("b.cfg", star_config() + f"output = {{ {keys} }};"))
            np.testing.assert_allclose(result["output"]["values"], 0, atol=1)

    def test_mistakes_are_named(self):
        self.assert_refused(["solve", "-c", "sensor.cfg", "a.fits", "--order=zemax"], "osa, ansi or fringe", status=2)
        simulate = ["simulate", "-c", "sensor.cfg", "b.fits", "--order=fringe", "--zernike=38=1"]
        self.assert_refused(simulate, "1 to 37", status=2)


class FromTheDaemon(DaemonCase):
    def test_replay_and_watch_take_an_order(self):
        self.configure("", star_config())
        self.simulate("a.fits", "--zernike", typed(NOLL_NM))
        self.start_daemon()
        options = ["--json", "--order=osa", *self.place]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        watch = self.spawn(PHASEDIV, "watch", "--count=1", f"--timeout={PATIENCE_S}", *options, **pipes)
        self.assertIn("no frames", watch.stderr.readline())
        (replayed,) = self.json_lines("replay", "-c", "sensor.cfg", "a.fits", *options)
        watched = json.loads(watch.communicate(timeout=PATIENCE_S)[0])
        self.assertEqual(watched["zernike"], replayed["zernike"])
        shown = dict(zip(watched["zernike"]["indices"], watched["zernike"]["coefficients_nm"], strict=True))
        self.assertAlmostEqual(shown[3], OSA_NM[3], delta=1)
