"""An invented catalogue. A product has one colour, and a variant for each size. Each variant is one document."""

import random
from typing import NamedTuple

PRODUCTS_PER_CATEGORY = 84
COLOURS = ("red", "blue", "green", "black", "white", "grey")
SERIES = ("Alto", "Brio", "Cirro", "Duna", "Elva", "Faro", "Halo", "Juno", "Kova", "Lumo", "Miro", "Nova", "Orla")
SPORT = ("Veltrano", "Quorvik", "Ostrelle", "Pemwick")
HOME = ("Harnlow", "Maldevik", "Tessaly Row", "Brindlemoor")
ELECTRIC = ("Zorvane", "Ulmetric", "Kelvora", "Nimbrel")


class Category(NamedTuple):
    noun: str
    brands: tuple[str, ...]
    sizes: tuple[str, ...]
    usual_price: int
    kinds: tuple[str, ...]
    descriptions: tuple[str, ...]


# fmt: off
CATEGORIES = {
    "Running shoes": Category(
        "running shoes", SPORT, ("EU 39", "EU 42", "EU 45"), 90, ("road", "trail", "lightweight"),
        ("Cushioned soles for long runs.", "A breathable mesh upper for daily training.", "Made for race day."),
    ),
    "Shoe laces": Category(
        "shoe laces", SPORT, ("90 cm", "120 cm"), 4, ("flat", "round", "elastic"),
        ("A spare pair that stays tied.", "Woven cotton with metal tips.", "They fit most trainers and boots."),
    ),
    "Hiking boots": Category(
        "hiking boots", SPORT, ("EU 39", "EU 42", "EU 45"), 130, ("leather", "waterproof", "winter"),
        ("Firm ankle support on rough ground.", "A deep tread for mud and rock.", "Dry feet on mountain walks."),
    ),
    "Rain jackets": Category(
        "rain jacket", SPORT, ("S", "M", "L"), 80, ("hooded", "packable", "lined"),
        ("Taped seams keep the water out.", "A windproof shell for wet weather.", "With two zipped pockets."),
    ),
    "Backpacks": Category(
        "backpack", SPORT, ("20 litres", "35 litres"), 55, ("canvas", "travel", "roll-top"),
        ("Padded straps and a laptop sleeve.", "Room for a weekend away.", "Light enough to carry all day."),
    ),
    "Sofas": Category(
        "sofa", HOME, ("2 seats", "3 seats"), 700, ("velvet", "corner", "leather"),
        ("Deep cushions on an oak frame.", "Comfortable seating for the living room.", "With washable covers."),
    ),
    "Office chairs": Category(
        "office chair", HOME, ("Standard",), 180, ("mesh", "swivel", "ergonomic"),
        ("Lumbar support for long days at a desk.", "The height and arms adjust.", "On five quiet wheels."),
    ),
    "Bath towels": Category(
        "bath towel", HOME, ("Medium", "Large"), 18, ("cotton", "bamboo", "striped"),
        ("Thick, soft and absorbent.", "It dries quickly after a shower.", "Machine washable."),
    ),
    "Frying pans": Category(
        "frying pan", HOME, ("24 cm", "28 cm"), 35, ("non-stick", "cast iron", "ceramic"),
        ("Even heat on gas and induction hobs.", "Cook eggs with little oil.", "Safe in the oven."),
    ),
    "Kettles": Category(
        "kettle", ELECTRIC, ("1 litre", "1.7 litres"), 40, ("electric", "cordless", "steel"),
        ("Boils water for tea in two minutes.", "It switches itself off.", "With a limescale filter."),
    ),
    "Desk lamps": Category(
        "desk lamp", ELECTRIC, ("Standard",), 30, ("LED", "dimmable", "folding"),
        ("A warm light for reading.", "The arm bends to any angle.", "The bulb is included."),
    ),
    "Headphones": Category(
        "headphones", ELECTRIC, ("Standard",), 110, ("wireless", "noise-cancelling", "studio"),
        ("Clear sound with deep bass.", "Thirty hours of music on one charge.", "With a microphone for calls."),
    ),
}
# fmt: on


def variants(seed=0):
    """Yield every variant of every product. The same seed gives the same catalogue."""
    rng = random.Random(seed)
    numbers = iter(rng.sample(range(10_000, 100_000), len(CATEGORIES) * PRODUCTS_PER_CATEGORY))
    for name, category in CATEGORIES.items():
        for _ in range(PRODUCTS_PER_CATEGORY):
            brand, colour = rng.choice(category.brands), rng.choice(COLOURS)
            product = {
                "product": f"{brand[:2].upper()}-{next(numbers)}",
                "title": f"{brand} {rng.choice(SERIES)} {rng.choice(category.kinds)} {category.noun}, {colour}",
                "description": " ".join(rng.sample(category.descriptions, 2)),
                "category": name,
                "brand": brand,
                "colour": colour,
                "popularity": int(rng.lognormvariate(4, 1.2)),
            }
            price = category.usual_price * rng.uniform(0.6, 1.6)
            for step, size in enumerate(category.sizes):
                yield product | {
                    "sku": f"{product['product']}-{step + 1}",
                    "size": size,
                    "price": round(price * (1 + step / 10), 2),
                    "stock": 0 if rng.random() < 0.15 else rng.randint(1, 40),
                }
