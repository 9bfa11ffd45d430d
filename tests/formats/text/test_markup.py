import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from splade_os.formats.text.markup import VisibleText, is_plainly_markup

PLAIN = ["if a<b and c>d", "List<String> x", "I <3 you", "1 < 2 & 3 > 2", "mail <me@example.com>", "<unk> a &amp; b"]


@pytest.mark.parametrize(
    ("page", "visible"),
    [
        ("<style>.btn{border:1px solid red}</style><table><tr><td>Bees<td>fly</table>", "Bees fly"),
        ("<h1>Oak</h1><p>a <b>ta</b>ble</p><p>R&amp;D &#233; &nosuch; &</p>", "Oak\na table\n\nR&D é &nosuch; &"),
        ("<p>one</p><h2>Two</h2><ul><li>a<li>b</ul>", "one\n\n\nTwo\na\nb"),
        ("<script>if (a<b) x('</p>')</script><!-- no --><p>1 < 2\n   and\nso</p>", "1 < 2 and so"),
        ('<div hidden><div>no</div>no</div>yes<span style="display: none">no</span>', "yes"),
        ("<pre>a\n  b</pre>", "a\n  b"),
        ("<![if x]><![odd[ no ]]><P>Old</P> <a href='x", "Old"),
        ("AT&amp;T", "AT&T"),
    ],
)
def test_what_a_reader_sees(page, visible):
    assert VisibleText(page).text.strip() == visible


@pytest.mark.parametrize("text", PLAIN)
def test_plain_text_stays_as_it_is(text):
    assert VisibleText(text).text == text
    assert not is_plainly_markup(text)


def test_prose_that_quotes_tags_is_no_markup():
    assert not is_plainly_markup("Use `<b>x</b>` or\n```\n<p>a</p><p>b</p>\n```\nas you like.")
    assert is_plainly_markup("Oak table.<br>Red.<br>") and is_plainly_markup(" <p>Oak table")


@given(st.lists(st.sampled_from(["<p>", "</p>", "<i a='>'>", "\r\n", "  ", "&lt;", "&", "< ", "<!--x-->", "ß", None])))
def test_each_word_is_found_again_in_the_source(pieces):
    page = "</b>" + "".join(piece or f" w{at}w " for at, piece in enumerate(pieces))
    visible = VisibleText(page)
    words = list(re.finditer(r"w\d+w", visible.text))
    assert [word[0] for word in words] == re.findall(r"w\d+w", page)
    assert all(page[slice(*visible.source_range(*word.span()))] == word[0] for word in words)
