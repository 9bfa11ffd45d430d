import random
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from splade_os.formats.text.boundaries import passage_ranges
from splade_os.formats.text.fields import text_values
from splade_os.formats.text.passages import PassageSettings, passages_of


def cut(text, shortest=200, longest=800):
    return [text[start:end] for start, end in passage_ranges(text, shortest, longest)]


def sentences(rng, count):
    return " ".join(f"Line {rng.random()} says nothing at all." for _ in range(count))


@given(st.lists(st.sampled_from(["word", " ", ". A", "\n", "\r\n\r\n", "\n# ", "。", "x" * 50, "\ud800", "é"])))
def test_every_character_is_in_one_passage_of_bounded_length(pieces):
    text = "".join(pieces)
    ranges = list(passage_ranges(text, 10, 40))
    assert "".join("".join(text[start:end] for start, end in ranges).split()) == "".join(text.split())
    assert all(0 < end - start <= 40 for start, end in ranges)
    assert all(before[1] <= after[0] for before, after in pairwise(ranges))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_passages_end_at_headings_then_paragraphs_then_sentences(newline):
    rng = random.Random(0)
    sections = [f"## Part {n}\n\n{sentences(rng, 5)}\n\n{sentences(rng, 6)}".replace("\n", newline) for n in range(9)]
    assert cut((2 * newline).join(sections)) == sections
    paragraphs = [sentences(rng, 12) for _ in range(9)]
    assert cut((2 * newline).join(paragraphs)) == paragraphs
    wrapped = sentences(rng, 200).replace("says ", f"says{newline}")
    assert all(each.startswith("Line") and each.endswith("all.") for each in cut(wrapped))


@pytest.mark.parametrize("separator", ["\n\n", " "])
def test_an_edit_moves_only_the_cuts_near_it(separator):
    rng, changed = random.Random(1), []
    for _ in range(30):
        parts = [sentences(rng, 2) for _ in range(400)]
        before = set(cut(separator.join(parts)))
        parts[10] = sentences(rng, 4)
        changed.append(len(set(cut(separator.join(parts))) - before))
    assert len(before) > 50
    assert max(changed) <= 5 and sum(changed) / len(changed) < 2.5


def passages(record, paths, **settings):
    found = passages_of(text_values(record, paths), dict.fromkeys(paths, 1), PassageSettings(**settings))
    return [(each.field, each.positions, each.text_with_context) for each in found]


def test_short_fields_are_context_in_any_order():
    long = "a" * 400
    assert passages({"title": "T", "body": long, "tags": ["x", "y"]}, ["body", "title", "tags"]) == [
        ("body", (), f"T x y {long}")
    ]
    assert passages({"title": "A long title", "body": "b"}, ["title", "body"]) == [("body", (), "A long title b")]
    assert passages({"title": "T"}, ["title", "body"]) == [("title", (), "T")]


def test_a_chunk_stays_whole_with_its_own_heading():
    chunks = [{"head": f"{n}" * 200, "text": f"word{n} " * 300} for n in range(2)]
    found = passages({"title": "T", "c": [chunks[0], {}, chunks[1]]}, ["title", "c.head", "c.text"])
    assert found == [
        ("c.text", (at,), f"T {each['head']} {each['text'].strip()}") for at, each in zip((0, 2), chunks, strict=True)
    ]


def test_passages_grow_to_stay_within_the_limit():
    text = sentences(random.Random(2), 1000)
    found = passages({"text": text}, ["text"], most=20)
    assert 5 < len(found) <= 20
    assert " ".join(each[2] for each in found) == text
