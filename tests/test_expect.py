"""`gpu-fryer describe` and `--expect`."""

import json

import pytest

from running import run, status


@pytest.fixture
def described(node, tmp_path):
    done = run("describe", *node)
    assert (done.returncode, done.stderr) == (0, "")
    (file := tmp_path / "node.toml").write_text(done.stdout)
    return file


@pytest.mark.parametrize(
    ("answers", "key"),
    [
        ({"name": "NVIDIA H100 PCIe"}, "model"),
        ({"vbios": "96.00.99.00.01"}, "vbios"),
        ({"limit_mw": 500000, "default_limit_mw": 500000}, "power_limit_w"),
        ({"ecc": 0}, "ecc"),
        ({"nvlinks": 12, "nvlinks_up": 12}, "nvlinks"),
        ({"max_generation": 4}, "pcie_generation"),
        ({"max_width": 8, "width": 8}, "pcie_width"),
    ],
)
@pytest.mark.slow
def test_gpus_that_are_all_wrong_alike_fail(node, driver, described, answers, key):
    for card in range(2):
        driver.set(card, **answers)
    done = run("status", *node, "--expect", described)
    assert done.returncode == 1 and done.stdout.count(f"Unexpected: {key} is ") == 2


def test_the_count_the_driver_and_the_rails_are_the_nodes(node, driver, hardware, described):
    assert status(*node, "--expect", described) == (0, set())
    assert status(*node, "--expect", described, "--gpus", 1) == (0, set())
    driver.system(version="570.1", count=1)
    for number in range(4):
        hardware.port(f"mlx5_{number}", gbps=200)
    done = run("status", *node, "--expect", described, "--simulate", 1)
    assert done.returncode == 1
    for words in ("gpu_count is 1, and 2", "driver is 570.1", "ports at 400 Gb/s is 0, and 4"):
        assert words in done.stdout


def test_rails_that_wait_for_the_subnet_manager_are_only_not_active(node, hardware, described):
    hardware.port("mlx5_0", "INIT")
    assert status(*node, "--expect", described) == (1, {(None, "RailNotActive")})


def test_what_cannot_be_compared_is_no_pass(node, driver, described):
    driver.set(1, vbios=None)
    assert status(*node, "--expect", described) == (3, {(1, "NotCompared")})


def test_a_description_as_people_save_it(node, described):
    text = (
        described.read_text()
        .replace("InfiniBand", "ib")
        .replace("= 700", "= 700.00")
        .replace("H100 ", "h100  ")
    )
    text = text.replace('driver = "580.159"', 'driver = ["570.1", " 580.159"]')
    described.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert status(*node, "--expect", described) == (0, set())
    assert json.loads(run("describe", "--json", *node).stdout)["rails"][0]["count"] == 4


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[[gpus]]\npower_limt_w = 700", "power_limt_w"),
        ("gpu_cuont = 8", "gpu_cuont"),
        ("driver = 580.159", "$.driver`. Put text and versions in quotes"),
        ("gpu_count = ", "line 1"),
        ("# nothing", "describes nothing"),
        ("#" * (1 << 21), "larger than 1 MiB"),
    ],
    ids=range(6),
)
def test_a_bad_description_is_an_error_that_names_the_cause(tmp_path, text, words):
    (file := tmp_path / "node.toml").write_text(f"{text}\n")
    done = run("status", "--simulate", 1, "--expect", file)
    assert done.returncode == 2 and words in done.stderr


def test_a_burn_differs_in_the_same_way_and_leaves_no_fault(node, driver, described, burn):
    driver.set(1, ecc=0)
    done = burn(10, *node, "--expect", described).finish()
    assert (done.statuses, done.codes()) == (["healthy", "unhealthy"], {"Unexpected"})
    driver.set(1, ecc=1)
    assert status(*node, "--expect", described) == (0, set())
