"""What the example shop's page shows, checked against its catalogue."""

import uuid
from collections import Counter
from html.parser import HTMLParser
from urllib.parse import urlencode
from xml.etree.ElementTree import TreeBuilder

import pytest
from fastapi.testclient import TestClient

from examples.shop.app import FACETS, PAGE_SIZE, create_app, create_index
from examples.shop.catalogue import variants
from splade_os import SpladeEncoder, connect
from tests.support import servers
from tests.support.shared import shared

pytestmark = pytest.mark.one_server

# Equal but for their popularity. The most popular is in the middle, so neither order of SKUs puts it first.
TRIPLETS = [
    {"product": f"TP-{n}", "sku": f"TP-{n}-1", "popularity": popularity, "title": "Harnlow porcelain teapot, white"}
    | {"description": "Six cups.", "category": "Teapots", "brand": "Harnlow", "colour": "white"}
    | {"size": "Standard", "price": 20, "stock": 5}
    for n, popularity in enumerate([40, 900, 0])
]
CATALOGUE = {variant["sku"]: variant for variant in [*variants(), *TRIPLETS]}
IN_STOCK = [variant for variant in CATALOGUE.values() if variant["stock"]]


def products(**wanted):
    return {variant["product"] for variant in IN_STOCK if wanted.items() <= variant.items()}


class Page(HTMLParser):
    """A served page. `shown` has the catalogue's variant for each card."""

    def __init__(self, html):
        super().__init__()
        self.builder = TreeBuilder()
        self.feed(html)
        self.root = self.builder.close()
        self.total = int(self.root.findtext(".//*[@id='total']"))
        self.cards = self.root.findall(".//article")
        self.shown = [CATALOGUE[card.findtext(".//*[@class='sku']")] for card in self.cards]

    def facet(self, name):
        """Each value's count and link."""
        links = self.root.findall(f".//a[@data-facet='{name}']")
        return {link[0].text: (int(link[1].text), link.get("href")) for link in links}

    def handle_starttag(self, tag, attributes):
        self.builder.start(tag, dict(attributes))
        if tag in ("meta", "input"):
            self.builder.end(tag)

    def handle_endtag(self, tag):
        self.builder.end(tag)

    def handle_data(self, data):
        self.builder.data(data)


class Visitor:
    def __init__(self, app):
        self.http = TestClient(app)

    def follow(self, link):
        return Page(self.http.get(f"/{link}").raise_for_status().text)

    def search(self, text, **parameters):
        return self.follow("?" + urlencode({"q": text, **parameters}))

    def through_all_pages(self, page):
        shown = list(page.shown)
        while (link := page.root.find(".//a[@rel='next']")) is not None:
            page = self.follow(link.get("href"))
            shown += page.shown
        return shown


@pytest.fixture(scope="module")
def shop(start_server):
    encoder = SpladeEncoder.from_pretrained(shared("models/splade-tiny"))
    client, name = connect(start_server(servers.matrix()[0])), f"test-{uuid.uuid4().hex[:12]}"
    try:
        yield Visitor(create_app(client, create_index(client, name, encoder, CATALOGUE.values())))
    finally:
        client.indices.delete(index=name, ignore_unavailable=True)


def test_red_running_shoes_come_first_and_most_of_the_shop_is_left_out(shop):
    page, wanted = shop.search("red running shoes"), products(category="Running shoes", colour="red")
    first = [variant["product"] for variant in page.shown[: len(wanted)]]
    assert len(first) == min(len(wanted), PAGE_SIZE) > 0
    assert set(first) <= wanted
    # Other shoes and other red things match in part, and are counted too.
    assert len(wanted) <= page.total < 0.4 * len(products())


@pytest.mark.parametrize(("sort", "pick"), [("price_up", min), ("price_down", max)])
def test_sofas_by_price_are_all_the_sofas_and_nothing_else(shop, sort, pick):
    shown = shop.through_all_pages(shop.search("sofa", sort=sort))
    assert {variant["product"] for variant in shown} == products(category="Sofas")
    prices = [
        pick(variant["price"] for variant in IN_STOCK if variant["product"] == product)
        for product in products(category="Sofas")
    ]
    assert [variant["price"] for variant in shown] == sorted(prices, reverse=pick is max)


def test_a_card_shows_its_variant(shop):
    page = shop.search("kettle")
    assert [(card.findtext("h2"), card.findtext("*[@class='price']")) for card in page.cards] == [
        (variant["title"], f"€{variant['price']:.2f}") for variant in page.shown
    ]
    assert [variant["category"] for variant in page.shown] == ["Kettles"] * PAGE_SIZE


def test_pages_show_each_counted_product_once_and_only_in_stock(shop):
    page = shop.search("red running shoes")
    shown = shop.through_all_pages(page)
    assert len(shown) == len({variant["product"] for variant in shown}) == page.total > PAGE_SIZE
    assert all(variant["stock"] for variant in shown)
    for facet in FACETS:
        counts = {value: count for value, (count, _) in page.facet(facet).items()}
        assert counts == Counter(variant[facet] for variant in shown)


@pytest.mark.parametrize("chosen", [{}, {"colour": "blue"}], ids=str)
def test_a_facets_count_is_what_choosing_it_gives(shop, chosen):
    page = shop.search("running shoes", **chosen)
    for facet in set(FACETS) - set(chosen):
        assert len(page.facet(facet)) > 1
        for value, (count, link) in page.facet(facet).items():
            narrowed = shop.follow(link)
            assert (narrowed.total, len(narrowed.shown)) == (count, min(count, PAGE_SIZE))
            assert all((chosen | {facet: value}).items() <= variant.items() for variant in narrowed.shown)
            assert narrowed.facet(facet).keys() == page.facet(facet).keys()


def test_without_a_query_the_whole_stock_is_browsed(shop):
    assert shop.search("").total == len(products()) < len({variant["product"] for variant in CATALOGUE.values()})
    assert shop.search(" ", category="Kettles").total == len(products(category="Kettles"))


def test_the_more_popular_of_equal_products_is_first(shop):
    assert shop.search("porcelain teapot").shown[:3] == sorted(TRIPLETS, key=lambda variant: -variant["popularity"])


def test_a_sku_finds_its_variant_if_it_is_in_stock(shop):
    for variant in IN_STOCK[::200]:
        for text in (variant["sku"], variant["sku"].lower()):
            assert shop.search(text).shown[0] == variant
    sold_out = next(variant for variant in CATALOGUE.values() if not variant["stock"])
    assert sold_out not in shop.search(sold_out["sku"]).shown


@pytest.mark.parametrize("text", ["lawn mower", "dog food", "bicycle"])
def test_what_the_shop_lacks_finds_nearly_nothing(shop, text):
    assert shop.search(text).total <= 0.01 * len(products())


@pytest.mark.parametrize("text", ['"><script>alert(1)</script> sofa', '{{ 7 * 7 }} {{query}} \\"}, & sofa:* OR ('])
def test_a_query_stays_text(shop, text):
    page = shop.search(text, brand=text)
    assert page.root.findtext(".//*[@id='query']") == page.root.find(".//input").get("value") == text
    assert page.root.find(".//script") is None


@pytest.mark.parametrize("parameters", [{"page": 0}, {"page": 10_000}, {"sort": "stock"}], ids=str)
def test_an_address_that_cannot_be_served_is_refused(shop, parameters):
    assert shop.http.get("/", params=parameters).status_code == 422
