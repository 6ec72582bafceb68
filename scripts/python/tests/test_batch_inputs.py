"""What phasediv-batch takes as input, and what it refuses before any cluster starts."""

import gzip
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import programs
import pytest
from astropy.io import fits
from batch_support import run_here

import phasediv
from phasediv.batch import channels, cluster, inputs
from phasediv.batch.inputs import Input, named_files


def plain(*names):
    return [Input(Path("/data", name), None) for name in names]


def test_a_folder_without_fits_files_gives_its_tiffs(tmp_path):
    for name in ("z10.tif", "z9.TIFF", "notes.txt", "old/a.fits", "old/a.tif"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [each.path.name for each in inputs.find([tmp_path], True, [])] == ["a.fits", "z9.TIFF", "z10.tif"]


def test_a_folder_gives_only_frames_and_each_file_once(tmp_path, simulation, config):
    for name in ("run10.fits", "run9.FIT", "sub/run1.fts", "._run9.fits", "notes.txt", "rec.fits.part", "dark.fits"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        fits.writeto(tmp_path / name, np.zeros((2, 2)))
    (tmp_path / "run11.gz").write_bytes(gzip.compress((tmp_path / "run10.fits").read_bytes()))
    (tmp_path / "log.gz").write_bytes(gzip.compress(b"text"))
    (tmp_path / "same.fits").symlink_to("run10.fits")
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    programs.run_phasediv("solve", "-c", config, simulation.path, "--restored", tmp_path / "sharp.fits")

    def found(named, recursive):
        return [
            str(each.path.relative_to(tmp_path)) for each in inputs.find(named, recursive, [tmp_path / "dark.fits"])
        ]

    assert found([tmp_path], False) == ["run9.FIT", "run10.fits", "run11.gz"]
    assert found([tmp_path], True) == ["run9.FIT", "run10.fits", "run11.gz", "sub/run1.fts"]
    assert found([tmp_path / "notes.txt", *sorted(tmp_path.glob("[a-z]*.fits"))], False) == ["notes.txt", "run10.fits"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_files_of_a_config_are_those_that_the_program_reads(tmp_path, encoding):
    names = ['a "b" #1.fits', "x//é.fits"]
    (tmp_path / "x").mkdir()
    for name in names:
        fits.writeto(tmp_path / name, np.ones((programs.SIZE, programs.SIZE), np.float32))
    keys = """/* flat_file = "no.fits"; */ dark_file: "\\x61 \\"b\\" " # it's "split\r"#1.fits";
              // bad_pixel_file = "no.fits";\r\n flat_file =\n "x//é.fits";"""
    config = tmp_path / "sensor.cfg"
    config.write_bytes(programs.CONFIG.replace("= 0.0; }", f"= 0.0; {keys} }}").encode(encoding))
    report = programs.run_phasediv("check", "-c", config)
    assert all(f"from {tmp_path}/{name}," in report for name in names)
    assert named_files(config, config.read_bytes()) == [tmp_path / name for name in names]


@pytest.mark.parametrize("names", [("a_Defocus.fits", "a_Focus.fits"), ("cam0/a.fits", "cam1/a.fits")])
def test_names_of_channels_need_an_order(names):
    with pytest.raises(phasediv.InputError, match="--channels"):
        channels.one_by_one(plain("b.fits", *names), is_stated=False)
    assert len(channels.one_by_one(plain(*names), is_stated=True)) == 2


def test_two_cubes_need_an_order_unless_they_have_a_channel_axis(tmp_path):
    found = [Input(tmp_path / name, None) for name in ("march1.fits", "march2.fits")]
    for each in found:
        fits.writeto(each.path, np.zeros((4, 2, 8, 8)))
    assert len(channels.one_by_one(found, is_stated=False)) == 2
    for each in found:
        fits.writeto(each.path, np.zeros((4, 8, 8)), overwrite=True)
    with pytest.raises(phasediv.InputError, match="both cubes"):
        channels.one_by_one(found, is_stated=False)


def test_partners_are_found_by_name_and_folder():
    found = plain("n1/b/x.fits", "n1/a/x.fits", "n2/a/x.fits", "n2/b/x.fits", "n2/a/y.fits", "n2/z.fits")
    sources = channels.by_name(found, ["a/*.fits", "b/*.fits"])
    assert [([str(path)[6:] for path in each.paths], each.fault) for each in sources] == [
        (["n1/a/x.fits", "n1/b/x.fits"], ""),
        (["n2/a/x.fits", "n2/b/x.fits"], ""),
        (["n2/a/y.fits"], "its partner b/y.fits is missing"),
        (["n2/z.fits"], "its name fits neither a/*.fits nor b/*.fits"),
    ]
    with pytest.raises(phasediv.InputError, match="fits both"):
        channels.by_name(plain("1focus.fits", "1defocus.fits"), ["*focus.fits", "*defocus.fits"])


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("in.fits -c good.cfg -o in.fits", 1, "did not write it"),
        (". -c good.cfg -o link.fits", 1, "did not write it"),
        ("in.fits -c good.cfg -o photo.fits", 1, "photo.png exists"),
        ("in.fits -c good.cfg -o no/out.fits", 1, "no folder"),
        ("in.fits -c good.cfg -o out.fits.gz", 2, "uncompressed"),
        ("in.fits -o out.fits", 1, "-c CFG"),
        ("in.fits -c no.cfg -o out.fits", 1, "no.cfg"),
        ("in.fits -c bad.cfg -o out.fits", 1, "bad.cfg:1"),
        ("in.fits -c good.cfg -o out.fits --backend=abacus", 1, "abacus"),
        ("in.fits -c good.cfg -o out.fits --program=./none", 1, "cannot run"),
        ("in.fits no.fits -c good.cfg -o out.fits", 1, "no.fits: No such file"),
        ("empty -c good.cfg -o out.fits", 1, "found no FITS file"),
        ("in.fits -c good.cfg -o out.fits --channels a.fits b.fits", 2, "exactly one *"),
        ("in.fits -c good.cfg -o out.fits --channels a*.fits b*.fits", 1, "no two files"),
        ("in.fits -c good.cfg -o out.fits --workers=0", 2, "whole number"),
        ("in.fits -c good.cfg -o out.fits --workers=2 --scheduler=x", 2, "local cluster"),
    ],
)
def test_mistakes_are_refused_and_nothing_is_lost(capsys, tmp_path, monkeypatch, simulation, arguments, status, cause):
    monkeypatch.chdir(tmp_path)
    contents = {
        "in.fits": simulation.path.read_bytes(),
        "good.cfg": programs.CONFIG.encode(),
        "bad.cfg": b"optiks = {};",
        "photo.png": b"\x89PNG",
    }
    for name, content in contents.items():
        Path(name).write_bytes(content)
    Path("link.fits").symlink_to("in.fits")
    Path("empty").mkdir()
    done = run_here(capsys, *arguments.split())
    assert done.status == status and cause in done.errors
    assert all(Path(name).read_bytes() == content for name, content in contents.items())
    assert not Path("out.fits").exists()


def test_without_the_extra_it_tells_its_version_and_what_to_install():
    script = "import sys; sys.modules['distributed'] = None; from phasediv.batch.cli import main; sys.exit(main())"

    def run(*arguments):
        return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)

    assert run("--version").stdout == f"phasediv-batch {phasediv.__version__}\n"
    done = run("night", "-o", "night.fits")
    assert done.returncode == 1 and "phasediv[batch]" in done.stderr and "Traceback" not in done.stderr


def test_local_workers_follow_the_gpus_or_the_cores(tmp_path, monkeypatch):
    def devices(backend, asked_count=None, file_count=1000):
        return [
            each.get("CUDA_VISIBLE_DEVICES") for each in cluster.worker_environments(backend, asked_count, file_count)
        ]

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert devices("fused") == [None]
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-a; echo GPU-b\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert devices("fused") == ["GPU-a", "GPU-b"]
    assert devices("fused", 3) == ["GPU-a", "GPU-b", "GPU-a"]
    assert devices("fused", file_count=1) == ["GPU-a"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2, 0,-1,1")
    assert devices("cufft") == ["2", "0"]
    assert set(devices("cpu")) == {None} and len(devices("cpu")) <= len(os.sched_getaffinity(0))
