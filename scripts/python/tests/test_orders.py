"""to_order and from_order, against HCIPy's indices and closed forms."""

import math

import hcipy
import numpy as np
import phasediv
import pytest


def test_osa_is_a_permutation_of_noll():
    expected = {hcipy.zernike_to_ansi(*hcipy.noll_to_zernike(mode)): mode for mode in range(2, 497)}
    assert phasediv.to_order(range(2, 497), "osa") == phasediv.to_order(range(2, 497), "ANSI") == expected


@pytest.mark.parametrize(
    ("index", "mode", "norm2"),
    [(2, 2, 4), (4, 4, 3), (5, 6, 6), (6, 5, 6), (7, 8, 8), (9, 11, 5), (11, 9, 8), (26, 20, 12), (37, 79, 13)],
)
def test_a_fringe_term_is_the_mode_s_peak(index, mode, norm2):
    coefficients_nm = phasediv.from_order({1: 99, index: 10}, "fringe", last_mode=91)
    np.testing.assert_allclose(coefficients_nm, 10 / math.sqrt(norm2) * np.eye(90)[mode - 2])
    assert phasediv.to_order(coefficients_nm, "fringe") == pytest.approx({j: 10 * (j == index) for j in range(2, 38)})


@pytest.mark.parametrize(
    ("terms", "order", "words"), [({38: 1}, "fringe", "1 to 37"), ({16: 1}, "fringe", "Z22"), ({}, "wyant", "'osa'")]
)
def test_a_term_that_cannot_be_placed_is_refused(terms, order, words):
    with pytest.raises(phasediv.InputError, match=words):
        phasediv.from_order(terms, order, last_mode=21)
