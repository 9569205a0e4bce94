"""Makes up forecasts for sailors. Their style is narrow, so a model that has learnt it is easy to recognise."""

import random

AREAS = ["Gull Bank", "North Sound", "Amber Strait", "Outer Reach", "Cape Teal", "Long Shoal", "Heron Bay"]
WINDS = ["northerly", "northeasterly", "easterly", "southeasterly", "southerly", "southwesterly", "westerly"]
# By the wind's force, so that there is something to learn beyond the wording.
SEAS = {2: "smooth", 3: "slight", 4: "slight", 5: "moderate", 6: "rough", 7: "rough", 8: "very rough", 9: "high"}
VISIBILITY = {"Fair": "good", "Showers": "moderate", "Drizzle": "moderate", "Rain": "poor", "Fog": "very poor"}


def make_forecasts(count: int, seed: int) -> list[str]:
    rng = random.Random(seed)

    def forecast() -> str:
        force, weather = rng.choice(list(SEAS)), rng.choice(list(VISIBILITY))
        return (
            f"Forecast for {rng.choice(AREAS)}: wind {rng.choice(WINDS)}, force {force}. "
            f"Sea {SEAS[force]}. {weather}, visibility {VISIBILITY[weather]}."
        )

    return [forecast() for _ in range(count)]
