"""The recipe sections that describe feature extractors."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from timbre.engine.frontend.features import FilterBank, MfccExtractor
from timbre.training.recipes.schema import Section


class FilterBankSection(Section):
    bands: int = Field(40, ge=8, le=80)
    low_hertz: float = Field(40, ge=0, le=1000)
    high_hertz: float = Field(7000, ge=2000, le=8000)
    floor: float = Field(1e-3, ge=1e-10, le=1)

    def build_filter_bank(self) -> FilterBank:
        return FilterBank(self.bands, self.low_hertz, self.high_hertz, self.floor)


class MfccSection(FilterBankSection):
    cepstra: int = Field(20, ge=2)
    deltas: int = Field(1, ge=0, le=2)
    centred: int = Field(80, ge=0)
    warped: bool = False

    @model_validator(mode="after")
    def _validate_cepstrum_count(self) -> Self:
        if self.cepstra > self.bands:
            raise ValueError(f"{self.bands} bands give at most {self.bands} cepstra")
        return self

    def build_extractor(self) -> MfccExtractor:
        return MfccExtractor(self.build_filter_bank(), self.cepstra, self.deltas, self.centred, self.warped)


def _wrap_single_table(value: Any) -> Any:
    return [value] if isinstance(value, dict) else value


# Accepts one [features] table or several [[features]] tables.
MfccSections = Annotated[
    tuple[MfccSection, ...], Field(min_length=1, max_length=8), BeforeValidator(_wrap_single_table)
]
