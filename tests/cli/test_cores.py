from types import SimpleNamespace

import pytest

from graphrec_cli import cores


@pytest.mark.parametrize(
    ("given", "percents", "spins"),
    [
        ({}, [100, 0], "1000"),
        ({}, [20, 0], None),
        ({"GOMP_SPINCOUNT": "7"}, [100, 0], "7"),
        ({"OMP_WAIT_POLICY": "ACTIVE"}, [100, 0], None),
    ],
)
def test_a_busy_machine_gets_a_short_spin_unless_the_user_has_chosen(given, percents, spins):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("psutil.cpu_percent", lambda *_, **__: percents)
        patch.setattr("os.environ", environment := dict(given))
        patch.setattr(cores, "sys", SimpleNamespace(modules={}))  # as before torch is imported
        cores.share_the_cores()
    assert environment.get("GOMP_SPINCOUNT") == spins
