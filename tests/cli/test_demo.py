import inspect
import re

import pytest

from splade_os import SpladeEncoder


@pytest.mark.one_server
def test_the_demo_falls_back_and_finds_what_bm25_misses(cli, client, url, monkeypatch):
    monkeypatch.setattr(inspect.unwrap(SpladeEncoder.from_pretrained.__func__), "__defaults__", ("./absent",))
    output = cli("demo", "--url", url)
    client.indices.delete(index="splade-os-demo")
    assert "never trained for search" in output
    assert int(re.search(r"For (\d) of 8 queries", output)[1]) >= 5
