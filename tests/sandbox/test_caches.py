import os

from kernvet.core.caches import cache_place
from kernvet.runtime.vault import Vault


def test_envelopes_can_be_neither_seen_nor_planted(holds):
    vault, ours, planted = Vault(cache_place("envelopes")), "0" * 64, "1" * 64
    assert vault.is_writable()
    (vault.folder / ours).touch()
    holds(f"""
        folder = os.path.join(os.environ["XDG_CACHE_HOME"], "kernvet", "envelopes")
        assert folder == {os.path.realpath(vault.folder)!r} and not os.path.exists(folder)
        os.makedirs(folder)
        open(os.path.join(folder, {planted!r}), "w").close()
    """)
    assert vault.has(ours) and not vault.has(planted)
