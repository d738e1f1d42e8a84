"""The sample of thorough tests takes a share of each mode, and comes round to every test."""

from types import SimpleNamespace

import rotation


def cases(name, count, modes=("",)):
    return [
        SimpleNamespace(nodeid=f"{name}[{k}-{mode}]", callspec=SimpleNamespace(params={"mode": mode}))
        for k in range(count)
        for mode in modes
    ]


ITEMS = cases("conformance", 50, ("second", "forward", "jit")) + cases("short", 9) + cases("alone", 1)


def test_each_mode_has_a_share_at_every_seed():
    for seed in range(40):
        families = {rotation.family(item) for item in rotation.sample(ITEMS, 20, seed)}
        assert families >= {"conformance second", "conformance forward", "conformance jit", "short "}


def test_seeds_in_a_row_cover_every_test():
    samples = [rotation.sample(ITEMS, 20, seed) for seed in range(7, 27)]
    assert {item.nodeid for sample in samples for item in sample} == {item.nodeid for item in ITEMS}
    assert max(map(len, samples)) <= 11
