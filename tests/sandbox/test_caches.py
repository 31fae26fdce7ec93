import os

from kernvet.core.caches import cache_folder


def test_a_cache_can_be_neither_seen_nor_planted(holds):
    cache = cache_folder("extensions")
    (cache / "ours").touch()
    holds(f"""
        folder = os.path.join(os.environ["XDG_CACHE_HOME"], "kernvet", "extensions")
        assert folder == {os.path.realpath(cache)!r} and not os.path.exists(os.path.join(folder, "ours"))
        os.makedirs(folder, exist_ok=True)
        open(os.path.join(folder, "planted"), "w").close()
    """)
    assert (cache / "ours").exists() and not (cache / "planted").exists()
