"""List prices and context sizes, from the data that genai-prices ships. Nothing is fetched."""

import threading
import warnings
from typing import TYPE_CHECKING

from verilane.contracts.agent import Usage
from verilane.native.providers.endpoints import Endpoint

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

_ONE_AT_A_TIME = threading.Lock()
"""Two threads in `catch_warnings` would leave the whole program's warnings off for good."""


def priced(usage: Usage, endpoint: Endpoint, model: str) -> Usage:
    """With an estimate, unless the provider named the cost, or the model or its tokens are unknown."""
    if usage.cost_usd is not None or usage.input_tokens is None or usage.output_tokens is None:
        return usage
    if not (found := _calculate(usage, endpoint, model)):
        return usage
    return usage.model_copy(update={"cost_usd": round(float(found.total_price), 9), "cost_estimated": True})


def listed_window(endpoint: Endpoint, model: str) -> int | None:
    found = _calculate(Usage(), endpoint, model)
    return found.model.context_window if found else None


def _calculate(usage: Usage, endpoint: Endpoint, model: str) -> "PriceCalculation | None":
    provider = endpoint.vendor.prices
    if not provider and (endpoint.vendor.server or endpoint.url.startswith("http:")):
        return None
    import genai_prices

    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    tokens = genai_prices.Usage(
        input_tokens=(usage.input_tokens or 0) + read + written,
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=usage.output_tokens or 0,
    )
    try:
        with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"):
            if provider:
                return genai_prices.calc_price(tokens, model, provider_id=provider)
            return genai_prices.calc_price(tokens, model, provider_api_url=endpoint.url)
    except (LookupError, ValueError):
        return None
