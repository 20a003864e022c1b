from dataclasses import replace

from pairsift.models.captioning.cast import load_cast, save_cast
from tests.support import encoded, photo


def test_a_saved_cast_loads_again_whatever_characters_it_holds(tmp_path):
    (tmp_path / "cat.png").write_bytes(encoded(photo()))
    (tmp_path / "given.toml").write_text("""["Dr. \\"Ü\\" [1]"]\nreferences = "cat.png"\n""", encoding="utf-8")
    (character,) = (cast := load_cast(tmp_path / "given.toml")).characters
    odd = "".join(map(chr, range(161))) + "😀"
    cast = replace(cast, characters=(replace(character, description=" ".join(odd.split())),), sources=frozenset({odd}))
    save_cast(cast, tmp_path / "cast.toml")
    saved = load_cast(tmp_path / "cast.toml")
    assert (saved.identity(), saved.sources) == (cast.identity(), cast.sources)
