import pytest

from rnnframe.datasets.vocabularies.vocabulary import CharacterTargets, Vocabulary
from rnnframe.engine.decoding.references import spells_words

LETTERS = CharacterTargets.of_names(list("abc "))


@pytest.mark.parametrize(
    ("labels", "source", "are_words"),
    [
        ("</s> <unk> K AE1 T", LETTERS, False),
        ("[noise] aa ae ah ao aw ax ax-h ay b ch d", None, False),
        ("yes no", None, True),
        ("zero one two three four five six seven eight nine", LETTERS, True),
        ("0 1 2 3 4 5 6 7 8 9", None, True),
        ("a@@ b@@ a b", LETTERS, True),
    ],
)
def test_phones_are_told_from_words(labels, source, are_words):
    assert spells_words(Vocabulary.of_names(labels.split()), source) is are_words


def test_characters_spell_words_and_bare_numbers_do_not():
    assert spells_words(LETTERS, LETTERS)
    assert not spells_words(None, LETTERS)
