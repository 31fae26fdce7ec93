import pytest
from click.testing import CliRunner

import kernvet as kv
from kernvet.cli import main


@pytest.mark.parametrize(
    ("flags", "options", "probe"),
    [
        (["--backward"], {"backward": True}, "gradients"),
        (["--deterministic"], {"deterministic": True}, "repeat"),
        (["--probe", "sizes"], {"probes": "sizes"}, "sizes"),
    ],
)
def test_no_door_lets_a_probe_be_both_demanded_and_skipped(flags, options, probe):
    ran = CliRunner().invoke(main, ["check", __file__, __file__, "--skip", probe, *flags])
    assert ran.exit_code == 2 and f"--skip turns off {probe}, which {flags[0]} asks for" in ran.stderr
    for door in (kv.Judge, kv.using):
        with pytest.raises(kv.BadInput, match=f"skip= turns off {probe}, which {min(options)}=(True)? asks for"):
            door(skip=probe, **options)
